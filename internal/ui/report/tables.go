package report

import (
	"fmt"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

type table struct {
	Title, Subtitle string
	Head            []string
	// Names is how many of the first columns hold text, if more than one. The rest hold figures.
	Names int
	Rows  []row
}

// IsName reports whether a column holds text.
func (t table) IsName(column int) bool { return column < max(t.Names, 1) }

// A row's tone is that of its last cell, or of all of it if it is soft or total.
type row struct {
	Cells []string
	Tone  string
}

func (g *Group) perRequest() table {
	t := table{Title: "Per request", Head: []string{"", "P5", "P50", "P95", "P99", "Requests"}}
	add := func(label string, s *analysis.Percentiles, write func(float64) string) {
		if s != nil {
			t.Rows = append(t.Rows, row{Cells: []string{label, write(s.P5), write(s.P50), write(s.P95), write(s.P99), format.Count(s.Count)}})
		}
	}
	add("Generation speed, tokens/s", g.OutputTPS, format.Number)
	for _, p := range g.PromptTPS {
		add(fmt.Sprintf("Prompt speed (%s), tokens/s", p.Source), &p.Percentiles, format.Number)
	}
	add("Time to first token", g.TTFT, format.Seconds)
	add("Duration", g.Duration, format.Seconds)
	add("Prompt, tokens", g.InputTokens, format.Plain)
	add("Answer, tokens", g.OutputTokens, format.Plain)
	add("Concurrency", g.Concurrency, format.Plain)
	add("Decode rate, tokens/s", g.DecodeTPS, format.Number)
	add("End-to-end rate, tokens/s", g.EndToEndTPS, format.Number)
	return t
}

func speedCells(speed, ttft *analysis.Percentiles) []string {
	return []string{
		formatOrNone(speed.At(50), format.Number), formatOrNone(speed.At(5), format.Number),
		formatOrNone(ttft.At(50), format.Seconds), formatOrNone(ttft.At(95), format.Seconds),
	}
}

func describeRange(r *analysis.Range) string {
	switch {
	case r == nil:
		return "unknown"
	case r.UpTo == 0:
		return "over " + format.Count(r.From-1)
	case r.UpTo == r.From:
		return format.Count(r.From)
	}
	return format.Count(r.From) + "-" + format.Count(r.UpTo)
}

func (g *Group) byInput() table {
	t := table{
		Title: "By prompt size", Subtitle: "speed in tokens/s per request",
		Head: []string{"Input tokens", "Requests", "Speed P50", "P5", "TTFT P50", "P95"},
	}
	for _, c := range g.ByInput {
		size := describeRange(&analysis.Range{From: c.From, UpTo: c.UpTo})
		t.Rows = append(t.Rows, row{Cells: append([]string{size, format.Count(c.Requests)}, speedCells(c.OutputTPS, c.TTFT)...)})
	}
	return t
}

func (g *Group) byConcurrency() table {
	t := table{
		Title: "By concurrency", Subtitle: "aggregate in tokens/s per instance, speed in tokens/s per request",
		Head: []string{"At once", "Requests", "Unserved", "Aggregate", "Speed P50", "P5", "TTFT P50", "P95", "Target"},
	}
	for _, l := range g.ByConcurrency {
		level := format.Count(l.Lowest)
		if l.Highest > l.Lowest {
			level += "-" + format.Count(l.Highest)
		}
		if l.Rate > 0 {
			t.Title, t.Head[0], level = "By rate", "Arrivals, at once", format.Plain(l.Rate)+"/s, "+level
		}
		r := row{Cells: []string{level, format.Count(l.Requests), format.Count(l.Failed + l.Abandoned), format.Number(l.AggregateTPS)}}
		verdict := none
		switch {
		case l.Sparse:
			verdict, r.Tone = "too few", "soft"
		case l.Failing():
			verdict, r.Tone = "failing", "bad"
		case l.Speed.Breached():
			verdict, r.Tone = "missed", "bad"
		case l.Growing:
			verdict, r.Tone = "queue grows", "bad"
		case l.Wait.Breached():
			verdict, r.Tone = "missed TTFT", "bad"
		case l.Gap.Breached():
			verdict, r.Tone = "missed gap", "bad"
		case l.Good():
			verdict, r.Tone = "met", "good"
		}
		r.Cells = append(append(r.Cells, speedCells(l.OutputTPS, l.TTFT)...), verdict)
		t.Rows = append(t.Rows, r)
	}
	return t
}
