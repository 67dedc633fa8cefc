package live

import (
	"cmp"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
	"github.com/tpsproxy/tpsproxy/meter"
)

// nowWindow is the time behind "now". It is that of a stream's current speed.
const nowWindow = 5 * time.Second

// traffic is the requests of a period, at one moment.
type traffic struct {
	// window is the period, or as much of it as the rings still hold.
	window analysis.Window
	// overflowed is set if that is less than the period.
	overflowed bool
	// seen is set if there has ever been a request.
	seen      bool
	upstreams []*upstreamTraffic
	// models is in order of name, so that nothing moves between updates.
	models []*modelTraffic
}

type upstreamTraffic struct {
	*upstream
	name     string
	finished []*analysis.Sample
	running  []analysis.TokenSpan
}

type modelTraffic struct {
	upstream *upstreamTraffic
	name     string
	colour   int
	targets  meter.Targets
	finished []*analysis.Sample
	warm     []*analysis.Sample // finished, without the cold starts
	inFlight []meter.Snapshot
	running  []analysis.TokenSpan
	curve    analysis.Curve
}

func (p *page) traffic(length time.Duration) *traffic {
	now := p.now()
	t := &traffic{window: analysis.Window{From: now.Add(-length), To: now}}
	entries := make([][]entry, len(p.upstreams))
	for i, u := range p.upstreams {
		var lostUntil time.Time
		if entries[i], lostUntil = u.ring.read(); lostUntil.After(t.window.From) {
			t.window.From, t.overflowed = lostUntil, true
		}
	}
	// The rings come first: a request that ends in between is missed once, not counted twice.
	for i, u := range p.upstreams {
		t.add(u, entries[i], u.Meter.InFlight(now))
	}
	slices.SortFunc(t.models, func(a, b *modelTraffic) int {
		return cmp.Or(cmp.Compare(a.upstream.name, b.upstream.name), cmp.Compare(a.name, b.name))
	})
	for i, m := range t.models {
		m.colour = i % chart.Colours
	}
	return t
}

func (t *traffic) add(u *upstream, entries []entry, inFlight []meter.Snapshot) {
	t.seen = t.seen || len(entries)+len(inFlight) > 0
	e, models := &upstreamTraffic{upstream: u, name: u.Meter.Upstream()}, map[string]*modelTraffic{}
	t.upstreams = append(t.upstreams, e)
	named := func(name string) *modelTraffic {
		if models[name] == nil {
			models[name] = &modelTraffic{upstream: e, name: name, targets: u.Meter.Targets(name)}
			t.models = append(t.models, models[name])
		}
		return models[name]
	}
	for i := range entries {
		if s := &entries[i].Sample; s.End().After(t.window.From) {
			m := named(entries[i].model)
			m.finished, e.finished = append(m.finished, s), append(e.finished, s)
			if s.Cold(analysis.DefaultColdStart) {
				continue
			}
			m.warm = append(m.warm, s)
			if s.Concurrency > 0 {
				m.curve.Add(s, analysis.EngineTime{Concurrency: float64(s.Concurrency)})
			}
		}
	}
	for _, s := range inFlight {
		m, spans := named(s.Model), tokenSpansOf(s, t.window.To)
		m.inFlight, m.running, e.running = append(m.inFlight, s), append(m.running, spans...), append(e.running, spans...)
	}
}

// tokenSpansOf places a running request's tokens in time: the latest by its current
// speed, so that a stall shows, and the others evenly before them.
func tokenSpansOf(s meter.Snapshot, now time.Time) []analysis.TokenSpan {
	tokens, lately := float64(s.OutputTokens), now.Add(-nowWindow)
	switch {
	case s.FirstOutput.IsZero():
		return nil
	case s.RecentTPS == nil || !s.FirstOutput.Before(lately):
		return []analysis.TokenSpan{analysis.NewTokenSpan(s.FirstOutput, now, tokens)}
	}
	recent := *s.RecentTPS * nowWindow.Seconds()
	return []analysis.TokenSpan{analysis.NewTokenSpan(s.FirstOutput, lately, max(tokens-recent, 0)), analysis.NewTokenSpan(lately, now, recent)}
}

// aggregateNow returns a model's tokens a second, or nil if that is unknown, and
// whether any of those tokens are an estimate.
func (t *traffic) aggregateNow(m *modelTraffic) (rate *float64, estimated bool) {
	w := analysis.Window{From: t.window.To.Add(-nowWindow), To: t.window.To}
	if t.window.From.After(w.From) {
		w.From = t.window.From
	}
	tokens := 0.0
	for _, s := range m.finished {
		span := s.TokenSpan()
		// An unstreamed reply counts at its end. Spread over its duration, most of its
		// tokens would be outside the window by the time they are known.
		if !s.Is(analysis.Streamed) && analysis.Known(s.Output) {
			span = analysis.NewTokenSpan(s.End(), s.End(), float64(s.Output))
		}
		n := w.Tokens(span)
		tokens, estimated = tokens+n, estimated || n > 0 && s.Is(analysis.Estimated)
	}
	for _, span := range m.running {
		tokens += w.Tokens(span)
	}
	estimated = estimated || slices.ContainsFunc(m.inFlight, func(s meter.Snapshot) bool { return s.Estimated })
	return analysis.Ratio(tokens, w.Seconds()), estimated
}

// chartWindow is the window without the quiet time before its first request.
func (t *traffic) chartWindow() analysis.Window {
	from := t.window.To.Add(-20 * time.Second)
	for _, m := range t.models {
		if start := analysis.Span(m.finished).From; len(m.finished) > 0 && start.Before(from) {
			from = start
		}
		for _, s := range m.inFlight {
			if s.Start.Before(from) {
				from = s.Start
			}
		}
	}
	if from.Before(t.window.From) {
		return t.window
	}
	return analysis.Window{From: from, To: t.window.To}
}
