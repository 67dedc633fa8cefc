package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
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
	Upstream         string   `json:"upstream"`
	Model            string   `json:"model"`
	BaselineUpstream string   `json:"baseline_upstream"`
	BaselineModel    string   `json:"baseline_model"`
	Changes          []Change `json:"changes"`
	// Warnings say how the two workloads differ.
	Warnings []string `json:"warnings"`
}

// A Change is one figure in both runs.
type Change struct {
	Figure   string   `json:"figure"`
	Baseline *float64 `json:"baseline"`
	Current  *float64 `json:"current"`
	// Change is Current / Baseline − 1.
	Change *float64 `json:"change"`
	// Regressed is set if the figure got worse by more than is allowed.
	Regressed bool `json:"regressed"`

	of *figure
}

// A figure is something that two runs are compared by.
type figure struct {
	name, label string
	value       func(*Group) *float64
	write       func(float64) string
	// worse is the sign of a change for the worse, or 0 for a figure that
	// follows the load and so is not judged.
	worse float64
	// noise is a difference too small to count, whatever its share.
	noise float64
	// optional is set if a sound run may lack the figure.
	optional bool
}

func median(s *analysis.Percentiles) *float64 {
	if s == nil {
		return nil
	}
	return &s.P50
}

func lowTail(s *analysis.Percentiles) *float64 {
	if s == nil {
		return nil
	}
	return &s.P5
}

func highTail(s *analysis.Percentiles) *float64 {
	if s == nil {
		return nil
	}
	return &s.P95
}

func provenCapacity(g *Group) *float64 {
	if g.CapacityIsLowerBound {
		return nil
	}
	return g.CapacityTPS
}

func figures() []*figure {
	const ttftNoise = 0.01
	return []*figure{
		{name: "output_tps.p50", label: "Speed P50, tokens/s", write: chart.Number, worse: -1,
			value: func(g *Group) *float64 { return median(g.OutputTPS) }},
		{name: "output_tps.p5", label: "Speed P5, tokens/s", write: chart.Number, worse: -1,
			value: func(g *Group) *float64 { return lowTail(g.OutputTPS) }},
		{name: "ttft_s.p50", label: "TTFT P50", write: chart.Seconds, worse: 1, noise: ttftNoise,
			value: func(g *Group) *float64 { return median(g.TTFT) }},
		{name: "ttft_s.p95", label: "TTFT P95", write: chart.Seconds, worse: 1, noise: ttftNoise,
			value: func(g *Group) *float64 { return highTail(g.TTFT) }},
		{name: "served_share", label: "Requests that did not fail", write: chart.Percent, worse: -1,
			value: func(g *Group) *float64 { return analysis.Ratio(g.Requests-g.Failed, g.Requests) }},
		{name: "capacity_tps", label: "Capacity, tokens/s", write: chart.Number, worse: -1, optional: true, value: provenCapacity},
		{name: "aggregate_tps", label: "Aggregate, tokens/s", write: chart.Number,
			value: func(g *Group) *float64 { return g.AggregateTPS }},
		{name: "input_tokens.p50", label: "Prompt P50, tokens", write: chart.Plain,
			value: func(g *Group) *float64 { return median(g.InputTokens) }},
		{name: "output_tokens.p50", label: "Answer P50, tokens", write: chart.Plain,
			value: func(g *Group) *float64 { return median(g.OutputTokens) }},
		{name: "concurrency.p50", label: "Concurrency P50", write: chart.Plain,
			value: func(g *Group) *float64 { return median(g.Concurrency) }},
		{name: "requests", label: "Requests", write: chart.Plain,
			value: func(g *Group) *float64 { return new(float64(g.Requests)) }},
	}
}

