package live

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A view is the page in words, which page.html lays out. Names in it have been
// through [format.Printable].
type view struct {
	// Welcome has the proxy's URLs, until there has been a request.
	Welcome []string

	Periods, Orders []link
	// All leads back from one model to all of them.
	All     *link
	Summary string
	Cards   []card
	Charts  []template.HTML

	InFlight, Recent requestTable
}

// A card is one model at a glance.
type card struct {
	Name     link
	Upstream string
	Colour   int
	Requests string
	Tiles    []tile
}

// A tile is a figure. Tone, here and elsewhere, is good, warn, bad, soft or empty.
type tile struct{ Label, Value, Unit, Detail, Tone string }

const (
	none     = "–"
	maxCards = 24
)

// ownTargets judges each request by the targets in its record.
var ownTargets analysis.Targets

func (p *page) view(c selection) view {
	t := p.traffic(c.period.length)
	var v view
	if !t.seen {
		for _, u := range p.upstreams {
			v.Welcome = append(v.Welcome, u.URL)
		}
		return v
	}
	for _, to := range periods {
		v.Periods = append(v.Periods, c.link(to.label, func(c *selection) { c.period = to }))
	}
	v.Orders = []link{c.link("By time", func(c *selection) { c.slowest = false }), c.link("Slowest", func(c *selection) { c.slowest = true })}
	if c.model != "" {
		v.All = new(c.link("Show all models", func(c *selection) { c.model = "" }))
	}

	shown := slices.DeleteFunc(slices.Clone(t.models), func(m *modelTraffic) bool { return !c.shows(m) })
	v.Summary = t.summary(c, shown)
	if len(shown) == 0 {
		return v
	}
	for _, m := range busiest(shown, maxCards) {
		v.Cards = append(v.Cards, t.card(m, c))
	}
	v.Charts = t.charts(busiest(shown, chart.Colours))
	v.InFlight, v.Recent = t.inFlight(shown, c.slowest), t.recent(shown, c.slowest)
	return v
}

// busiest returns at most n of the models, in their order.
func busiest(models []*modelTraffic, n int) []*modelTraffic {
	if len(models) <= n {
		return models
	}
	top := slices.SortedStableFunc(slices.Values(models), func(a, b *modelTraffic) int {
		return cmp.Compare(len(b.finished)+len(b.inFlight), len(a.finished)+len(a.inFlight))
	})[:n]
	return slices.DeleteFunc(slices.Clone(models), func(m *modelTraffic) bool { return !slices.Contains(top, m) })
}

func (t *traffic) summary(c selection, shown []*modelTraffic) string {
	finished := 0
	for _, m := range shown {
		finished += len(m.finished)
	}
	over := c.period.label
	if t.overflowed {
		over = format.Seconds(max(t.window.Seconds(), 0)) + ", which is as far back as the page's memory goes"
	}
	s := fmt.Sprintf("%s finished in the last %s", format.Counted(finished, "request"), over)
	if len(shown) > chart.Colours {
		s += fmt.Sprintf(". Of %d models, the busiest %d have a card and %d are in the charts",
			len(shown), min(len(shown), maxCards), chart.Colours)
	}
	return s
}

