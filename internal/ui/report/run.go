package report

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

// Config describes one run of "tpsproxy report".
type Config struct {
	// Files and Baseline are paths, or "-" for Stdin. Baseline may be empty.
	Files    []string
	Baseline string
	// SplitAt, if set in place of Baseline, makes the requests before it the baseline.
	SplitAt time.Time
	// MaxRegression, if set, is the share by which a figure may be worse than the baseline's.
	MaxRegression *float64

	// By names the header labels whose values get groups of their own.
	By      []string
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
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	if cfg.Format != JSON {
		cfg.Options.Detailed = maxSections
	}

	r, err := cfg.build(terminal.NewStatusLine(cfg.Stderr))
	if err != nil {
		return err
	}
	r.Note = cfg.Note
	if err := r.Write(cfg.Stdout, cfg.Format); err != nil {
		return err
	}
	if r.Skipped.Any() {
		fmt.Fprintln(cfg.Stderr, "tpsproxy:", describeSkipped(r.Skipped))
	}
	return r.Comparison.Err()
}

func (cfg *Config) build(status *terminal.StatusLine) (*Report, error) {
	defer status.Clear()
	data := &analysis.Dataset{Expected: cfg.Options, By: cfg.By}
	in, err := Load(data, cfg.Files, cfg.Stdin, status)
	if err != nil {
		return nil, err
	}
	var r *Report
	switch {
	case !cfg.SplitAt.IsZero():
		r, err = cfg.split(data)
	case cfg.Baseline != "":
		r, err = cfg.againstBaseline(data, status)
	default:
		r, err = New(data, cfg.Options)
	}
	if err != nil {
		return nil, err
	}
	r.Records, r.LeftOut, r.Skipped = in.Records, r.LeftOut+in.Records-r.Records, in.Skipped
	return r, checkLabels(cfg.By, data.LabelNames())
}

// checkLabels catches a misspelt label, which would put everyone's usage in one nameless group.
func checkLabels(wanted, found []string) error {
	for _, name := range wanted {
		switch {
		case len(found) == 0:
			return fmt.Errorf("no record has the label %q, or any other: the proxy takes them from TPSPROXY_LABEL_HEADERS", name)
		case !slices.Contains(found, name):
			return fmt.Errorf("no record has the label %q; there are %s", name, strings.Join(found, ", "))
		}
	}
	return nil
}

func (cfg *Config) split(data *analysis.Dataset) (*Report, error) {
	before, after := cfg.Options, cfg.Options
	before.Until, after.Since = cfg.SplitAt, cfg.SplitAt
	baseline, err := New(data, before)
	if err != nil {
		return nil, fmt.Errorf("before the split: %w", err)
	}
	r, err := New(data, after)
	if err != nil {
		return nil, fmt.Errorf("after the split: %w", err)
	}
	r.LeftOut -= baseline.Records - baseline.LeftOut
	r.Compare(baseline, cfg.MaxRegression)
	r.Comparison.SplitAt = cfg.SplitAt.UTC()
	return r, nil
}

func (cfg *Config) againstBaseline(data *analysis.Dataset, status *terminal.StatusLine) (*Report, error) {
	r, err := New(data, cfg.Options)
	if err != nil {
		return nil, err
	}
	baseline, warning, err := cfg.readBaseline(data, status)
	if err != nil {
		return nil, fmt.Errorf("the baseline: %w", err)
	}
	if r.Compare(baseline, cfg.MaxRegression); warning != "" {
		r.Comparison.Warnings = append(r.Comparison.Warnings, warning)
	}
	return r, nil
}

// readBaseline leaves out the records of the run, and says so.
func (cfg *Config) readBaseline(run *analysis.Dataset, status *terminal.StatusLine) (baseline *Report, warning string, err error) {
	options := cfg.Options
	options.Since, options.Until = time.Time{}, time.Time{} // it ran at another time
	data := &analysis.Dataset{Expected: options, By: cfg.By}
	in, err := Load(data, []string{cfg.Baseline}, cfg.Stdin, status)
	if err != nil {
		return nil, "", err
	}
	if in.Skipped.Any() {
		status.Clear()
		fmt.Fprintln(cfg.Stderr, "tpsproxy: the baseline:", describeSkipped(in.Skipped))
	}
	switch shared, later := data.RemoveShared(run, cfg.Options); {
	case shared == in.Records && (!cfg.Options.Since.IsZero() || !cfg.Options.Until.IsZero()):
		return nil, "", errors.New("it has no record from outside the run's own window")
	case shared == in.Records:
		warning = "Every record of the baseline is also in this run, which hides any change. -since leaves older records out of the run."
	case later > 0:
		warning = fmt.Sprintf("The baseline leaves out %s of its records, which are this run's own, and the %s after them.",
			format.Count(shared), format.Count(later))
	case shared > 0:
		warning = fmt.Sprintf("The baseline leaves out %s of its records, which are this run's own.", format.Count(shared))
	}
	baseline, err = New(data, options)
	return baseline, warning, err
}
