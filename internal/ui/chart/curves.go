package chart

import (
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
)

// A Curve is a model's levels of concurrency. Its set needs no samples.
type Curve struct {
	Set
	Levels []analysis.Level
}

const concurrencyLabel = "requests in flight on the engine"

// solid leaves out levels of a stray request or two, unless nothing would be left to join up.
func (c Curve) solid() []analysis.Level {
	levels := slices.DeleteFunc(slices.Clone(c.Levels), func(l analysis.Level) bool { return l.Sparse && l.Requests < 3 })
	if len(levels) < 2 {
		return c.Levels
	}
	return levels
}

func (p *plot) speedsAlong(c Curve, x func(analysis.Level) float64) {
	var xs []float64
	var spreads []*analysis.Spread
	for _, l := range c.solid() {
		xs, spreads = append(xs, x(l)), append(spreads, l.OutputTPS)
	}
	p.percentiles(c.Set, xs, spreads, p5)
	p.target(c.Set, false)
}

// SpeedByConcurrency draws P50 and P5 at each level.
func SpeedByConcurrency(curves []Curve) HTML {
	p := plot{
		title: "Speed against concurrency", subtitle: "per request",
		x: axis{label: concurrencyLabel, scale: whole}, y: axis{label: speedLabel}, empty: noSpeed,
	}
	for _, c := range curves {
		p.speedsAlong(c, func(l analysis.Level) float64 { return float64(l.Concurrency) })
	}
	p.explainLines("P5")
	return p.figure()
}

// TTFTByConcurrency draws P50 and P95 of the time to the first token at each
// level. It is where a queue shows.
func TTFTByConcurrency(c Curve) HTML {
	p := plot{
		title: "TTFT against concurrency", subtitle: "per request",
		x: axis{label: concurrencyLabel, scale: whole}, y: axis{label: "seconds"}, empty: noTTFT,
	}
	var xs []float64
	var spreads []*analysis.Spread
	for _, l := range c.solid() {
		xs, spreads = append(xs, float64(l.Concurrency)), append(spreads, l.TTFT)
	}
	p.percentiles(c.Set, xs, spreads, p95)
	p.explainLines("P95")
	return p.figure()
}

// AggregateByConcurrency draws throughput at each level, and where it saturates.
func AggregateByConcurrency(c Curve, limits analysis.Limits) HTML {
	p := plot{
		title: "Throughput against concurrency", subtitle: "aggregate, per instance",
		x: axis{label: concurrencyLabel, scale: whole}, y: axis{label: aggregateLabel}, empty: "No timed request gave output.",
	}
	s := series{shape: line, colour: c.Colour, marked: true}
	for _, l := range c.solid() {
		s.points = append(s.points, point{float64(l.Concurrency), l.AggregateTPS})
	}
	p.series = []series{s}
	if at := limits.Saturation; at != nil {
		p.rules = []rule{{label: "saturates at " + Count(at.Concurrency), at: float64(at.Concurrency), upright: true}}
	}
	return p.figure()
}

// ThroughputLatency draws what each level's throughput cost its readers.
func ThroughputLatency(c Curve, limits analysis.Limits) HTML {
	p := plot{
		title: "Throughput-latency curve", subtitle: "a point for each concurrency",
		x: axis{label: aggregateLabel + ", per instance"}, y: axis{label: speedLabel}, empty: noSpeed,
	}
	p.speedsAlong(c, func(l analysis.Level) float64 { return l.AggregateTPS })
	if capacity := limits.CapacityTPS; capacity != nil && !limits.CapacityIsLowerBound {
		p.rules = append(p.rules, rule{label: "capacity " + Plain(*capacity), at: *capacity, upright: true})
	}
	p.explainLines("P5")
	return p.figure()
}
