package analysis

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Options select and judge the requests. The zero value takes them all.
type Options struct {
	// TargetTPS and TargetTTFT override the targets in the records.
	TargetTPS  float64
	TargetTTFT time.Duration

	// A request is taken if it starts from Since and before Until, and not
	// within Warmup of the first that does.
	Since, Until time.Time
	Warmup       time.Duration
	// ColdStart is the load time from which a request is set apart. Zero means
	// [DefaultColdStart].
	ColdStart time.Duration
	// Steps, if any, are the steady parts of a load test on one instance. They
	// become the curve's levels, and all else is left out.
	Steps []Step

	// MemoryGBPerS and ModelGB together give the memory-bandwidth ceiling.
	MemoryGBPerS, ModelGB float64
}

// ErrNoRecords means that there is nothing to analyse.
var ErrNoRecords = errors.New("no usable record")

// Analyze returns a group for each upstream and model, the busiest first. It may
// be called again after more records have been added.
func (ds *Dataset) Analyze(o Options) ([]*Group, error) {
	all, names := ds.snapshot()
	if len(all) == 0 {
		return nil, fmt.Errorf("%w: the input is empty", ErrNoRecords)
	}
	a, err := newAnalyzer(o, all)
	if err != nil {
		return nil, err
	}
	var groups []*Group
	for _, d := range a.gather(all, names) {
		groups = append(groups, a.describe(d))
	}
	if len(groups) == 0 {
		span := Span(all)
		if span.From.IsZero() {
			return nil, fmt.Errorf("%w in the window: none has a time and a duration_s", ErrNoRecords)
		}
		return nil, fmt.Errorf("%w in the window: the records run from %s to %s",
			ErrNoRecords, span.From.Format(time.RFC3339), span.To.Format(time.RFC3339))
	}
	slices.SortFunc(groups, func(a, b *Group) int {
		return cmp.Or(b.Requests-a.Requests, cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.Model, b.Model))
	})
	return groups, nil
}

// An analyzer is the options in the form in which they are applied.
type analyzer struct {
	Options
	targets Targets
}

func newAnalyzer(o Options, all []*Sample) (*analyzer, error) {
	o.ColdStart = cmp.Or(o.ColdStart, DefaultColdStart)
	a := &analyzer{Options: o, targets: Targets{TPS: float32(o.TargetTPS), TTFT: float32(o.TargetTTFT.Seconds())}}
	if o.Warmup > 0 {
		a.Since = Span(Where(all, a.inWindow)).From.Add(o.Warmup)
	}
	for _, s := range o.Steps {
		if s.Concurrency < 1 || !s.To.After(s.From) {
			return nil, fmt.Errorf("the step at concurrency %d needs a concurrency and a length above zero", s.Concurrency)
		}
	}
	return a, nil
}

func (a *analyzer) inWindow(s *Sample) bool {
	if len(a.Steps) > 0 && !slices.ContainsFunc(a.Steps, func(step Step) bool { return step.Overlaps(s) }) {
		return false
	}
	if a.Since.IsZero() && a.Until.IsZero() {
		return true
	}
	start := s.Start()
	return !start.IsZero() && !start.Before(a.Since) && (a.Until.IsZero() || start.Before(a.Until))
}

func (a *analyzer) cold(s *Sample) bool { return s.Cold(a.ColdStart) }
func (a *analyzer) warm(s *Sample) bool { return !a.cold(s) }

// groupSamples is the requests of one group, before its figures are worked out.
type groupSamples struct {
	upstream, model string
	samples         []*Sample
	instances       map[uint32]bool
	curve           Curve
	concurrencies   []float32
	// shared is set if other models made tokens beside this one's requests.
	shared bool
}

// gather sorts the requests in the window into groups. Those outside it still
// count as load on their engine.
func (a *analyzer) gather(all []*Sample, names []series) []*groupSamples {
	groups, engines := map[series]*groupSamples{}, map[series]*[]*Sample{}
	groupOf, engineOf := make([]*groupSamples, len(names)), make([]*[]*Sample, len(names))
	for i, n := range names {
		group, engine := series{upstream: n.upstream, model: n.model}, series{instance: n.instance, upstream: n.upstream}
		if groups[group] == nil {
			groups[group] = &groupSamples{upstream: n.upstream, model: n.model, instances: map[uint32]bool{}}
		}
		if engines[engine] == nil {
			engines[engine] = new([]*Sample)
		}
		groupOf[i], engineOf[i] = groups[group], engines[engine]
	}
	for _, s := range all {
		*engineOf[s.Series] = append(*engineOf[s.Series], s)
		if d := groupOf[s.Series]; a.inWindow(s) {
			d.samples, d.instances[s.Series] = append(d.samples, s), true
		}
	}
	for _, samples := range engineOf { // in a fixed order, so that sums round alike
		AttributeEngineTime(*samples, func(s *Sample, share EngineTime) {
			if d := groupOf[s.Series]; a.inWindow(s) && a.warm(s) {
				d.curve.Add(s, share)
				d.concurrencies = append(d.concurrencies, float32(share.Concurrency))
				d.shared = d.shared || share.OtherTokens >= 1
			}
		})
		*samples = nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(groups)), func(d *groupSamples) bool { return len(d.samples) == 0 })
}

func (a *analyzer) describe(d *groupSamples) *Group {
	warm, span := Where(d.samples, a.warm), Span(d.samples)
	targets := a.targets.For(d.samples[len(d.samples)-1])
	g := &Group{
		Upstream: d.upstream, Model: d.model, Instances: len(d.instances), From: span.From, To: span.To,
		TargetTPS: Round(float64(targets.TPS)), TargetTTFTSeconds: Round(float64(targets.TTFT)),
		Counts: CountsOf(d.samples, a.targets), Speeds: SpeedsOf(warm),
		Concurrency: PercentilesOfValues(d.concurrencies),
		Basis: Basis{
			Samples: d.samples, Warm: warm, WarmSpeed: a.targets.JudgeSpeed(warm), Stepped: len(a.Steps) > 0,
			Untimed:        Count(d.samples, func(s *Sample) bool { return !s.Timed() }),
			TargetsChanged: slices.ContainsFunc(d.samples, func(s *Sample) bool { return a.targets.For(s) != targets }),
			SharedEngine:   d.shared, OnCurve: d.curve.Requests, Assumed: d.curve.Assumed,
		},
	}
	if g.Stepped {
		g.Throughput = StepThroughput(d.samples, a.Steps, a.targets)
		g.ByConcurrency = StepLevels(warm, a.Steps, a.targets)
	} else {
		g.Throughput = ThroughputOf(d.samples, a.targets)
		g.ByConcurrency = d.curve.Levels(a.targets)
	}
	g.Limits = LimitsOf(g.ByConcurrency)
	if cold := Where(d.samples, a.cold); len(cold) > 0 {
		load := PercentilesOf(cold, func(s *Sample) float32 { return s.Load })
		g.ColdStarts = &ColdStarts{len(cold), load, PercentilesOf(cold, TTFT)}
	}
	if a.MemoryGBPerS > 0 && a.ModelGB > 0 {
		g.CeilingTPS = Ratio(a.MemoryGBPerS, a.ModelGB)
		if g.OutputTPS != nil {
			g.CeilingShare = Ratio(g.OutputTPS.P50, a.MemoryGBPerS/a.ModelGB)
		}
	}
	return g
}
