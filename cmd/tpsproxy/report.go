package main

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

const reportHelp = `Usage: tpsproxy report [flags] [FILE...]

Reports on the records in the files, which may be gzipped, or on standard input.

  tpsproxy report records.jsonl
  tpsproxy report -format html -note 'RTX 4090, Q4_K_M' records.jsonl > report.html
  tpsproxy report -by tenant -since 7d -price in=0.2,cached=0.02,out=0.6 -format csv records.jsonl
  tpsproxy report -split-at 2026-01-02T15:04:05Z records.jsonl
  tpsproxy report -baseline before.jsonl -max-regression 5% after.jsonl

Flags:
`

func runReport(p *process, args []string) error {
	c := &report.Config{Format: report.Text, Stdin: p.stdin, Stdout: p.stdout, Stderr: p.stderr}
	flags := reportFlags(c, time.Now())
	help := func(w io.Writer) {
		_, _ = io.WriteString(w, reportHelp)
		flags.PrintDefaults()
	}
	for len(args) > 0 { // flags may follow files
		if err := parseFlags(flags, args, p, help); err != nil {
			return err
		}
		rest := flags.Args()
		if used := len(args) - len(rest); len(rest) == 0 || used > 0 && args[used-1] == "--" {
			c.Files = append(c.Files, rest...)
			break
		}
		c.Files, args = append(c.Files, rest[0]), rest[1:]
	}
	if c.Files == nil {
		if terminal.Is(p.stdin) {
			return config.Usagef("name a file of records, or pipe them in; see tpsproxy report -h")
		}
		c.Files = []string{"-"}
	}
	if err := checkReportFlags(c); err != nil {
		return err
	}
	return report.Run(*c)
}

func reportFlags(c *report.Config, now time.Time) *flag.FlagSet {
	o, flags := &c.Options, flag.NewFlagSet("tpsproxy report", flag.ContinueOnError)
	flags.Var(&c.Format, "format", "the `format`: text, json, csv or html")
	flags.StringVar(&c.Note, "note", "", "free `text` to show, such as the hardware and the quantization")
	flags.Func("by", "a header `label`, such as tenant, or two with a comma: each value gets its own groups", labelNames(&c.By))
	flags.Func("price", "the `prices` of a million tokens, such as in=0.2,cached=0.02,out=0.6", func(s string) (err error) {
		o.Prices, err = parsePrices(s)
		return err
	})
	flags.Func("target-tps", fmt.Sprintf("the target `speed` in tokens a second (default each record's own, else %v)",
		slo.DefaultTPS), positiveNumber(&o.TargetTPS))
	flags.Func("target-ttft", fmt.Sprintf("the target `duration` to the first token (default each record's own, else %v)",
		slo.DefaultTTFT), durationAtLeast(&o.TargetTTFT, 1))
	flags.Func("target-gap", "the longest `duration` of silence allowed inside a stream (default each record's own, else any)",
		durationAtLeast(&o.TargetGap, 1))
	flags.Func("warmup", "leave out requests that start within this `duration` of the first", durationAtLeast(&o.Warmup, 0))
	flags.Func("since", "leave out requests that start before this `time`: 2026-01-02T15:04:05Z, or how long ago, such as 1h or 7d", timeOrAgo(&o.Since, now))
	flags.Func("until", "leave out requests that start at or after this `time`", timeOrAgo(&o.Until, now))
	flags.Func("cold-start", fmt.Sprintf("set apart requests whose model took this `duration` or more to load (default %s)",
		analysis.DefaultColdStart), durationAtLeast(&o.ColdStart, 1))
	flags.Func("memory-gb-per-s", "memory bandwidth in `GB/s`; with -model-gb, gives the ceiling", positiveNumber(&o.MemoryGBPerS))
	flags.Func("model-gb", "the size in `GB` of the weights that each token reads", positiveNumber(&o.ModelGB))
	flags.StringVar(&c.Baseline, "baseline", "", "a `file` of records from an earlier run, to compare with")
	flags.Func("split-at", "compare the requests from this `time` on with those before it", timeOrAgo(&c.SplitAt, now))
	flags.Func("max-regression", "exit 1 if a figure is worse than the baseline's by over this `percentage`, such as 5%", func(s string) (err error) {
		c.MaxRegression, err = parsePercentage(s)
		return err
	})
	return flags
}

func checkReportFlags(c *report.Config) error {
	switch o := c.Options; {
	case (o.MemoryGBPerS > 0) != (o.ModelGB > 0):
		return config.Usagef("the ceiling needs both -memory-gb-per-s and -model-gb")
	case c.MaxRegression != nil && c.Baseline == "" && c.SplitAt.IsZero():
		return config.Usagef("-max-regression needs -baseline or -split-at")
	case c.Baseline != "" && !c.SplitAt.IsZero():
		return config.Usagef("-baseline and -split-at each give a baseline: use one")
	case !c.SplitAt.IsZero() && (!c.SplitAt.After(o.Since) || !o.Until.IsZero() && !c.SplitAt.Before(o.Until)):
		return config.Usagef("-split-at must be after -since and before -until")
	case !o.Until.IsZero() && !o.Since.Before(o.Until):
		return config.Usagef("-since must be before -until")
	case c.Baseline == "-" && slices.Contains(c.Files, "-"):
		return config.Usagef("the baseline and the run cannot both be standard input")
	}
	return nil
}
