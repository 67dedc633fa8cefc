package live

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/meter"
)

// nowWindow is the time behind "now". It is that of a stream's current speed.
const nowWindow = 5 * time.Second

// traffic is the requests of a period, at one moment.
type traffic struct {
	now       time.Time
	period    analysis.Window
	upstreams []*upstreamTraffic
	// models is in order of name, so that nothing moves between updates.
	models []*modelTraffic
}

type upstreamTraffic struct {
	*upstream
	now time.Time
	// entries is all that the ring holds, whatever the period. It has every request that
	// ended after lostUntil.
	entries   []*entry
	lostUntil time.Time
	inFlight  []*meter.Snapshot
	// keyPrefix starts the keys of its requests.
	keyPrefix string
	// shared is set if the page has other upstreams.
	shared bool
	health level
}

type modelTraffic struct {
	upstream *upstreamTraffic
	name     string
	colour   int
	targets  meter.Targets
	entries  []*entry
	finished []*analysis.Sample // of the entries
	warm     []*analysis.Sample // finished, without the cold starts
	inFlight []*meter.Snapshot
	curve    analysis.Curve
	trouble  level
}

func (p *page) traffic(length time.Duration) *traffic {
	now := p.now()
	t := &traffic{now: now, period: analysis.Window{From: now.Add(-length), To: now}}
	for _, u := range p.upstreams {
		e := &upstreamTraffic{upstream: u, now: now, keyPrefix: fmt.Sprintf("%s-%d-", p.run, u.index), shared: len(p.upstreams) > 1}
		// The ring comes first: a request that ends in between is missed once, not counted twice.
		e.entries, e.lostUntil = u.ring.read()
		snapshots := u.Meter.InFlight(now)
		for i := range snapshots {
			e.inFlight = append(e.inFlight, &snapshots[i])
		}
		slices.SortFunc(e.inFlight, func(a, b *meter.Snapshot) int { return cmp.Compare(a.Serial, b.Serial) })
		t.upstreams, t.models = append(t.upstreams, e), append(t.models, e.models(t.period.From)...)
	}
	slices.SortFunc(t.models, func(a, b *modelTraffic) int {
		return cmp.Or(cmp.Compare(a.upstream.name, b.upstream.name), cmp.Compare(a.name, b.name))
	})
	return t
}

// models sorts by model the requests in flight, and those that ended after a time.
func (u *upstreamTraffic) models(from time.Time) (models []*modelTraffic) {
	byName := map[string]*modelTraffic{}
	named := func(name string) *modelTraffic {
		if byName[name] == nil {
			byName[name] = &modelTraffic{upstream: u, name: name, targets: u.Meter.Targets(name)}
			models = append(models, byName[name])
		}
		return byName[name]
	}
	for _, e := range u.endedAfter(later(from, u.lostUntil)) {
		m, s := named(e.model), &e.Sample
		m.entries, m.finished = append(m.entries, e), append(m.finished, s)
		if s.Cold(analysis.DefaultColdStart) {
			continue
		}
		m.warm = append(m.warm, s)
		if s.Concurrency > 0 {
			m.curve.Add(s, analysis.EngineTime{Concurrency: float64(s.Concurrency)})
		}
	}
	for _, s := range u.inFlight {
		m := named(s.Model)
		m.inFlight = append(m.inFlight, s)
	}
	for _, m := range models {
		m.trouble = m.judge()
	}
	return models
}

func (u *upstreamTraffic) endedAfter(t time.Time) []*entry {
	return where(u.entries, func(e *entry) bool { return e.End().After(t) })
}

// key names a request in a URL.
func (u *upstreamTraffic) key(serial uint64) string { return fmt.Sprint(u.keyPrefix, serial) }

// overdue reports whether a stream has waited longer than its target for a first token.
func (u *upstreamTraffic) overdue(s *meter.Snapshot) bool {
	return s.State == meter.StateWaiting && u.now.Sub(s.Start) > u.Meter.Targets(s.Model).TTFT
}

// stalled reports whether a stream is stalled, or has been silent for longer than its
// gap target. A stream that its client holds up has no RecentTPS, and is neither.
func (u *upstreamTraffic) stalled(s *meter.Snapshot) bool {
	gap := u.Meter.Targets(s.Model).Gap
	return s.State == meter.StateStalled || gap > 0 && s.RecentTPS != nil && u.now.Sub(s.LastOutput) > gap
}

func belowTarget(s *meter.Snapshot) bool { return s.State == meter.StateSlow }

// judge says how a model did over the period.
func (m *modelTraffic) judge() level {
	gaps := analysis.Objective{Judged: len(m.entries), Missed: count(m.entries, (*entry).missedGap)}
	failures := analysis.Objective{Judged: len(m.entries), Missed: count(m.entries, (*entry).failed)}
	switch {
	case failures.Breached(), slices.ContainsFunc(m.inFlight, func(s *meter.Snapshot) bool { return s.State == meter.StateStalled }):
		return outage
	case ownTargets.JudgeSpeed(m.warm).Breached(), ownTargets.JudgeTTFT(m.finished).Breached(), gaps.Breached(),
		slices.ContainsFunc(m.inFlight, m.upstream.overdue):
		return degraded
	}
	return healthy
}

// chartable reports whether the model has anything for the charts of speed and TTFT.
func (m *modelTraffic) chartable() bool {
	return slices.ContainsFunc(m.warm, func(s *analysis.Sample) bool { return analysis.Known(s.OutputTPS) || analysis.Known(s.TTFT) })
}

// byImportance sorts models in trouble first, then those that have figures, then the busiest.
func byImportance(models []*modelTraffic) []*modelTraffic {
	return slices.SortedStableFunc(slices.Values(models), func(a, b *modelTraffic) int {
		return cmp.Or(cmp.Compare(b.trouble, a.trouble), trueFirst(a.chartable(), b.chartable()),
			cmp.Compare(len(b.finished)+len(b.inFlight), len(a.finished)+len(a.inFlight)))
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// label names a model, with its upstream if the page has several.
func (u *upstreamTraffic) label(model string) string {
	if u.shared {
		return model + " on " + u.name
	}
	return model
}
