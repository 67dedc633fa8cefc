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
	// made is set once histograms has been called. Until a model has been asked
	// to generate, its hundreds of buckets would be waste.
	made       atomic.Bool
	histograms func() *histograms

	mu                 sync.Mutex // guards the rest, and the accounts' counters
	accounts           map[tenant]*account
	noRate             map[meter.NoRate]int64
	estimated, retries int64
}

// An account holds one tenant's counters for a model. It is a [meter.Flow].
type account struct {
	model *model
	// balance is the output tokens. It falls when an excess is taken back, so
	// what is exported is the most that a scrape has seen.
	balance atomic.Int64
	shown   int64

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
	m := &model{upstream: upstream, name: name, accounts: map[tenant]*account{}, noRate: map[meter.NoRate]int64{}}
	m.histograms = sync.OnceValue(func() *histograms {
		defer m.made.Store(true)
		return newHistograms(upstream, name)
	})
	return m
}

func (m *model) account(who tenant) *account {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.accounts[who]
	if a == nil {
		a = &account{model: m, requests: map[requestKind]int64{}}
		m.accounts[who] = a
	}
	return a
}

func (m *model) forget(who tenant) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.accounts, who)
}

// expect starts at zero the series that a request is likely to end in, because
// Prometheus sees no increase in a series' first sample.
func (m *model) expect(a *account, endpoint string) {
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

func (a *account) addRequests(kind requestKind, n int64) {
	if _, ok := a.requests[kind]; !ok && len(a.requests) >= maxRequestKinds {
		kind = requestKind{"overflow", kind.outcome, otherStatus}
	}
	a.requests[kind] += n
}

func (m *model) count(a *account, r *meter.Record) {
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
func (a *account) Tokens(n int, at time.Time) {
	a.balance.Add(int64(n))
	a.model.recent.add(n, at)
}

// Gap implements [meter.Flow].
func (a *account) Gap(gap time.Duration) { a.model.histograms().gaps.Observe(gap.Seconds()) }
