package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
)

func runReport(p *process, args []string) error {
	call, err := parseReportCall(p, args, time.Now())
	if err != nil {
		return err
	}
	// Samples hold no pointers, so collecting often is cheap, and it keeps the
	// heap near their size.
	defer debug.SetGCPercent(debug.SetGCPercent(20))

	var baseline *report.Report
	if call.baseline != "" {
		options := call.options
		options.Since, options.Until = time.Time{}, time.Time{} // it ran at another time
		if baseline, err = reportOn(p, []string{call.baseline}, options); err != nil {
			return fmt.Errorf("the baseline: %w", err)
		}
		if baseline.Skipped.Lines() > 0 {
			fmt.Fprintln(p.stderr, "tpsproxy: the baseline:", baseline.Skipped)
		}
	}
	result, err := reportOn(p, call.files, call.options)
	if err != nil {
		return err
	}
	if baseline != nil {
		result.Compare(baseline, call.maxRegression)
	}
	if err := result.Write(p.stdout, call.format); err != nil {
		return err
	}
	if result.Skipped.Lines() > 0 {
		fmt.Fprintln(p.stderr, "tpsproxy:", result.Skipped)
	}
	return result.Comparison.Err()
}

func reportOn(p *process, files []string, options report.Options) (*report.Report, error) {
	var records report.Records
	progress := &readProgress{records: &records, out: io.Discard}
	if isTerminal(p.stderr) {
		progress.out = p.stderr
	}
	defer progress.clear()
	for _, name := range files {
		if err := progress.readFile(name, p.stdin); err != nil {
			return nil, err
		}
	}
	if progress.shown {
		progress.show("working out the figures")
	}
	return records.Report(options)
}

// A readProgress reads files into records, and keeps a line on a terminal up to
// date while it does. Small inputs never show it.
type readProgress struct {
	records *report.Records
	out     io.Writer
	shown   bool

	name       string
	file       io.Reader
	done, size int64 // size is 0 if it is unknown
}

// progressEvery is how many bytes are read between updates.
const progressEvery = 4 << 20

func (r *readProgress) readFile(name string, stdin io.Reader) error {
	r.name, r.file, r.done, r.size = "standard input", stdin, 0, 0
	if name != "-" {
		file, err := os.Open(name)
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			err = cause.Err // its path is not yet fit to print
		}
		if err != nil {
			return fmt.Errorf("opening %s: %w", chart.Printable(name), err)
		}
		defer file.Close()
		r.name, r.file = name, file
		if info, err := file.Stat(); err == nil {
			r.size = info.Size()
		}
	}
	return r.records.Read(r.name, r)
}

func (r *readProgress) Read(p []byte) (int, error) {
	n, err := r.file.Read(p)
	before := r.done
	if r.done += int64(n); r.done/progressEvery > before/progressEvery {
		doing := "reading " + chart.Printable(r.name)
		if r.size >= r.done {
			doing += fmt.Sprintf(", %d%%", 100*r.done/r.size)
		}
		r.show(doing)
	}
	return n, err
}

const eraseLine = "\r\x1b[K"

func (r *readProgress) show(doing string) {
	r.shown = true
	fmt.Fprintf(r.out, "%s%s: %s", eraseLine, chart.Counted(r.records.Len(), "record"), doing)
}

func (r *readProgress) clear() {
	if r.shown {
		fmt.Fprint(r.out, eraseLine)
	}
}