func (t *traffic) card(m *modelTraffic, c selection) card {
	const perRequest = "tokens/s per request"
	speedTarget, ttftTarget := m.targets.OutputTPS, m.targets.TTFT.Seconds()
	aggregate := tile{Label: "Throughput now", Value: none, Unit: "tokens/s, aggregate", Detail: "last 5 s"}
	median := tile{Label: "Speed P50", Value: none, Unit: perRequest}
	tail := tile{Label: "Speed P5", Value: none, Unit: perRequest, Detail: "target " + format.Plain(speedTarget)}
	wait := tile{Label: "TTFT P50", Value: none, Unit: "per request"}

	if rate, estimated := t.aggregateNow(m); rate != nil {
		aggregate.Value = estimate(estimated) + format.Number(*rate)
	}
	if s := analysis.PercentilesOf(m.warm, analysis.Speed); s != nil {
		median.Value, tail.Value = format.Number(s.P50), format.Number(s.P5)
		median.Detail, tail.Tone = format.Plain(s.P50/speedTarget)+"× the target", "good"
		if ownTargets.JudgeSpeed(m.warm).Breached() {
			tail.Detail, tail.Tone = "under target "+format.Plain(speedTarget), "bad"
		}
		if slo.JudgeSpeed(s.P50, speedTarget) == slo.Missed {
			median.Tone = "bad"
		}
	}
	if s := analysis.PercentilesOf(m.warm, analysis.TTFT); s != nil {
		wait.Value, wait.Detail = format.Seconds(s.P50), "P95 "+format.Seconds(s.P95)
	}
	// Cold starts and streams that were given up miss the target too, though P95 lacks them.
	if o := ownTargets.JudgeTTFT(m.finished); o.Breached() {
		missed := format.Count(o.Missed) + " over " + format.Seconds(ttftTarget)
		wait.Detail, wait.Tone = strings.TrimPrefix(wait.Detail+", "+missed, ", "), "warn"
	}
	return card{
		Name:     c.link(m.name, func(c *selection) { c.upstream, c.model = m.upstream.name, m.name }),
		Upstream: format.Printable(m.upstream.name), Colour: m.colour, Requests: m.requests(),
		Tiles: []tile{aggregate, median, tail, wait, m.inFlightTile()},
	}
}

func (m *modelTraffic) requests() string {
	s := format.Counted(len(m.finished), "request")
	if n := analysis.Count(m.finished, (*analysis.Sample).Failed); n > 0 {
		s += ", " + format.Count(n) + " failed"
	}
	if n := analysis.Count(m.finished, func(s *analysis.Sample) bool { return s.Is(analysis.Estimated) }); n > 0 {
		s += ", " + format.Count(n) + " estimated"
	}
	return s
}

// inFlightTile names the most worrying state that any request is in.
func (m *modelTraffic) inFlightTile() tile {
	t := tile{Label: "In flight", Value: format.Count(len(m.inFlight)), Unit: "requests now"}
	in := map[meter.State]int{}
	for _, s := range m.inFlight {
		in[s.State]++
	}
	for _, state := range []meter.State{meter.StateStalled, meter.StateSlow, meter.StateWaiting} {
		if in[state] > 0 {
			t.Detail, t.Tone = format.Count(in[state])+" "+string(state), stateTones[state]
			break
		}
	}
	return t
}

func (t *traffic) label(m *modelTraffic) string {
	if len(t.upstreams) > 1 {
		return format.Printable(m.name + " on " + m.upstream.name)
	}
	return format.Printable(m.name)
}

func (t *traffic) charts(models []*modelTraffic) []template.HTML {
	var sets []chart.Set
	var curves []chart.Curve
	for _, m := range models {
		if !slices.ContainsFunc(m.warm, func(s *analysis.Sample) bool { return analysis.Known(s.OutputTPS) || analysis.Known(s.TTFT) }) {
			continue
		}
		set := chart.Set{Name: t.label(m), Colour: m.colour, Samples: m.warm, Target: m.targets.OutputTPS}
		sets, curves = append(sets, set), append(curves, chart.Curve{Set: set, Levels: m.curve.Levels(ownTargets)})
	}
	var loads []chart.Load
	subtitle := "all models; set TPSPROXY_CAPACITY_TPS for the limit"
	for i, e := range t.upstreams {
		if slices.ContainsFunc(models, func(m *modelTraffic) bool { return m.upstream == e }) {
			// The colours after the models', so that an upstream does not pass for a model.
			set := chart.Set{Name: e.name, Colour: len(t.models) + i, Samples: e.finished}
			loads = append(loads, chart.Load{Set: set, Running: e.running, Capacity: e.CapacityTPS})
			if e.CapacityTPS > 0 {
				subtitle = "aggregate, all models"
			}
		}
	}
	period := chart.Period{Window: t.chartWindow(), Live: true}
	return []template.HTML{
		chart.SpeedOverTime(sets, period), chart.AggregateOverTime("Throughput against capacity", subtitle, loads, period),
		chart.TTFTOverTime(sets, period), chart.Distribution(sets), chart.SpeedByInput(sets), chart.SpeedByConcurrency(curves),
	}
}
