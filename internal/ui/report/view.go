package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A view is a report in words, which the text and the HTML only lay out. Names
// in it have been through [format.Printable].
type view struct {
	Summary  string
	Note     string
	Warnings []string
	Sections []section
	Formulas []fact
}

// A section is one group, or one pair of a comparison.
type section struct {
	Title   string
	Tiles   []tile
	Lists   []list
	Why     *explanation // nil if there is nothing to explain
	Caveats []string
	Tables  []table
	group   *Group // nil for a pair
}

// A tile is a headline figure. Tone, here and below, is good, bad, soft or empty.
type tile struct{ Label, Value, Unit, Tone string }

type list struct {
	Title string
	Facts []fact
}

type fact struct{ Label, Value string }

func (l *list) add(label, layout string, args ...any) {
	l.Facts = append(l.Facts, fact{label, fmt.Sprintf(layout, args...)})
}

const none = "-"

func formatOrNone(v *float64, write func(float64) string) string {
	if v == nil {
		return none
	}
	return write(*v)
}

func title(model, upstream string) string {
	if upstream == "" {
		return format.Printable(model)
	}
	return format.Printable(model + " on " + upstream)
}

func partOf(n, of int) string {
	if of == 0 {
		return "none"
	}
	return fmt.Sprintf("%s of %s (%s)", format.Count(n), format.Count(of), format.Percent(float64(n)/float64(of)))
}

// listCounts lists counts, the largest first.
func listCounts[K ~string](counts map[K]int) string {
	var parts []string
	for _, k := range slices.SortedFunc(maps.Keys(counts), func(a, b K) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		parts = append(parts, format.Count(counts[k])+" "+string(k))
	}
	return strings.Join(parts, ", ")
}

func (r *Report) view() view {
	v := view{Summary: format.Counted(r.Records, "record"), Note: format.Printable(r.Note), Formulas: formulas()}
	if r.LeftOut > 0 {
		v.Summary += fmt.Sprintf(", %s of them outside the window", format.Count(r.LeftOut))
	}
	if r.Skipped.Lines() > 0 {
		v.Summary += "; " + describeSkipped(r.Skipped)
	}
	if c := r.Comparison; c != nil {
		v.Warnings = c.Warnings
		for _, p := range c.Pairs {
			v.Sections = append(v.Sections, section{
				Title: title(p.Model, p.Upstream) + " against the baseline", Caveats: p.Warnings, Tables: []table{p.table()},
			})
		}
	}
	for _, g := range r.Groups {
		v.Sections = append(v.Sections, section{
			Title: title(g.Model, g.Upstream), Tiles: g.tiles(), Lists: []list{g.workload(), g.throughput(), g.limits()},
			Why: explain(g.Causes), Caveats: g.Caveats, group: g,
			Tables: slices.DeleteFunc([]table{g.perRequest(), g.byInput(), g.byConcurrency()}, func(t table) bool { return t.Rows == nil }),
		})
	}
	return v
}

func tone(o analysis.Objective) string {
	switch {
	case o.Judged == 0:
		return ""
	case o.Met():
		return "good"
	}
	return "bad"
}

func (g *Group) tiles() []tile {
	capacity := formatOrNone(g.CapacityTPS, format.Number)
	if g.CapacityIsLowerBound {
		capacity = "≥ " + capacity
	}
	return []tile{
		{"Speed P50", formatOrNone(g.OutputTPS.At(50), format.Number), "tokens/s per request", ""},
		{"Speed P5", formatOrNone(g.OutputTPS.At(5), format.Number), "tokens/s per request, target " + format.Plain(g.TargetTPS), tone(g.WarmSpeed)},
		{"TTFT P50", formatOrNone(g.TTFT.At(50), format.Seconds), "per request", ""},
		{"Throughput", formatOrNone(g.AggregateTPS, format.Number), "tokens/s, aggregate", ""},
		{"Capacity", capacity, "tokens/s, aggregate, per instance", ""},
	}
}

func (g *Group) workload() list {
	l := list{Title: "What ran"}
	l.add("Requests", "%s: %s", format.Count(g.Requests), listCounts(g.Outcomes))
	if !g.From.IsZero() {
		layout := time.DateTime
		if g.From.Format(time.DateOnly) == g.To.Format(time.DateOnly) {
			layout = time.TimeOnly
		}
		l.add("Time", "%s to %s UTC", g.From.Format(time.DateTime), g.To.Format(layout))
	}
	l.add("Streamed", "%s", partOf(g.Streamed, g.Requests))
	if len(g.NoRate) > 0 {
		l.add("No rate seen", "%s", listCounts(g.NoRate))
	}
	if g.CachedShare != nil {
		l.add("Cached", "%s of prompt tokens", format.Percent(*g.CachedShare))
	}
	if c := g.ColdStarts; c != nil {
		l.add("Cold starts", "%s, with a median load of %s; not in the percentiles or the curve",
			format.Count(c.Requests), format.Seconds(c.Load.P50))
	}
	if g.Slow.Retries+g.Rest.Retries == 0 {
		l.add("Retries", "none")
	} else {
		l.add("Retries", "%s among requests that missed a target, %s among the rest",
			partOf(g.Slow.Retries, g.Slow.Requests), partOf(g.Rest.Retries, g.Rest.Requests))
	}
	return l
}

