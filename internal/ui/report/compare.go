package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A Comparison sets a report beside an earlier one.
type Comparison struct {
	// MaxRegression is the share by which a figure may get worse, if one is set.
	MaxRegression *float64 `json:"max_regression"`
	// SplitAt is set if the runs are the two sides of a moment in one input.
	SplitAt time.Time `json:"split_at,omitzero"`
	Pairs   []Pair    `json:"pairs"`
	// Served is the share of all requests that were served, unless the only pair gives it.
	Served *analysis.Change `json:"served_share,omitempty"`
	// Warnings name the groups that only one of the runs has, and the records that both have.
	Warnings []string `json:"warnings"`

	baseline []*analysis.Group
}

// A Pair is a group of this run and its like in the baseline.
type Pair struct {
	analysis.Pair
	// Warnings say how the two workloads and builds differ.
	Warnings []string `json:"warnings"`
}

// Compare adds a comparison with a baseline to the report. With a nil limit,
// nothing counts as a regression.
func (r *Report) Compare(baseline *Report, limit *float64) {
	found := analysis.Compare(r.figures, baseline.figures, limit)
	c := &Comparison{MaxRegression: limit, Pairs: []Pair{}, Served: found.Served, Warnings: []string{}, baseline: baseline.figures}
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
		if was, is := listBuilds(p.Baseline.Builds), listBuilds(p.Current.Builds); was != is && was != "" && is != "" {
			warnings = append(warnings, fmt.Sprintf("The system_fingerprint changed from %s to %s.", was, is))
		}
		if was, is := p.Baseline.ColdShare(), p.Current.ColdShare(); is-was > 0.05 {
			warnings = append(warnings, fmt.Sprintf("Cold starts rose from %s to %s of requests, and the speed and TTFT here leave them out.",
				format.Percent(was), format.Percent(is)))
		}
		c.Pairs = append(c.Pairs, Pair{p, warnings})
	}
	c.warnOfUnpaired(found.OnlyCurrent, "not in the baseline")
	c.warnOfUnpaired(found.OnlyBaseline, "only in the baseline")
	r.Comparison = c
}

func (c *Comparison) warnOfUnpaired(groups []*analysis.Group, where string) {
	for i, g := range groups {
		if i == maxSections {
			c.Warnings = append(c.Warnings, fmt.Sprintf("The same holds for %s.", format.Counted(len(groups)-i, "more group")))
			return
		}
		c.Warnings = append(c.Warnings, fmt.Sprintf("%s is %s.", title(g.Model, g.Upstream, g.Labels), where))
	}
}

// comparedFigures says how to show each [analysis.Change], by its Figure.
var comparedFigures = map[string]struct {
	label string
	write func(float64) string
}{
	"output_tps.p50":       {"Speed P50, tokens/s", format.Number},
	"output_tps.p5":        {"Speed P5, tokens/s", format.Number},
	"ttft_s.p50":           {"TTFT P50", format.Seconds},
	"ttft_s.p95":           {"TTFT P95", format.Seconds},
	"e2e_tps.p50":          {"End-to-end rate P50, tokens/s", format.Number},
	"duration_s.p50":       {"Duration P50", format.Seconds},
	"gap_met_share":        {"Gap target met", format.Percent},
	"cold_start_share":     {"Cold starts", format.Percent},
	"served_share":         {"Requests served", format.Percent},
	"goodput_capacity_tps": {"Goodput capacity, tokens/s", format.Number},
	"capacity_tps":         {"Capacity, tokens/s", format.Number},
	"aggregate_tps":        {"Aggregate, tokens/s", format.Number},
	"input_tokens.p50":     {"Prompt P50, tokens", format.Plain},
	"output_tokens.p50":    {"Answer P50, tokens", format.Plain},
	"concurrency.p50":      {"Concurrency P50", format.Plain},
	"requests":             {"Requests", format.Plain},
}

// Err returns an error if there is a limit, and a figure regressed past it or
// there was nothing to hold to it.
func (c *Comparison) Err() error {
	if c == nil || c.MaxRegression == nil {
		return nil
	}
	if !slices.ContainsFunc(c.Pairs, func(p Pair) bool { return p.Baseline.ServedAny() }) {
		return errors.New("no model is in both runs and was served in the baseline, so nothing could be compared")
	}
	var regressed []string
	if c.Served != nil && c.Served.Regressed {
		regressed = append(regressed, describeRegression(*c.Served, "all models"))
	}
	for _, p := range c.Pairs {
		regressed = append(regressed, p.regressions()...)
	}
	if more := len(regressed) - maxSections; more > 0 {
		regressed = append(regressed[:maxSections], fmt.Sprintf("and %s more", format.Count(more)))
	}
	if regressed == nil {
		return nil
	}
	return fmt.Errorf("a regression of over %s: %s", format.Percent(*c.MaxRegression), strings.Join(regressed, "; "))
}

func (p Pair) regressions() (regressed []string) {
	name := title(p.Model, "", p.Labels)
	for _, change := range p.Changes {
		if change.Regressed {
			regressed = append(regressed, describeRegression(change, name))
		}
	}
	for _, f := range matchedFigures(p.LikeForLike.Matches) {
		if f.match != nil && f.match.Regressed {
			regressed = append(regressed, fmt.Sprintf("%s of %s changed by %s like for like", f.field, name, signed(f.match.Change)))
		}
	}
	return regressed
}

func describeRegression(c analysis.Change, of string) string {
	write := comparedFigures[c.Figure].write
	return fmt.Sprintf("%s of %s went from %s to %s", c.Figure, of, formatOrNone(c.Baseline, write), formatOrNone(c.Current, write))
}
