package live

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A view is what page.html shows.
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

// A card is one model at a glance. What is unknown is nil.
type card struct {
	Name     link
	Upstream string
	Colour   int
	meter.Targets
	analysis.Counts

	Throughput          *float64
	ThroughputEstimated bool
	Speed, Wait         *analysis.Percentiles
	// MedianRatio is P50 of speed over the target.
	MedianRatio     float64
	SlowP50, SlowP5 bool

	InFlight int
	ByState  map[string]int
}

const maxCards = 24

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
	v.InFlight, v.Recent = t.tables(shown, c.slowest)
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

func (t *traffic) card(m *modelTraffic, s selection) card {
	c := card{
		Name:     s.link(m.name, func(s *selection) { s.upstream, s.model = m.upstream.name, m.name }),
		Upstream: m.upstream.name, Colour: m.colour, Targets: m.targets, Counts: analysis.CountsOf(m.finished, ownTargets),
		Speed: analysis.PercentilesOf(m.warm, analysis.Speed), Wait: analysis.PercentilesOf(m.warm, analysis.TTFT),
		SlowP5: ownTargets.JudgeSpeed(m.warm).Breached(), InFlight: len(m.inFlight), ByState: map[string]int{},
	}
	c.Throughput, c.ThroughputEstimated = t.aggregateNow(m)
	if c.Speed != nil {
		c.MedianRatio, c.SlowP50 = c.Speed.P50/c.OutputTPS, slo.JudgeSpeed(c.Speed.P50, c.OutputTPS) == slo.Missed
	}
	for _, request := range m.inFlight {
		c.ByState[string(request.State)]++
	}
	return c
}

func (t *traffic) label(m *modelTraffic) string {
	if len(t.upstreams) > 1 {
		return m.name + " on " + m.upstream.name
	}
	return m.name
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
