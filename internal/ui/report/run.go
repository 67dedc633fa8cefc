package report

import (
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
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
	in, err := Load(&data, paths, stdin, status)
	if err != nil {
		return nil, err
	}
	r, err := New(&data, o)
	if err != nil {
		return nil, err
	}
	r.Skipped = in.Skipped
	return r, nil
}
