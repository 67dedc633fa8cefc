package report

import (
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/records"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

// Config describes one run of "tpsproxy report".
type Config struct {
	// Files and Baseline are paths, or "-" for Stdin. Baseline may be empty.
	Files    []string
	Baseline string
	// MaxRegression, if set, is the share by which a figure may be worse than the baseline's.
	MaxRegression *float64

	Options analysis.Options
	Note    string
	Format  Format

	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Run reads the files and writes their report. A regression is an error too.
func Run(cfg Config) error {
	// Samples hold no pointers, so collecting often is cheap, and it keeps the
	// heap near their size.
	defer debug.SetGCPercent(debug.SetGCPercent(25))

	status := terminal.NewStatusLine(cfg.Stderr)
	var baseline *Report
	if cfg.Baseline != "" {
		options := cfg.Options
		options.Since, options.Until = time.Time{}, time.Time{} // it ran at another time
		var err error
		if baseline, err = fromFiles([]string{cfg.Baseline}, cfg.Stdin, options, status); err != nil {
			return fmt.Errorf("the baseline: %w", err)
		}
		if baseline.Skipped.Lines() > 0 {
			fmt.Fprintln(cfg.Stderr, "tpsproxy: the baseline:", describeSkipped(baseline.Skipped))
		}
		for _, g := range baseline.Groups {
			g.Basis = analysis.Basis{} // it gets no charts, so its memory can go to the run
		}
	}
	r, err := fromFiles(cfg.Files, cfg.Stdin, cfg.Options, status)
	if err != nil {
		return err
	}
	r.Note = cfg.Note
	if baseline != nil {
		r.Compare(baseline, cfg.MaxRegression)
	}
	if err := r.Write(cfg.Stdout, cfg.Format); err != nil {
		return err
	}
	if r.Skipped.Lines() > 0 {
		fmt.Fprintln(cfg.Stderr, "tpsproxy:", describeSkipped(r.Skipped))
	}
	return r.Comparison.Err()
}

func fromFiles(paths []string, stdin io.Reader, o analysis.Options, status *terminal.StatusLine) (*Report, error) {
	defer status.Clear()
	data := analysis.Dataset{Expected: o}
	reader := records.Reader{OnRecord: data.Add}
	show := func(doing string) { status.Show(format.Counted(data.Len(), "record") + ": " + doing) }
	for _, path := range paths {
		if err := readFile(&reader, path, stdin, show); err != nil {
			return nil, err
		}
	}
	if data.Len() == 0 && reader.Skipped.Lines() > 0 {
		return nil, fmt.Errorf("%w: %s", analysis.ErrNoRecords, describeSkipped(reader.Skipped))
	}
	if status.Shown {
		show("working out the figures")
	}
	r, err := New(&data, o)
	if err != nil {
		return nil, err
	}
	r.Skipped = reader.Skipped
	return r, nil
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
