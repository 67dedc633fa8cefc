package report

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/records"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

// Input is what [Load] found in the files.
type Input struct {
	// Records counts those that were read, whether or not the dataset needed them.
	Records int
	Skipped records.Skipped
}

// Load reads files of records, or stdin for "-", into a dataset.
func Load(data *analysis.Dataset, paths []string, stdin io.Reader, status *terminal.StatusLine) (Input, error) {
	reader := records.Reader{OnRecord: data.Add}
	show := func(doing string) { status.Show(format.Counted(data.Len(), "record") + ": " + doing) }
	for _, path := range paths {
		if err := readFile(&reader, path, stdin, show); err != nil {
			return Input{}, err
		}
	}
	if data.Len() == 0 && reader.Skipped.Lines() > 0 {
		return Input{}, fmt.Errorf("%w: %s", analysis.ErrNoRecords, describeSkipped(reader.Skipped))
	}
	if status.Shown {
		show("working out the figures")
	}
	return Input{data.Len(), reader.Skipped}, nil
}

func describeSkipped(s records.Skipped) string {
	var kinds []string
	if s.Other > 0 {
		kinds = append(kinds, format.Count(s.Other)+" with no record")
	}
	if s.Damaged > 0 {
		kinds = append(kinds, fmt.Sprintf("%s damaged, first at %s", format.Count(s.Damaged), format.Printable(s.FirstDamage)))
	}
	return fmt.Sprintf("skipped %s (%s)", format.Counted(s.Lines(), "line"), strings.Join(kinds, "; "))
}

func readFile(reader *records.Reader, path string, stdin io.Reader, show func(string)) error {
	in := &progressReader{name: "standard input", file: stdin, show: show}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		in.name, in.file = path, file
		if info, err := file.Stat(); err == nil {
			in.size = info.Size()
		}
	}
	return reader.Read(in.name, in)
}

// progressEvery is how many bytes are read between updates, so a small input has none.
const progressEvery = 4 << 20

// A progressReader says how far a file has been read.
type progressReader struct {
	name       string
	file       io.Reader
	done, size int64 // size is 0 if it is unknown
	show       func(string)
}

func (r *progressReader) Read(p []byte) (int, error) {
	n, err := r.file.Read(p)
	before := r.done
	if r.done += int64(n); r.done/progressEvery > before/progressEvery {
		doing := "reading " + format.Printable(r.name)
		if r.size >= r.done {
			doing += fmt.Sprintf(", %d%%", 100*r.done/r.size)
		}
		r.show(doing)
	}
	return n, err
}
