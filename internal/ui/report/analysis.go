package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
)

// An analyzer is the options in the form in which they are applied.
type analyzer struct {
	Options
	targets analysis.Targets
}

func newAnalyzer(o Options, all []*analysis.Sample) (*analyzer, error) {
	o.ColdStart = cmp.Or(o.ColdStart, DefaultColdStart)
	a := &analyzer{Options: o, targets: analysis.Targets{TPS: float32(o.TargetTPS), TTFT: float32(o.TargetTTFT.Seconds())}}
	if o.Warmup > 0 {
		a.Since = analysis.Span(analysis.Where(all, a.inWindow)).From.Add(o.Warmup)
	}
	for _, s := range o.Steps {
		if s.Concurrency < 1 || !s.To.After(s.From) {
			return nil, fmt.Errorf("the step at concurrency %d needs a concurrency and a length above zero", s.Concurrency)
		}
	}
	return a, nil
}

func (a *analyzer) inWindow(s *analysis.Sample) bool {
	if len(a.Steps) > 0 && !slices.ContainsFunc(a.Steps, func(step analysis.Step) bool { return step.Overlaps(s) }) {
		return false
	}
	if a.Since.IsZero() && a.Until.IsZero() {
		return true
	}
	start := s.Start()
	return !start.IsZero() && !start.Before(a.Since) && (a.Until.IsZero() || start.Before(a.Until))
}

func (a *analyzer) cold(s *analysis.Sample) bool { return s.Load >= float32(a.ColdStart.Seconds()) }
func (a *analyzer) warm(s *analysis.Sample) bool { return !a.cold(s) }

// A draft is a group's requests, before they are described.
type draft struct {
	upstream, model string
	samples         []*analysis.Sample
	instances       map[uint32]bool
	curve           analysis.Curve
	concurrencies   []float32
	// shared is set if other models made tokens beside this one's requests.
	shared bool
}

// gather sorts the requests in the window into groups. Those outside it still
// count as load on their engine.
func (a *analyzer) gather(all []*analysis.Sample, names []series) []*draft {
	drafts, engines := map[series]*draft{}, map[series]*[]*analysis.Sample{}
	draftOf, engineOf := make([]*draft, len(names)), make([]*[]*analysis.Sample, len(names))
	for i, n := range names {
		group, engine := series{upstream: n.upstream, model: n.model}, series{instance: n.instance, upstream: n.upstream}
		if drafts[group] == nil {
			drafts[group] = &draft{upstream: n.upstream, model: n.model, instances: map[uint32]bool{}}
		}
		if engines[engine] == nil {
			engines[engine] = new([]*analysis.Sample)
		}
		draftOf[i], engineOf[i] = drafts[group], engines[engine]
	}
	makeRoom(all, draftOf, engineOf)
	for _, s := range all {
		*engineOf[s.Series] = append(*engineOf[s.Series], s)
		if d := draftOf[s.Series]; a.inWindow(s) {
			d.samples, d.instances[s.Series] = append(d.samples, s), true
		}
	}
	for _, samples := range engineOf { // in a fixed order, so that sums round alike
		analysis.AttributeEngineTime(*samples, func(s *analysis.Sample, share analysis.EngineTime) {
			if d := draftOf[s.Series]; a.inWindow(s) && a.warm(s) {
				d.curve.Add(s, share)
				d.concurrencies = append(d.concurrencies, float32(share.Concurrency))
				d.shared = d.shared || share.OtherTokens >= 1
			}
		})
		*samples = nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(drafts)), func(d *draft) bool { return len(d.samples) == 0 })
}

// makeRoom saves growing the lists, which for a large input costs more than
// filling them. Both are by series.
func makeRoom(all []*analysis.Sample, draftOf []*draft, engineOf []*[]*analysis.Sample) {
	counts := make([]int, len(draftOf))
	for _, s := range all {
		counts[s.Series]++
	}
	inDraft, inEngine := map[*draft]int{}, map[*[]*analysis.Sample]int{}
	for i, n := range counts {
		inDraft[draftOf[i]] += n
		inEngine[engineOf[i]] += n
	}
	for d, n := range inDraft {
		d.samples, d.concurrencies = make([]*analysis.Sample, 0, n), make([]float32, 0, n)
	}
	for samples, n := range inEngine {
		*samples = make([]*analysis.Sample, 0, n)
	}
}

