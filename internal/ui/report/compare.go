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
		for _, d := range p.Differences {
			warnings = append(warnings, fmt.Sprintf("The runs are not alike: %s (P50 %s against %s in the baseline, P95 %s against %s).",
				d.What, format.Plain(d.Current.P50), format.Plain(d.Baseline.P50), format.Plain(d.Current.P95), format.Plain(d.Baseline.P95)))
		}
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

var formatByUnit = map[analysis.Unit]func(float64) string{
	analysis.Rate: format.Number, analysis.Seconds: format.Seconds, analysis.Share: format.Percent, analysis.Amount: format.Plain,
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
				regressed = append(regressed, fmt.Sprintf("%s of %s went from %s to %s", change.Figure, p.Model,
					formatOrNone(change.Baseline, formatByUnit[change.Unit]), formatOrNone(change.Current, formatByUnit[change.Unit])))
			}
		}
	}
	if regressed == nil {
		return nil
	}
	return fmt.Errorf("a regression of over %s: %s", format.Percent(*c.MaxRegression), strings.Join(regressed, "; "))
}