func (g *Group) throughput() list {
	l := list{Title: "All requests together"}
	if g.QPS == nil {
		l.add("Aggregate", "not shown: the records span no time")
		return l
	}
	over := "from the earliest start to the latest end"
	if g.Stepped {
		over = "of steady load"
	}
	if g.AggregateTPS != nil {
		l.add("Aggregate", "%s output tokens/s", format.Number(*g.AggregateTPS))
		targets := "both targets"
		if g.TargetGapSeconds != nil {
			targets = "all three targets"
		}
		l.add("Goodput", "%s output tokens/s in replies that met %s", format.Number(*g.GoodputTPS), targets)
	}
	l.add("QPS", "%s requests/s", format.Number(*g.QPS))
	if g.TotalTPS != nil {
		l.add("Total TPS", "%s with input. Warning: this mostly reflects the prompt-to-output ratio, and is not a speed",
			format.Number(*g.TotalTPS))
	}
	l.add("Over", "%s %s", format.Seconds(g.Seconds), over)
	return l
}

func (g *Group) limits() list {
	l := list{Title: "Targets and limits"}
	if o := g.SpeedObjective; o.Judged > 0 {
		l.add("Speed", "%s missed %s tokens/s", partOf(o.Missed, o.Judged), format.Plain(g.TargetTPS))
	}
	if o := g.TTFTObjective; o.Judged > 0 {
		l.add("TTFT", "%s missed %s", partOf(o.Missed, o.Judged), format.Seconds(g.TargetTTFTSeconds))
	}
	if o := g.GapObjective; o.Judged > 0 {
		l.add("Gap", "%s stood still for over %s", partOf(o.Missed, o.Judged), format.Seconds(*g.TargetGapSeconds))
	} else if g.TargetGapSeconds != nil {
		l.add("Gap", "not judged: no request has a max_gap_s")
	}
	if at := g.Saturation; at != nil {
		l.add("Saturation", "at concurrency %d, with %s tokens/s; %s", at.Concurrency, format.Number(at.AggregateTPS), g.SaturationNote)
	} else {
		l.add("Saturation", "not shown: %s", g.SaturationNote)
	}
	if g.CapacityTPS != nil {
		amount := format.Number(*g.CapacityTPS)
		if g.CapacityIsLowerBound {
			amount = "at least " + amount
		}
		l.add("Capacity", "%s tokens/s per instance, at concurrency %d; %s", amount, g.CapacityConcurrency, g.CapacityNote)
	} else {
		l.add("Capacity", "not shown: %s", g.CapacityNote)
	}
	if g.CeilingTPS != nil {
		reached := ""
		if g.CeilingShare != nil {
			reached = "; P50 reached " + format.Percent(*g.CeilingShare) + " of it"
		}
		l.add("Ceiling", "%s tokens/s per stream by memory bandwidth%s", format.Number(*g.CeilingTPS), reached)
	}
	return l
}

func formulas() []fact {
	return []fact{
		{"Generation speed", "(output tokens − those that came with the first) / (last token − first token)"},
		{"Decode rate", "output tokens / (duration − TTFT), as some other tools count"},
		{"End-to-end rate", "output tokens / duration; it includes the wait, so it is not a speed"},
		{"Prompt speed", "(input − cached tokens) / prefill time. By engine: its own time. By ttft: includes queueing, " +
			"so it reads low. Apparent: cache hits are unknown, and inflate it"},
		{"TTFT", "first token − start of the request; streams only"},
		{"Gap", "the longest silence inside a stream, after its first token"},
		{"Concurrency", "the time-average of requests in flight on one instance during a request, itself included"},
		{"Aggregate", "output tokens of all requests / time. On the curve: tokens / time at that concurrency, " +
			"without the tokens of failed requests"},
		{"Capacity", "the highest aggregate at which P5 of generation speed met the target and at most 5% of requests failed"},
		{"Ceiling", "memory bandwidth / model size"},
		{"P5, P95", "at most 5% of requests are under P5, and at most 5% are over P95"},
	}
}