// Compare adds a comparison with a baseline to the report. With a nil limit,
// nothing counts as a regression.
func (r *Report) Compare(baseline *Report, limit *float64) {
	c := &Comparison{MaxRegression: limit, Pairs: []Pair{}, Warnings: []string{}}
	current, earlier := slices.Clone(r.Groups), slices.Clone(baseline.Groups)
	for _, alike := range []func(a, b *Group) bool{
		func(a, b *Group) bool { return a.Upstream == b.Upstream && a.Model == b.Model },
		func(a, b *Group) bool { return a.Model == b.Model },
		// Two quantizations of a model seldom share a name.
		func(a, b *Group) bool { return len(c.Pairs) == 0 && a.Failed < a.Requests && b.Failed < b.Requests },
	} {
		for _, g := range slices.Clone(current) {
			if b := only(earlier, g, alike); b != nil && only(current, b, alike) == g {
				c.Pairs = append(c.Pairs, pair(g, b, limit))
				current = slices.DeleteFunc(current, func(other *Group) bool { return other == g })
				earlier = slices.DeleteFunc(earlier, func(other *Group) bool { return other == b })
			}
		}
	}
	for _, g := range current {
		c.Warnings = append(c.Warnings, title(g.Model, g.Upstream)+" is not in the baseline.")
	}
	for _, g := range earlier {
		c.Warnings = append(c.Warnings, title(g.Model, g.Upstream)+" is only in the baseline.")
	}
	r.Comparison = c
}

// only returns the group that is like g, if there is just one.
func only(groups []*Group, g *Group, alike func(a, b *Group) bool) (found *Group) {
	for _, other := range groups {
		if alike(g, other) {
			if found != nil {
				return nil
			}
			found = other
		}
	}
	return found
}

func pair(g, baseline *Group, limit *float64) Pair {
	p := Pair{
		Upstream: g.Upstream, Model: g.Model, BaselineUpstream: baseline.Upstream, BaselineModel: baseline.Model,
		Warnings: []string{},
	}
	for _, f := range figures() {
		if c := f.change(f.value(baseline), f.value(g), limit); c.Baseline != nil || c.Current != nil {
			p.Changes = append(p.Changes, c)
		}
	}
	p.warnIfApart("prompt sizes differ", baseline.InputTokens, g.InputTokens)
	p.warnIfApart("answer sizes differ", baseline.OutputTokens, g.OutputTokens)
	p.warnIfApart("concurrency differs", baseline.Concurrency, g.Concurrency)
	return p
}

func (f *figure) change(was, is, limit *float64) Change {
	c := Change{Figure: f.name, Baseline: was, Current: is, of: f}
	judged := limit != nil && f.worse != 0
	switch {
	case was == nil:
	case is == nil:
		c.Regressed = judged && !f.optional
	default:
		c.Change = analysis.Ratio(*is-*was, *was)
		c.Regressed = judged && c.Change != nil && *c.Change*f.worse > *limit && (*is-*was)*f.worse > f.noise
	}
	return c
}

// Workloads that are alike have a P50 and a P95 within this factor of each other.
const comparableWithin = 1.2

func (p *Pair) warnIfApart(what string, was, is *analysis.Percentiles) {
	apart := func(a, b float64) bool { return max(a, b) > comparableWithin*min(a, b) }
	if was != nil && is != nil && (apart(was.P50, is.P50) || apart(was.P95, is.P95)) {
		p.Warnings = append(p.Warnings, fmt.Sprintf("The runs are not alike: %s (P50 %s against %s in the baseline, P95 %s against %s).",
			what, chart.Plain(is.P50), chart.Plain(was.P50), chart.Plain(is.P95), chart.Plain(was.P95)))
	}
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
			if change.Regressed {
				regressed = append(regressed, fmt.Sprintf("%s of %s went from %s to %s", change.Figure, chart.Printable(p.Model),
					formatOrNone(change.Baseline, change.of.write), formatOrNone(change.Current, change.of.write)))
			}
		}
	}
	if regressed == nil {
		return nil
	}
	return fmt.Errorf("a regression of over %s: %s", chart.Percent(*c.MaxRegression), strings.Join(regressed, "; "))
}
