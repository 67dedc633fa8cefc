package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// problems tells of the failures of all groups together.
func (c *Comparison) problems() []string {
	if c.Served == nil || !servedFell(*c.Served) {
		return nil
	}
	return []string{describeServed(*c.Served)}
}

// servedFell reports whether over 1% more of the requests were not served, or more than the limit allows.
func servedFell(c analysis.Change) bool { return c.Regressed || c.Change != nil && *c.Change < -0.01 }

func describeServed(c analysis.Change) string {
	return fmt.Sprintf("The share of requests that were served fell from %s to %s.", format.Percent(*c.Baseline), format.Percent(*c.Current))
}

func (c *Comparison) sections() (sections []section) {
	for _, p := range c.Pairs[:min(len(c.Pairs), maxSections)] {
		s := section{Title: title(p.Model, p.Upstream, p.Labels) + " against the baseline", Lead: p.findings(), Caveats: p.Warnings}
		if s.Tables = []table{p.sideBySide()}; len(p.LikeForLike.Classes) > 0 {
			s.Tables = append(s.Tables, p.byClass())
		}
		sections = append(sections, s)
	}
	return sections
}

// A matchedFigure is a figure that is compared like for like.
type matchedFigure struct {
	field, name string
	// worse is the sign of a change for the worse.
	worse float64
	match *analysis.Match
}

func matchedFigures(m analysis.Matches) []matchedFigure {
	return []matchedFigure{{"output_tps", "speed", -1, m.Speed}, {"ttft_s", "TTFT", 1, m.TTFT}}
}

// findings answers whether the run is worse, with its failures first.
func (p Pair) findings() (findings []sentence) {
	if i := slices.IndexFunc(p.Changes, func(c analysis.Change) bool { return c.Figure == "served_share" && servedFell(c) }); i >= 0 {
		findings = append(findings, sentence{describeServed(p.Changes[i]), "bad"})
	}
	if p.LikeForLike.Matches == (analysis.Matches{}) {
		return append(findings, sentence{fmt.Sprintf("Nothing can be said like for like: that takes %d requests in each run "+
			"with about the prompt size and concurrency of some in the other.", analysis.MinMatched), "soft"})
	}
	for _, f := range matchedFigures(p.LikeForLike.Matches) {
		if f.match != nil {
			findings = append(findings, f.finding())
		}
	}
	return findings
}

func (f matchedFigure) finding() sentence {
	m, verb := f.match, "rose"
	if m.Change < 0 {
		verb = "fell"
	}
	s := sentence{Text: fmt.Sprintf("%s by %.1f%%", verb, 100*math.Abs(m.Change))}
	switch {
	case m.WithinNoise && m.High-m.Low > 2*largeChange:
		s.Text = "varies too much to tell: a change of " + signed(m.Change) + " is within noise"
	case m.WithinNoise:
		s.Text = "changed by " + signed(m.Change) + ", which is within noise"
	case m.Change*f.worse > 0:
		s.Tone = "bad"
	}
	s.Text = fmt.Sprintf("Like for like, %s %s (95%% confidence: %s to %s).", f.name, s.Text, signed(m.Low), signed(m.High))
	if m.Share < 0.9 {
		s.Text += fmt.Sprintf(" That rests on the %s of requests that have their like in the baseline.", format.Percent(m.Share))
	}
	return s
}

// largeChange is a share that must not read as no change, though chance could account for it.
const largeChange = 0.1

func signed(share float64) string {
	return strings.Replace(fmt.Sprintf("%+.1f%%", 100*share), "-0.0%", "+0.0%", 1)
}

func signedWithNoise(share float64, withinNoise bool) string {
	switch {
	case !withinNoise:
		return signed(share)
	case math.Abs(share) > largeChange:
		return signed(share) + " (uncertain)"
	}
	return signed(share) + " (noise)"
}

func (p Pair) sideBySide() table {
	t := table{
		Title: "Side by side", Subtitle: "all requests; the baseline is " + title(p.BaselineModel, p.BaselineUpstream, nil),
		Head: []string{"", "Baseline", "This run", "Change"},
	}
	for _, c := range p.Changes {
		change, tone := formatOrNone(c.Change, signed), ""
		if c.Change != nil && c.WithinNoise != nil {
			change = signedWithNoise(*c.Change, *c.WithinNoise)
		}
		if c.Regressed {
			change, tone = "regressed "+change, "bad"
		}
		figure := comparedFigures[c.Figure]
		t.Rows = append(t.Rows, row{[]string{figure.label, formatOrNone(c.Baseline, figure.write), formatOrNone(c.Current, figure.write), change}, tone})
	}
	return t
}

func (p Pair) byClass() table {
	t := table{
		Title: "Like for like", Subtitle: "the change within each class of prompt size and concurrency",
		Head: []string{"Input tokens", "At once", "Requests", "Speed", "TTFT"}, Names: 2,
	}
	for _, c := range p.LikeForLike.Classes {
		var changes []string
		requests := 0
		for _, f := range matchedFigures(c.Matches) {
			change := none
			if m := f.match; m != nil {
				change, requests = signedWithNoise(m.Change, m.WithinNoise), max(requests, m.Requests)
			}
			changes = append(changes, change)
		}
		t.Rows = append(t.Rows, row{Cells: append([]string{describeRange(c.Input), describeRange(c.Concurrency), format.Count(requests)}, changes...)})
	}
	return t
}
