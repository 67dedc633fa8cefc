package chart

import (
	"fmt"
	"html/template"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A Set is the requests of one model.
type Set struct {
	// Name goes in the legend. A chart's only set may have none.
	Name    string
	Colour  int
	Samples []*analysis.Sample
	// Target is the speed that the requests should reach.
	Target float64
}

// A Period is the time axis of a chart.
type Period struct {
	analysis.Window
	// Live labels the axis back from its end, which is now.
	Live bool
}

const (
	speedLabel     = "tokens/s per request"
	aggregateLabel = "tokens/s, aggregate"
	noSpeed        = "No request has a speed."
	noTTFT         = "No stream has a first token."
)

func (p Period) axis() axis {
	if p.Live {
		return axis{label: "time", scale: ago, low: p.at(p.From)}
	}
	return axis{label: "time (UTC)", scale: clock, low: p.at(p.From), high: p.at(p.To)}
}

func (p Period) at(t time.Time) float64 {
	if p.Live {
		return t.Sub(p.To).Seconds()
	}
	return float64(t.UnixMicro()) / 1e6
}

func (p *plot) addLegend(s Set) {
	if s.Name != "" {
		p.legend = append(p.legend, legendEntry{s.Name, "swatch " + colourClass(s.Colour)})
	}
}

// addTarget adds a reference line for the set's target, unless it is there already.
func (p *plot) addTarget(s Set, vertical bool) {
	if r := (referenceLine{"target " + format.Plain(s.Target), s.Target, vertical, true}); s.Target > 0 && !slices.Contains(p.references, r) {
		p.references = append(p.references, r)
	}
}

// addPercentiles adds a set's median and its P5 or P95.
func (p *plot) addPercentiles(s Set, xs []float64, all []*analysis.Percentiles, tail int) {
	median, edge := series{shape: line, colour: s.Colour}, series{shape: dashed, colour: s.Colour}
	for i, percentiles := range all {
		if percentiles != nil {
			median.points = append(median.points, point{xs[i], percentiles.P50})
			edge.points = append(edge.points, point{xs[i], *percentiles.At(tail)})
		}
	}
	median.marked = len(median.points) <= 12
	p.series, p.tail = append(p.series, edge, median), tail
	p.addLegend(s)
}

func (p *plot) overTime(s Set, period Period, measure analysis.Measure, tail int) {
	// A bucket needs several requests for its tail to differ from its median.
	buckets := period.Split(min(max(len(s.Samples)/20, 16), 48))
	all := buckets.Percentiles(s.Samples, measure)
	xs := make([]float64, len(all))
	for i := range xs {
		xs[i] = period.at(buckets.Middle(i))
	}
	p.addPercentiles(s, xs, all, tail)
}

// SpeedOverTime draws P50 and P5 of the requests that ended in each bucket of time.
func SpeedOverTime(sets []Set, period Period) template.HTML {
	p := plot{title: "Speed over time", subtitle: "per request", x: period.axis(), y: axis{label: speedLabel}, empty: noSpeed}
	for _, s := range sets {
		p.overTime(s, period, analysis.Speed, 5)
		p.addTarget(s, false)
	}
	return p.render()
}

// TTFTOverTime draws P50 and P95 of the time to the first token.
func TTFTOverTime(sets []Set, period Period) template.HTML {
	p := plot{
		title: "Time to first token", subtitle: "per request", x: period.axis(), y: axis{label: "seconds"},
		empty: noTTFT,
	}
	for _, s := range sets {
		p.overTime(s, period, analysis.TTFT, 95)
	}
	return p.render()
}

// A Load is the output of one engine or one model.
type Load struct {
	Set
	// Spans is output beside that of the samples.
	Spans []analysis.TokenSpan
	// Capacity is zero if it is unknown.
	Capacity float64
}

// AggregateOverTime draws the tokens a second of all requests together.
func AggregateOverTime(title, subtitle string, loads []Load, period Period) template.HTML {
	p := plot{title: title, subtitle: subtitle, x: period.axis(), y: axis{label: aggregateLabel}, empty: "Nothing was generated."}
	buckets := period.Split(60)
	for _, l := range loads {
		rates := buckets.Aggregates(l.Samples, l.Spans)
		if slices.Max(rates) == 0 {
			continue
		}
		s := series{shape: area, colour: l.Colour}
		for i, rate := range rates {
			s.points = append(s.points, point{period.at(buckets.Middle(i)), rate})
		}
		p.series = append(p.series, s)
		p.addLegend(l.Set)
		if l.Capacity > 0 {
			label := "capacity " + format.Plain(l.Capacity)
			if len(loads) > 1 {
				label = l.Name + ": " + label
			}
			p.references = append(p.references, referenceLine{label: label, at: l.Capacity})
		}
	}
	return p.render()
}

// Distribution draws a histogram of speed.
func Distribution(sets []Set) template.HTML {
	p := plot{
		title: "Distribution of speed", subtitle: "per request",
		x: axis{label: speedLabel}, y: axis{label: "requests", scale: whole}, empty: noSpeed,
	}
	highest := maxDrawnSpeed(sets)
	binWidth := roundStep(max(highest, 1) / 70)
	last := int(highest / binWidth)
	for _, s := range sets {
		counts := make([]float64, last+2)
		for _, sample := range s.Samples {
			if v := float64(analysis.Speed(sample)); v >= 0 {
				if counts[int(min(v/binWidth, float64(last)))]++; v >= float64(last+1)*binWidth {
					p.subtitle = "per request; the last bar holds all faster ones"
				}
			}
		}
		outline := series{shape: bars, colour: s.Colour}
		for i, n := range counts {
			if n > 0 || i > 0 && counts[i-1] > 0 { // an empty bar closes the one before
				outline.points = append(outline.points, point{float64(i) * binWidth, n})
			}
		}
		if outline.points != nil {
			p.series = append(p.series, outline)
			p.addLegend(s)
			p.addTarget(s, true)
		}
	}
	return p.render()
}

// maxDrawnSpeed is the highest speed to draw: the highest there is, unless a few
// outliers would flatten the rest.
func maxDrawnSpeed(sets []Set) (highest float64) {
	for _, s := range sets {
		if percentiles := analysis.PercentilesOf(s.Samples, analysis.Speed); percentiles != nil {
			for _, sample := range s.Samples {
				if v := float64(analysis.Speed(sample)); v > highest {
					highest = max(highest, min(v, 2*percentiles.P99))
				}
			}
		}
	}
	return highest
}

// maxDots bounds the size of a scatter.
const maxDots = 1500

// SpeedByInput draws a dot for each request, or for a sample of them.
func SpeedByInput(sets []Set) template.HTML {
	p := plot{
		title: "Speed against prompt size", subtitle: "a dot for each request",
		x: axis{label: "input tokens (log scale)", scale: logarithmic}, y: axis{label: speedLabel},
		empty: "No request has both a speed and an input count.",
	}
	all, drawn := 0, 0
	for _, s := range sets {
		var points []point
		for _, sample := range s.Samples {
			if pt := (point{float64(sample.Input), float64(analysis.Speed(sample))}); !math.IsNaN(pt.x + pt.y) {
				points = append(points, pt)
			}
		}
		// Not every nth, which would fall into step with traffic that repeats.
		rand.New(rand.NewPCG(1, 1)).Shuffle(len(points), reflect.Swapper(points))
		cloud := series{shape: dots, colour: s.Colour, points: points[:min(len(points), maxDots/len(sets))]}
		all, drawn = all+len(points), drawn+len(cloud.points)
		p.series = append(p.series, cloud)
		p.addLegend(s)
		p.addTarget(s, false)
	}
	if drawn < all {
		p.subtitle = fmt.Sprintf("%s of %s requests, at random", format.Count(drawn), format.Count(all))
	}
	return p.render()
}
