package report

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/records"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Input is what [Load] found in the files.
type Input struct {
	// Records counts the distinct records that were read, whether or not the dataset needed them.
	Records int
	Skipped records.Skipped
}

// Load reads files of records, or stdin for "-", into a dataset. It keeps only those that bear
// on the dataset's Expected window, and refuses an input that it would lack the memory to report on.
func Load(data *analysis.Dataset, paths []string, stdin io.Reader, status *terminal.StatusLine) (Input, error) {
	return load(data, paths, stdin, status, newBudget())
}

func load(data *analysis.Dataset, paths []string, stdin io.Reader, status *terminal.StatusLine, room budget) (Input, error) {
	var count atomic.Int64 // progress is shown from the goroutine that reads ahead
	var reader records.Reader
	reader.OnRecord = func(r *meter.Record) {
		data.Offer(r)
		if err := room.check(int(count.Add(1)), data); err != nil {
			reader.Stop(err)
		}
	}
	show := func(doing string) { status.Show(format.Counted(int(count.Load()), "record") + ": " + doing) }
	for _, path := range paths {
		if err := readFile(&reader, path, stdin, show); err != nil {
			return Input{}, err
		}
	}
	if count.Load() == 0 && reader.Skipped.Any() {
		return Input{}, fmt.Errorf("%w: %s", analysis.ErrNoRecords, describeSkipped(reader.Skipped))
	}
	if status.Shown {
		show("working out the figures")
	}
	return Input{int(count.Load()), reader.Skipped}, nil
}

// describeSkipped says what was left out, if [records.Skipped.Any] was.
func describeSkipped(s records.Skipped) string {
	var parts, kinds []string
	if s.Other > 0 {
		kinds = append(kinds, format.Count(s.Other)+" with no record")
	}
	if s.Damaged > 0 {
		kinds = append(kinds, fmt.Sprintf("%s damaged, first at %s", format.Count(s.Damaged), format.Printable(s.FirstDamage)))
	}
	if s.Lines() > 0 {
		parts = append(parts, fmt.Sprintf("%s (%s)", format.Counted(s.Lines(), "line"), strings.Join(kinds, "; ")))
	}
	if s.Duplicates > 0 {
		parts = append(parts, format.Counted(s.Duplicates, "duplicate record"))
	}
	if s.UnreadableLabels > 0 {
		parts = append(parts, "the unreadable labels of "+format.Counted(s.UnreadableLabels, "record"))
	}
	return "skipped " + strings.Join(parts, " and ")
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
