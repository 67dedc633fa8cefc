package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/chart"
	"github.com/tpsproxy/tpsproxy/internal/stats"
)

// An analysis is the options in the form in which they are applied.
type analysis struct {
	Options
	targets stats.Targets
}

func newAnalysis(o Options, all []*stats.Sample) (*analysis, error) {
	o.ColdStart = cmp.Or(o.ColdStart, DefaultColdStart)
	a := &analysis{Options: o, targets: stats.Targets{TPS: float32(o.TargetTPS), TTFT: float32(o.TargetTTFT.Seconds())}}
	if o.Warmup > 0 {
		a.Since = stats.Span(stats.Where(all, a.inWindow)).From.Add(o.Warmup)
	}
	for _, s := range o.Steps {
		if s.Concurrency < 1 || !s.To.After(s.From) {
			return nil, fmt.Errorf("the step at concurrency %d needs a concurrency and a length above zero", s.Concurrency)
		}
	}
	return a, nil
}

func (a *analysis) inWindow(s *stats.Sample) bool {
	if len(a.Steps) > 0 && !slices.ContainsFunc(a.Steps, func(step stats.Step) bool { return step.Holds(s) }) {
		return false
	}
	if a.Since.IsZero() && a.Until.IsZero() {
		return true
	}
	start := s.Start()
	return !start.IsZero() && !start.Before(a.Since) && (a.Until.IsZero() || start.Before(a.Until))
}

func (a *analysis) cold(s *stats.Sample) bool { return s.Load >= float32(a.ColdStart.Seconds()) }
func (a *analysis) warm(s *stats.Sample) bool { return !a.cold(s) }

// A draft is a group's requests, before they are described.
type draft struct {
	upstream, model string
	samples         []*stats.Sample
	instances       map[uint32]bool
	curve           stats.Curve
	concurrencies   []float32
	// shared is set if other models made tokens beside this one's requests.
	shared bool
}

// gather sorts the requests in the window into groups. Those outside it still
// count as load on their engine.
func (a *analysis) gather(all []*stats.Sample, names []series) []*draft {
	drafts, engines := map[series]*draft{}, map[series]*[]*stats.Sample{}
	draftOf, engineOf := make([]*draft, len(names)), make([]*[]*stats.Sample, len(names))
	for i, n := range names {
		group, engine := series{upstream: n.upstream, model: n.model}, series{instance: n.instance, upstream: n.upstream}
		if drafts[group] == nil {
			drafts[group] = &draft{upstream: n.upstream, model: n.model, instances: map[uint32]bool{}}
		}
		if engines[engine] == nil {
			engines[engine] = new([]*stats.Sample)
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
		stats.Divide(*samples, func(s *stats.Sample, share stats.Share) {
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
func makeRoom(all []*stats.Sample, draftOf []*draft, engineOf []*[]*stats.Sample) {
	counts := make([]int, len(draftOf))
	for _, s := range all {
		counts[s.Series]++
	}
	inDraft, inEngine := map[*draft]int{}, map[*[]*stats.Sample]int{}
	for i, n := range counts {
		inDraft[draftOf[i]] += n
		inEngine[engineOf[i]] += n
	}
	for d, n := range inDraft {
		d.samples, d.concurrencies = make([]*stats.Sample, 0, n), make([]float32, 0, n)
	}
	for samples, n := range inEngine {
		*samples = make([]*stats.Sample, 0, n)
	}
}

func (a *analysis) describe(d *draft) *Group {
	warm, span := stats.Where(d.samples, a.warm), stats.Span(d.samples)
	targets := a.targets.For(d.samples[len(d.samples)-1])
	g := &Group{
		Upstream: d.upstream, Model: d.model, Instances: len(d.instances), From: span.From, To: span.To,
		TargetTPS: stats.Round(float64(targets.TPS)), TargetTTFTSeconds: stats.Round(float64(targets.TTFT)),
		Tally: stats.TallyOf(d.samples, a.targets), Speeds: stats.SpeedsOf(warm),
		Concurrency: stats.SpreadOfValues(d.concurrencies), stepped: len(a.Steps) > 0,
	}
	if g.stepped {
		g.Throughput = stats.StepThroughput(d.samples, a.Steps, a.targets)
		g.ByConcurrency = stats.StepLevels(warm, a.Steps, a.targets)
	} else {
		g.Throughput = stats.ThroughputOf(d.samples, a.targets)
		g.ByConcurrency = d.curve.Levels(a.targets)
	}
	g.Limits = stats.LimitsOf(g.ByConcurrency)
	if cold := stats.Where(d.samples, a.cold); len(cold) > 0 {
		load := stats.SpreadOf(cold, func(s *stats.Sample) float32 { return s.Load })
		g.ColdStarts = &ColdStarts{len(cold), load, stats.SpreadOf(cold, stats.TTFT)}
	}
	if a.MemoryGBPerS > 0 && a.ModelGB > 0 {
		g.CeilingTPS = stats.Ratio(a.MemoryGBPerS, a.ModelGB)
		if g.OutputTPS != nil {
			g.CeilingShare = stats.Ratio(g.OutputTPS.P50, a.MemoryGBPerS/a.ModelGB)
		}
	}
	g.Caveats = a.caveats(g, d)
	g.charts = g.draw(d.samples, warm)
	return g
}

func (a *analysis) caveats(g *Group, d *draft) []string {
	caveats := []string{}
	add := func(applies bool, format string, args ...any) {
		if applies {
			caveats = append(caveats, fmt.Sprintf(format, args...))
		}
	}
	requests := func(n int) string { return chart.Counted(n, "request") }
	last := a.targets.For(d.samples[len(d.samples)-1])
	untimed := stats.Count(d.samples, func(s *stats.Sample) bool { return !s.Timed() })

	if g.OutputTPS != nil {
		add(g.OutputTPS.Count < 20, "The speed is that of only %s, so P5 and P95 are simply the slowest and the fastest.",
			requests(g.OutputTPS.Count))
	}
	add(g.Estimated > 0, "The server gave no output count for %s, so tokens and speed are estimates there.", requests(g.Estimated))
	add(g.EngineTimed > 0, "The speed of %s is by the engine's own clock, since none could be observed.", requests(g.EngineTimed))
	add(untimed > 0, "Throughput leaves out %s with no time or no duration_s.", requests(untimed))
	add(slices.ContainsFunc(d.samples, func(s *stats.Sample) bool { return a.targets.For(s) != last }),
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
func (g *Group) draw(all, warm []*stats.Sample) []chart.HTML {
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
	period, load := chart.Period{Window: stats.Window{From: g.From, To: g.To}}, chart.Load{Set: chart.Set{Samples: all}}
	return append(charts, chart.AggregateOverTime("Throughput over time", "aggregate, this model", []chart.Load{load}, period),
		chart.SpeedOverTime(sets, period), chart.TTFTOverTime(sets, period))
}