func (a *analyzer) describe(d *draft) *Group {
	warm, span := analysis.Where(d.samples, a.warm), analysis.Span(d.samples)
	targets := a.targets.For(d.samples[len(d.samples)-1])
	g := &Group{
		Upstream: d.upstream, Model: d.model, Instances: len(d.instances), From: span.From, To: span.To,
		TargetTPS: analysis.Round(float64(targets.TPS)), TargetTTFTSeconds: analysis.Round(float64(targets.TTFT)),
		Counts: analysis.CountsOf(d.samples, a.targets), Speeds: analysis.SpeedsOf(warm),
		Concurrency: analysis.PercentilesOfValues(d.concurrencies), stepped: len(a.Steps) > 0,
	}
	if g.stepped {
		g.Throughput = analysis.StepThroughput(d.samples, a.Steps, a.targets)
		g.ByConcurrency = analysis.StepLevels(warm, a.Steps, a.targets)
	} else {
		g.Throughput = analysis.ThroughputOf(d.samples, a.targets)
		g.ByConcurrency = d.curve.Levels(a.targets)
	}
	g.Limits = analysis.LimitsOf(g.ByConcurrency)
	if cold := analysis.Where(d.samples, a.cold); len(cold) > 0 {
		load := analysis.PercentilesOf(cold, func(s *analysis.Sample) float32 { return s.Load })
		g.ColdStarts = &ColdStarts{len(cold), load, analysis.PercentilesOf(cold, analysis.TTFT)}
	}
	if a.MemoryGBPerS > 0 && a.ModelGB > 0 {
		g.CeilingTPS = analysis.Ratio(a.MemoryGBPerS, a.ModelGB)
		if g.OutputTPS != nil {
			g.CeilingShare = analysis.Ratio(g.OutputTPS.P50, a.MemoryGBPerS/a.ModelGB)
		}
	}
	g.Caveats = a.caveats(g, d)
	g.charts = g.draw(d.samples, warm)
	return g
}

func (a *analyzer) caveats(g *Group, d *draft) []string {
	caveats := []string{}
	add := func(applies bool, format string, args ...any) {
		if applies {
			caveats = append(caveats, fmt.Sprintf(format, args...))
		}
	}
	requests := func(n int) string { return chart.Counted(n, "request") }
	last := a.targets.For(d.samples[len(d.samples)-1])
	untimed := analysis.Count(d.samples, func(s *analysis.Sample) bool { return !s.Timed() })

	if g.OutputTPS != nil {
		add(g.OutputTPS.Count < 20, "The speed is that of only %s, so P5 and P95 are simply the slowest and the fastest.",
			requests(g.OutputTPS.Count))
	}
	add(g.Estimated > 0, "The server gave no output count for %s, so tokens and speed are estimates there.", requests(g.Estimated))
	add(g.EngineTimed > 0, "The speed of %s is by the engine's own clock, since none could be observed.", requests(g.EngineTimed))
	add(untimed > 0, "Throughput leaves out %s with no time or no duration_s.", requests(untimed))
	add(slices.ContainsFunc(d.samples, func(s *analysis.Sample) bool { return a.targets.For(s) != last }),
		"The targets changed along the way. Each request is judged by its own, and the last are shown.")
	add(g.Instances > 1, "Throughput adds up %d instances. Concurrency, the curve and capacity are those of one.", g.Instances)
	add(d.shared && !g.stepped, "Other models ran on this upstream at the same time. "+
		"The curve's concurrency and aggregate TPS, and so the capacity, include them.")
	add(d.curve.Assumed*10 > d.curve.Requests && !g.stepped, "The records do not add up to the concurrency of %s, "+
		"as in a filtered file. The curve takes the missing requests to be like these.", requests(d.curve.Assumed))
	add(g.CeilingShare != nil && *g.CeilingShare > 1, "The speed is over the ceiling, so not every token read the whole model: "+
		"check the two sizes, or look for a mixture of experts or speculative decoding.")
	return caveats
}

// draw returns no charts for a model that generated nothing.
func (g *Group) draw(all, warm []*analysis.Sample) []chart.HTML {
	if g.OutputTPS == nil && (g.AggregateTPS == nil || *g.AggregateTPS == 0) {
		return nil
	}
	set := chart.Set{Samples: warm, Target: g.TargetTPS}
	sets, curve := []chart.Set{set}, chart.Curve{Set: set, Levels: g.ByConcurrency}
	charts := []chart.HTML{
		chart.AggregateByConcurrency(curve, g.Limits), chart.SpeedByConcurrency([]chart.Curve{curve}), chart.TTFTByConcurrency(curve),
		chart.ThroughputLatency(curve, g.Limits), chart.Distribution(sets), chart.SpeedByInput(sets),
	}
	if !g.To.After(g.From) {
		return charts
	}
	period, load := chart.Period{Window: analysis.Window{From: g.From, To: g.To}}, chart.Load{Set: chart.Set{Samples: all}}
	return append(charts, chart.AggregateOverTime("Throughput over time", "aggregate, this model", []chart.Load{load}, period),
		chart.SpeedOverTime(sets, period), chart.TTFTOverTime(sets, period))
}
