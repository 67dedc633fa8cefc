package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

func (g *Group) section() section {
	return section{
		Title: title(g.Model, g.Upstream, g.Labels), Tiles: g.tiles(), Lists: []list{g.workload(), g.throughput(), g.limits()},
		Why: explain(g.Causes), Caveats: g.Caveats, group: g,
		Tables: slices.DeleteFunc([]table{g.perRequest(), g.byInput(), g.byConcurrency()}, func(t table) bool { return t.Rows == nil }),
	}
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

func (g *Group) tiles() (tiles []tile) {
	speed, wait := tone(g.WarmSpeed), tone(g.WarmWait)
	if g.upstream.matters(g.upstream.unserved()) { // the requests that were served are not the whole story
		speed, wait = strings.TrimPrefix(speed, "good"), strings.TrimPrefix(wait, "good")
	}
	if own := serviceOf(g.Group); own.matters(own.unserved()) {
		tiles = append(tiles, tile{"Not served", format.Percent(float64(g.Unserved()) / float64(g.Requests)), "of requests: " + own.how(), "bad"})
	}
	tiles = append(tiles,
		tile{"Speed P50", formatOrNone(g.OutputTPS.At(50), format.Number), "tokens/s per request", ""},
		tile{"Speed P5", formatOrNone(g.OutputTPS.At(5), format.Number), "tokens/s per request, target " + format.Plain(g.TargetTPS), speed},
		tile{"TTFT P50", formatOrNone(g.TTFT.At(50), format.Seconds), "per request", ""},
		tile{"TTFT P95", formatOrNone(g.TTFT.At(95), format.Seconds), "per request, target " + format.Seconds(g.TargetTTFTSeconds), wait},
		tile{"Throughput", formatOrNone(g.AggregateTPS, format.Number), "tokens/s, aggregate", ""},
	)
	capacity := tile{"Capacity", capacityValue(g.CapacityTPS, g.CapacityIsLowerBound), "tokens/s, aggregate, per instance", ""}
	switch {
	case !g.CapacitiesDiffer():
	case g.GoodputCapacityTPS == nil:
		capacity = tile{"Capacity", "none", "within all targets; " + capacity.Value + " tokens/s by speed alone", "bad"}
	default:
		capacity.Unit = "tokens/s per instance within all targets; " + capacity.Value + " by speed alone"
		capacity.Value = capacityValue(g.GoodputCapacityTPS, g.GoodputCapacityIsLowerBound)
	}
	return append(tiles, capacity)
}

func capacityValue(tps *float64, lowerBound bool) string {
	if lowerBound {
		return "≥ " + formatOrNone(tps, format.Number)
	}
	return formatOrNone(tps, format.Number)
}

func (g *Group) workload() list {
	l := list{Title: "What ran"}
	l.add("Requests", "%s: %s", format.Count(g.Requests), listCounts(g.Outcomes))
	if g.Abandoned > 0 {
		l.add("Abandoned", "%s, after the engine had kept them waiting", partOf(g.Abandoned, g.Requests))
	}
	if !g.From.IsZero() {
		layout := time.DateTime
		if g.From.Format(time.DateOnly) == g.To.Format(time.DateOnly) {
			layout = time.TimeOnly
		}
		l.add("Time", "%s to %s UTC", g.From.Format(time.DateTime), g.To.Format(layout))
	}
	if len(g.Builds) > 0 {
		l.add("Build", "%s", listBuilds(g.Builds))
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
	if g.CapacitiesDiffer() {
		l.add("Goodput capacity", "%s", describeCapacity(g.GoodputCapacityTPS, g.GoodputCapacityIsLowerBound, g.GoodputCapacityConcurrency, g.GoodputCapacityNote))
	}
	l.add("Capacity", "%s", describeCapacity(g.CapacityTPS, g.CapacityIsLowerBound, g.CapacityConcurrency, g.CapacityNote))
	if g.CeilingTPS != nil {
		reached := ""
		if g.CeilingShare != nil {
			reached = "; P50 reached " + format.Percent(*g.CeilingShare) + " of it"
		}
		l.add("Ceiling", "%s tokens/s per stream by memory bandwidth%s", format.Number(*g.CeilingTPS), reached)
	}
	if s := g.Suggested; s != nil {
		l.add("Suggested", "%s", describeSuggestion(s))
	}
	return l
}

func describeCapacity(tps *float64, lowerBound bool, concurrency int, note string) string {
	if tps == nil {
		return "not shown: " + note
	}
	amount := format.Number(*tps)
	if lowerBound {
		amount = "at least " + amount
	}
	return fmt.Sprintf("%s tokens/s per instance, at concurrency %d; %s", amount, concurrency, note)
}

// describeSuggestion writes the settings as they are to be pasted.
func describeSuggestion(s *analysis.Suggestion) string {
	var settings []string
	if s.TPS != nil {
		settings = append(settings, "TPSPROXY_TARGET_TPS="+strconv.FormatFloat(*s.TPS, 'f', -1, 64))
	}
	if s.TTFTSeconds != nil {
		settings = append(settings, fmt.Sprint("TPSPROXY_TARGET_TTFT=", time.Duration(*s.TTFTSeconds*float64(time.Second)).Round(time.Millisecond)))
	}
	if settings == nil {
		return "no targets: " + s.Note
	}
	return fmt.Sprintf("%s from %s: %s", strings.Join(settings, " "), format.Counted(s.HealthyRequests, "healthy request"), s.Note)
}

// buildsShown is how many of the latest builds are named.
const buildsShown = 3

func listBuilds(builds []analysis.Build) string {
	var names []string
	if earlier := len(builds) - buildsShown; earlier > 0 {
		names, builds = []string{format.Count(earlier) + " earlier"}, builds[earlier:]
	}
	for _, b := range builds {
		names = append(names, format.Printable(b.Fingerprint))
	}
	return strings.Join(names, ", ")
}
