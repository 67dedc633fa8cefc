package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/ui/report"
)

const reportHelp = `Usage: tpsproxy report [flags] [FILE...]

Reports on the records in the files, which may be gzipped, or on standard input.

  tpsproxy report records.jsonl
  tpsproxy report -format html -note 'RTX 4090, Q4_K_M' records.jsonl > report.html
  tpsproxy report -baseline before.jsonl -max-regression 5% after.jsonl

Flags:
`

// A reportCall is what "tpsproxy report" was asked for.
type reportCall struct {
	files         []string
	format        report.Format
	options       report.Options
	baseline      string
	maxRegression *float64
}

func parseReportCall(p *process, args []string, now time.Time) (*reportCall, error) {
	c := &reportCall{format: report.Text}
	flags := c.flags(now)
	help := func(w io.Writer) {
		_, _ = io.WriteString(w, reportHelp)
		flags.PrintDefaults()
	}
	for len(args) > 0 { // flags may follow files
		if err := parseFlags(flags, args, p, help); err != nil {
			return nil, err
		}
		rest := flags.Args()
		if used := len(args) - len(rest); len(rest) == 0 || used > 0 && args[used-1] == "--" {
			c.files = append(c.files, rest...)
			break
		}
		c.files, args = append(c.files, rest[0]), rest[1:]
	}
	if c.files == nil {
		if in, ok := p.stdin.(io.Writer); ok && isTerminal(in) {
			return nil, usagef("name a file of records, or pipe them in; see tpsproxy report -h")
		}
		c.files = []string{"-"}
	}
	return c, c.check()
}

func (c *reportCall) flags(now time.Time) *flag.FlagSet {
	o, flags := &c.options, flag.NewFlagSet("tpsproxy report", flag.ContinueOnError)
	flags.Var(&c.format, "format", "the `format`: text, json or html")
	flags.StringVar(&o.Note, "note", "", "free `text` to show, such as the hardware and the quantization")
	flags.Func("target-tps", "the target `speed` in tokens a second (default each record's own, else 10)", amountInto(&o.TargetTPS))
	flags.Func("target-ttft", "the target `duration` to the first token (default each record's own, else 2s)", spanInto(&o.TargetTTFT, 1))
	flags.Func("warmup", "leave out requests that start within this `duration` of the first", spanInto(&o.Warmup, 0))
	flags.Func("since", "leave out requests that start before this `time`: 2026-01-02T15:04:05Z, or 1h for an hour ago", momentInto(&o.Since, now))
	flags.Func("until", "leave out requests that start at or after this `time`", momentInto(&o.Until, now))
	flags.Func("cold-start", fmt.Sprintf("set apart requests whose model took this `duration` or more to load (default %s)",
		report.DefaultColdStart), spanInto(&o.ColdStart, 1))
	flags.Func("memory-gb-per-s", "memory bandwidth in `GB/s`; with -model-gb, gives the ceiling", amountInto(&o.MemoryGBPerS))
	flags.Func("model-gb", "the size in `GB` of the weights that each token reads", amountInto(&o.ModelGB))
	flags.StringVar(&c.baseline, "baseline", "", "a `file` of records from an earlier run, to compare with")
	flags.Func("max-regression", "exit 1 if a figure is worse than the baseline's by over this `percentage`, such as 5%", c.setMaxRegression)
	return flags
}

func (c *reportCall) check() error {
	switch o := c.options; {
	case (o.MemoryGBPerS > 0) != (o.ModelGB > 0):
		return usagef("the ceiling needs both -memory-gb-per-s and -model-gb")
	case c.maxRegression != nil && c.baseline == "":
		return usagef("-max-regression needs -baseline")
	case !o.Until.IsZero() && !o.Since.Before(o.Until):
		return usagef("-since must be before -until")
	case c.baseline == "-" && slices.Contains(c.files, "-"):
		return usagef("the baseline and the run cannot both be standard input")
	}
	return nil
}

func amountInto(into *float64) func(string) error {
	return func(s string) (err error) {
		if *into, err = strconv.ParseFloat(s, 64); err != nil || !(*into >= 1e-6 && *into <= 1e12) {
			return errors.New("it must be a number above zero, such as 20")
		}
		return nil
	}
}

func spanInto(into *time.Duration, least time.Duration) func(string) error {
	return func(s string) (err error) {
		if *into, err = time.ParseDuration(s); err != nil || *into < least {
			return errors.New("it must be a length of time, such as 500ms or 30s")
		}
		return nil
	}
}

func momentInto(into *time.Time, now time.Time) func(string) error {
	return func(s string) (err error) {
		if ago, err := time.ParseDuration(s); err == nil {
			*into = now.Add(-ago.Abs())
			return nil
		}
		if *into, err = report.ParseTime(s); err != nil {
			return errors.New("it must be a time such as 2026-01-02T15:04:05Z, or how long ago, such as 1h")
		}
		return nil
	}
}

func (c *reportCall) setMaxRegression(s string) error {
	number, marked := strings.CutSuffix(s, "%")
	percent, err := strconv.ParseFloat(number, 64)
	switch {
	case err != nil || !(percent >= 0 && percent <= 1e6):
		return errors.New("it must be a percentage, such as 5%")
	case !marked && percent > 0 && percent < 1:
		return fmt.Errorf("it could be a share or a percentage: write %.4g%% or %g%%", 100*percent, percent)
	}
	c.maxRegression = new(percent / 100)
	return nil
}
