package report

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A Comparison sets a report beside an earlier one.
type Comparison struct {
	// MaxRegression is the share by which a figure may get worse, if one is set.
	MaxRegression *float64 `json:"max_regression"`
	Pairs         []Pair   `json:"pairs"`
	// Warnings name the groups that only one of the runs has.
	Warnings []string `json:"warnings"`
}

// A Pair is a group of this run and its like in the baseline.
type Pair struct {
	analysis.Pair
	// Warnings say how the two workloads differ.
	Warnings []string `json:"warnings"`
}

// Compare adds a comparison with a baseline to the report. With a nil limit,
// nothing counts as a regression.
func (r *Report) Compare(baseline *Report, limit *float64) {
	found := analysis.Compare(r.figures, baseline.figures, limit)
	c := &Comparison{MaxRegression: limit, Pairs: []Pair{}, Warnings: []string{}}
	for _, p := range found.Pairs {
		warnings := []string{}
		warnIfApart := func(what string, was, is *analysis.Percentiles) {
			if analysis.Apart(was, is) {
				warnings = append(warnings, fmt.Sprintf("The runs are not alike: %s (P50 %s against %s in the baseline, P95 %s against %s).",
					what, format.Plain(is.P50), format.Plain(was.P50), format.Plain(is.P95), format.Plain(was.P95)))
			}
		}
		warnIfApart("prompt sizes differ", p.Baseline.InputTokens, p.Current.InputTokens)
		warnIfApart("answer sizes differ", p.Baseline.OutputTokens, p.Current.OutputTokens)
		warnIfApart("concurrency differs", p.Baseline.Concurrency, p.Current.Concurrency)
		c.Pairs = append(c.Pairs, Pair{p, warnings})
	}
	for _, g := range found.OnlyCurrent {
		c.Warnings = append(c.Warnings, title(g.Model, g.Upstream)+" is not in the baseline.")
	}
	for _, g := range found.OnlyBaseline {
		c.Warnings = append(c.Warnings, title(g.Model, g.Upstream)+" is only in the baseline.")
	}
	r.Comparison = c
}

// comparedFigures says how to show each [analysis.Change], by its Figure.
var comparedFigures = map[string]struct {
	label string
	write func(float64) string
}{
	"output_tps.p50":    {"Speed P50, tokens/s", format.Number},
	"output_tps.p5":     {"Speed P5, tokens/s", format.Number},
	"ttft_s.p50":        {"TTFT P50", format.Seconds},
	"ttft_s.p95":        {"TTFT P95", format.Seconds},
	"served_share":      {"Requests that did not fail", format.Percent},
	"capacity_tps":      {"Capacity, tokens/s", format.Number},
	"aggregate_tps":     {"Aggregate, tokens/s", format.Number},
	"input_tokens.p50":  {"Prompt P50, tokens", format.Plain},
	"output_tokens.p50": {"Answer P50, tokens", format.Plain},
	"concurrency.p50":   {"Concurrency P50", format.Plain},
	"requests":          {"Requests", format.Plain},
}

// Err returns an error if there is a limit, and a figure regressed past it or
// there was nothing to hold to it.
func (c *Comparison) Err() error {
	if c == nil || c.MaxRegression == nil {
		return nil
	}
	if len(c.Pairs) == 0 {
		return errors.New("no model is in both runs, so nothing could be compared")
	}
	var regressed []string
	for _, p := range c.Pairs {
		for _, change := range p.Changes {
			if write := comparedFigures[change.Figure].write; change.Regressed {
				regressed = append(regressed, fmt.Sprintf("%s of %s went from %s to %s", change.Figure, p.Model,
					formatOrNone(change.Baseline, write), formatOrNone(change.Current, write)))
			}
		}
	}
	if regressed == nil {
		return nil
	}
	return fmt.Errorf("a regression of over %s: %s", format.Percent(*c.MaxRegression), strings.Join(regressed, "; "))
}
