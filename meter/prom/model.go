package prom

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// maxRequestKinds keeps requests_total within a model's budget of series. Kinds
// beyond it keep only their outcome.
const maxRequestKinds = 38

// A model holds the series of one upstream and model.
type model struct {
	upstream, name string
	recent         window
	// The histograms are made at their first use, since a model that is never asked
	// to generate would waste hundreds of series.
	hasHistograms atomic.Bool
	histograms    func() *histograms

	mu                 sync.Mutex // guards the rest, and the tenants' counters
	tenants            map[tenantKey]*tenantCounters
	noRate             map[meter.NoRate]int64
	estimated, retries int64
}

// A tenantCounters holds one tenant's counters for a model. It is a [meter.Flow].
type tenantCounters struct {
	model *model
	// outputTokens falls when a live estimate proves too high. A counter must not,
	// so scrapes get exportedOutput, the highest value that any of them has seen.
	outputTokens   atomic.Int64
	exportedOutput int64

	counters
	requests map[requestKind]int64
}

type counters struct {
	input, cached, reasoning, goodput int64
	speed, ttft                       verdicts
}

type verdicts struct{ met, missed int64 }

type requestKind struct {
	endpoint string
	outcome  meter.Outcome
	status   int // or noStatus, or otherStatus
}

const (
	noStatus    = 0
	otherStatus = -1
)

func newModel(upstream, name string) *model {
	m := &model{upstream: upstream, name: name, tenants: map[tenantKey]*tenantCounters{}, noRate: map[meter.NoRate]int64{}}
	m.histograms = sync.OnceValue(func() *histograms {
		defer m.hasHistograms.Store(true)
		return newHistograms(upstream, name)
	})
	return m
}

func (m *model) countersOf(key tenantKey) *tenantCounters {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.tenants[key]
	if a == nil {
		a = &tenantCounters{model: m, requests: map[requestKind]int64{}}
		m.tenants[key] = a
	}
	return a
}

func (m *model) forget(key tenantKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.tenants, key)
}

// initSeries starts at zero the series that a request is likely to end in, because
// Prometheus sees no increase in a series' first sample.
func (m *model) initSeries(a *tenantCounters, endpoint string) {
	if m.name != meter.UnknownModel {
		m.histograms()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	served := requestKind{endpoint, meter.OutcomeOK, 200}
	if _, ok := a.requests[served]; ok {
		return
	}
	for _, kind := range []requestKind{
		served,
		{endpoint, meter.OutcomeClientAbort, 200},
		{endpoint, meter.OutcomeTruncated, 200},
		{endpoint, meter.OutcomeUpstreamError, 502},
	} {
		a.addRequests(kind, 0)
	}
}

func (a *tenantCounters) addRequests(kind requestKind, n int64) {
	if _, ok := a.requests[kind]; !ok && len(a.requests) >= maxRequestKinds {
		kind = requestKind{"overflow", kind.outcome, otherStatus}
	}
	a.requests[kind] += n
}

func (m *model) count(a *tenantCounters, r *meter.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a.addRequests(requestKind{r.Endpoint, r.Outcome, r.Status}, 1)
	a.input += tokens(r.InputTokens)
	a.cached += tokens(r.CachedTokens)
	a.reasoning += tokens(r.ReasoningTokens)
	a.speed.add(r.SpeedVerdict)
	a.ttft.add(r.TTFTVerdict)
	if r.Good() {
		a.goodput += tokens(r.OutputTokens)
	}
	if r.NoRate != "" {
		m.noRate[r.NoRate]++
	}
	if r.TokenSource == meter.TokensEstimated {
		m.estimated++
	}
	if r.Retry != nil && *r.Retry > 0 {
		m.retries++
	}
}

func tokens(n *int) int64 {
	if n == nil {
		return 0
	}
	return int64(*n)
}

func (v *verdicts) add(verdict meter.Verdict) {
	switch verdict {
	case meter.Met:
		v.met++
	case meter.Missed:
		v.missed++
	}
}

// Tokens implements [meter.Flow].
func (a *tenantCounters) Tokens(n int, at time.Time) {
	a.outputTokens.Add(int64(n))
	a.model.recent.add(n, at)
}

// Gap implements [meter.Flow].
func (a *tenantCounters) Gap(gap time.Duration) { a.model.histograms().gaps.Observe(gap.Seconds()) }
