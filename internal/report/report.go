package report

import (
	"cmp"
	"errors"
	"fmt"
	"html/template"
	"maps"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/chart"
	"github.com/tpsproxy/tpsproxy/internal/stats"
)

// Options shape a report. The zero value reports on everything.
type Options struct {
	// Note is free text, for the hardware and the quantization.
	Note string
	// TargetTPS and TargetTTFT override the targets in the records.
	TargetTPS  float64
	TargetTTFT time.Duration

	// A request is reported if it starts from Since and before Until, and not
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

// DefaultColdStart is over what Ollama reports for a model that is loaded.
const DefaultColdStart = 200 * time.Millisecond

// A Step is a time in which a load test held a concurrency steady.
type Step struct {
	Concurrency int
	From, To    time.Time
}

// A Report describes a set of records. In it, nil means unknown.
type Report struct {
	Note string `json:"note,omitempty"`
	// Records is how many there were, and LeftOut how many lay outside the window.
	Records int     `json:"records"`
	LeftOut int     `json:"left_out"`
	Skipped Skipped `json:"skipped"`
	// Groups has the busiest first.
	Groups     []*Group    `json:"groups"`
	Comparison *Comparison `json:"comparison,omitempty"`
}

// A Group is the requests to one model of one upstream.
type Group struct {
	Upstream  string    `json:"upstream"`
	Model     string    `json:"model"`
	Instances int       `json:"instances"`
	From      time.Time `json:"from,omitzero"`
	To        time.Time `json:"to,omitzero"`
	// The targets are those of the last request.
	TargetTPS   float64 `json:"target_tps"`
	TargetTTFTS float64 `json:"target_ttft_s"`

	// Tally and Throughput include cold starts. Speeds and the curve do not.
	stats.Tally
	stats.Throughput
	stats.Speeds
	ColdStarts  *ColdStarts   `json:"cold_starts"`
	Concurrency *stats.Spread `json:"concurrency"`

	ByConcurrency []stats.Level `json:"by_concurrency"`
	stats.Limits

	// CeilingTPS is the most that memory bandwidth allows one stream, and
	// CeilingShare how much of it the median request reached.
	CeilingTPS   *float64 `json:"ceiling_tps"`
	CeilingShare *float64 `json:"ceiling_share"`

	// Caveats say where the figures should not be taken at face value.
	Caveats []string `json:"caveats"`

	stepped bool
	charts  []template.HTML
}

// ColdStarts is the requests that waited for their model to load.
type ColdStarts struct {
	Requests int           `json:"requests"`
	Load     *stats.Spread `json:"load_s"`
	TTFT     *stats.Spread `json:"ttft_s"`
}

// ErrNoRecords means that there is nothing to report on.
var ErrNoRecords = errors.New("no usable record")

// Report describes the records so far. It may be called again after more.
func (rs *Records) Report(o Options) (*Report, error) {
	all, names, skipped := rs.snapshot()
	if len(all) == 0 {
		if skipped.Lines() > 0 {
			return nil, fmt.Errorf("%w: %s", ErrNoRecords, skipped)
		}
		return nil, fmt.Errorf("%w: the input is empty", ErrNoRecords)
	}
	a, err := newAnalysis(o, all)
	if err != nil {
		return nil, err
	}
	r := &Report{Note: o.Note, Records: len(all), LeftOut: len(all), Skipped: skipped}
	for _, d := range a.gather(all, names) {
		r.Groups = append(r.Groups, a.describe(d))
		r.LeftOut -= len(d.samples)
	}
	if len(r.Groups) == 0 {
		span := stats.Span(all)
		if span.From.IsZero() {
			return nil, fmt.Errorf("%w in the window: none has a time and a duration_s", ErrNoRecords)
		}
		return nil, fmt.Errorf("%w in the window: the records run from %s to %s",
			ErrNoRecords, span.From.Format(time.RFC3339), span.To.Format(time.RFC3339))
	}
	slices.SortFunc(r.Groups, func(a, b *Group) int {
		return cmp.Or(b.Requests-a.Requests, cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.Model, b.Model))
	})
	return r, nil
}

// An analysis is the options in the form in which they are applied.
type analysis struct {
	Options
	targets stats.Targets
	steps   []stats.Step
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
		a.steps = append(a.steps, stats.Step{Concurrency: s.Concurrency, Window: stats.Window{From: s.From, To: s.To}})
	}
	return a, nil
}

func (a *analysis) inWindow(s *stats.Sample) bool {
	if a.steps != nil && !slices.ContainsFunc(a.steps, func(step stats.Step) bool { return step.Holds(s) }) {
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

func (a *analysis) describe(d *draft) *Group {
	warm, span := stats.Where(d.samples, a.warm), stats.Span(d.samples)
	targets := a.targets.For(d.samples[len(d.samples)-1])
	g := &Group{
		Upstream: d.upstream, Model: d.model, Instances: len(d.instances), From: span.From, To: span.To,
		TargetTPS: stats.Round(float64(targets.TPS)), TargetTTFTS: stats.Round(float64(targets.TTFT)),
		Tally: stats.TallyOf(d.samples, a.targets), Speeds: stats.SpeedsOf(warm),
		Concurrency: stats.SpreadOfValues(d.concurrencies), stepped: a.steps != nil,
	}
	if g.stepped {
		g.Throughput = stats.StepThroughput(d.samples, a.steps, a.targets)
		g.ByConcurrency = stats.StepLevels(warm, a.steps, a.targets)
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
func (g *Group) draw(all, warm []*stats.Sample) []template.HTML {
	if g.OutputTPS == nil && (g.AggregateTPS == nil || *g.AggregateTPS == 0) {
		return nil
	}
	set := chart.Set{Samples: warm, Target: g.TargetTPS}
	sets, curve := []chart.Set{set}, chart.Curve{Set: set, Levels: g.ByConcurrency}
	charts := []template.HTML{
		chart.ThroughputLatency(curve, g.Limits), chart.AggregateByConcurrency(curve, g.Limits),
		chart.SpeedByConcurrency([]chart.Curve{curve}), chart.Distribution(sets), chart.SpeedByInput(sets),
	}
	if !g.To.After(g.From) {
		return charts
	}
	period, load := chart.Period{Window: stats.Window{From: g.From, To: g.To}}, chart.Load{Set: chart.Set{Samples: all}}
	return append(charts, chart.SpeedOverTime(sets, period), chart.TTFTOverTime(sets, period),
		chart.AggregateOverTime("Throughput over time", "aggregate, this model", []chart.Load{load}, period))
}
