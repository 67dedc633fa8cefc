package chart

import (
	"html/template"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A Curve is a model's levels of concurrency. Its set needs no samples.
type Curve struct {
	Set
	Levels []analysis.Level
}

const concurrencyLabel = "requests in flight on the engine"

// drawnLevels leaves out levels of a stray request or two, unless nothing would be left to join up.
func (c Curve) drawnLevels() []analysis.Level {
	levels := slices.DeleteFunc(slices.Clone(c.Levels), func(l analysis.Level) bool { return l.Sparse && l.Requests < 3 })
	if len(levels) < 2 {
		return c.Levels
	}
	return levels
}

func (p *plot) addCurve(c Curve, x func(analysis.Level) float64, y func(analysis.Level) *analysis.Percentiles, tail int) {
	var xs []float64
	var ys []*analysis.Percentiles
	for _, l := range c.drawnLevels() {
		xs, ys = append(xs, x(l)), append(ys, y(l))
	}
	p.addPercentiles(c.Set, xs, ys, tail)
}

func concurrencyOf(l analysis.Level) float64         { return float64(l.Concurrency) }
func speedOf(l analysis.Level) *analysis.Percentiles { return l.OutputTPS }

// SpeedByConcurrency draws P50 and P5 at each level.
func SpeedByConcurrency(curves []Curve) template.HTML {
	p := plot{
		title: "Speed against concurrency", subtitle: "per request",
		x: axis{label: concurrencyLabel, scale: whole}, y: axis{label: speedLabel}, empty: noSpeed,
	}
	for _, c := range curves {
		p.addCurve(c, concurrencyOf, speedOf, 5)
		p.addTarget(c.Set, false)
	}
	return p.render()
}

// TTFTByConcurrency draws P50 and P95 of the time to the first token at each
// level. It is where a queue shows.
func TTFTByConcurrency(c Curve) template.HTML {
	p := plot{
		title: "TTFT against concurrency", subtitle: "per request",
		x: axis{label: concurrencyLabel, scale: whole}, y: axis{label: "seconds"}, empty: noTTFT,
	}
	p.addCurve(c, concurrencyOf, func(l analysis.Level) *analysis.Percentiles { return l.TTFT }, 95)
	return p.render()
}

// AggregateByConcurrency draws throughput at each level, and where it saturates.
func AggregateByConcurrency(c Curve, limits analysis.Limits) template.HTML {
	p := plot{
		title: "Throughput against concurrency", subtitle: "aggregate, per instance",
		x: axis{label: concurrencyLabel, scale: whole}, y: axis{label: aggregateLabel}, empty: "No timed request gave output.",
	}
	s := series{shape: line, colour: c.Colour, marked: true}
	for _, l := range c.drawnLevels() {
		s.points = append(s.points, point{float64(l.Concurrency), l.AggregateTPS})
	}
	p.series = []series{s}
	if at := limits.Saturation; at != nil {
		p.references = []referenceLine{{label: "saturates at " + format.Count(at.Concurrency), at: float64(at.Concurrency), vertical: true}}
	}
	return p.render()
}

// ThroughputLatency draws what each level's throughput cost its readers.
func ThroughputLatency(c Curve, limits analysis.Limits) template.HTML {
	p := plot{
		title: "Throughput-latency curve", subtitle: "a point for each concurrency",
		x: axis{label: aggregateLabel + ", per instance"}, y: axis{label: speedLabel}, empty: noSpeed,
	}
	p.addCurve(c, func(l analysis.Level) float64 { return l.AggregateTPS }, speedOf, 5)
	p.addTarget(c.Set, false)
	if capacity := limits.CapacityTPS; capacity != nil && !limits.CapacityIsLowerBound {
		p.references = append(p.references, referenceLine{label: "capacity " + format.Plain(*capacity), at: *capacity, vertical: true})
	}
	return p.render()
}
