package prom

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// maxRequestKinds keeps requests_total within a model's budget of series. Kinds
// beyond it keep only their outcome.
const maxRequestKinds = 36

// A modelSeries holds the series of one upstream and model.
type modelSeries struct {
	upstream, name string
	recent         window
	// The histograms are made at their first use, since a model that is never asked
	// to generate would waste hundreds of series.
	hasHistograms atomic.Bool
	histograms    func() *histograms

	mu                 sync.Mutex // guards the rest, and the tenants' counters
	tenants            map[tenantKey]*tenantCounters
	noRate             map[meter.NoRate]int64
	misses             map[miss]int64
	estimated, retries int64
	// judgedGap is for the series of several models, whose targets may differ.
	judgedGap bool
}

// The objectives. The last is exported only where it has a target.
const (
	speedObjective = iota
	ttftObjective
	gapObjective
)

var objectiveNames = [...]string{"output_tps", "ttft", "gap"}

type miss struct {
	objective int
	cause     meter.Cause
}

// tenantCounters are a model's counters for one combination of Config.Labels. They
// are the [meter.Flow] behind output_tokens_total.
type tenantCounters struct {
	model *modelSeries
	// outputTokens falls when a live estimate proves too high. A counter must not,
	// so scrapes get exportedOutput, the highest value that any of them has seen.
	outputTokens   atomic.Int64
	exportedOutput int64

	counters
	requests map[requestKind]int64
}

type counters struct {
	input, cached, reasoning, goodput int64
	verdicts                          [len(objectiveNames)]verdicts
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

func newModelSeries(upstream, name string) *modelSeries {
	m := &modelSeries{
		upstream: upstream, name: name, tenants: map[tenantKey]*tenantCounters{}, noRate: map[meter.NoRate]int64{}, misses: map[miss]int64{},
	}
	m.histograms = sync.OnceValue(func() *histograms {
		defer m.hasHistograms.Store(true)
		return newHistograms(upstream, name)
	})
	return m
}

func (m *modelSeries) countersOf(key tenantKey) *tenantCounters {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tenants[key]
	if t == nil {
		t = &tenantCounters{model: m, requests: map[requestKind]int64{}}
		m.tenants[key] = t
	}
	return t
}

func (m *modelSeries) forget(key tenantKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.tenants, key)
}

// initSeries starts at zero the series that a request is likely to end in, because
// Prometheus sees no increase in a series' first sample. It reports whether
// they are new.
func (m *modelSeries) initSeries(t *tenantCounters, endpoint string) bool {
	if m.name != meter.UnknownModel {
		m.histograms()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	served := requestKind{endpoint, meter.OutcomeOK, 200}
	if _, ok := t.requests[served]; ok {
		return false
	}
	for _, kind := range []requestKind{
		served,
		{endpoint, meter.OutcomeClientAbort, 200},
		{endpoint, meter.OutcomeTruncated, 200},
		{endpoint, meter.OutcomeUpstreamError, 502},
		{endpoint, meter.OutcomeProxyError, 503},
	} {
		t.addRequests(kind, 0)
	}
	return true
}

// initRefusals starts at zero the series of requests that the proxy cannot serve.
func (m *modelSeries) initRefusals(t *tenantCounters, endpoint string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t.addRequests(requestKind{endpoint, meter.OutcomeProxyError, 503}, 0)
}

func (t *tenantCounters) addRequests(kind requestKind, n int64) {
	if _, ok := t.requests[kind]; !ok && len(t.requests) >= maxRequestKinds {
		kind = requestKind{"overflow", kind.outcome, otherStatus}
	}
	t.requests[kind] += n
}

func (m *modelSeries) count(t *tenantCounters, r *meter.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t.addRequests(requestKind{r.Endpoint, r.Outcome, r.Status}, 1)
	t.input += tokens(r.InputTokens)
	t.cached += tokens(r.CachedTokens)
	t.reasoning += tokens(r.ReasoningTokens)
	m.judge(t, speedObjective, r.SpeedVerdict, r.SlowCause)
	m.judge(t, ttftObjective, r.TTFTVerdict, r.WaitCause)
	m.judge(t, gapObjective, r.GapVerdict, r.SlowCause)
	m.judgedGap = m.judgedGap || r.GapVerdict != ""
	if r.Good() {
		t.goodput += tokens(r.OutputTokens)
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

func (m *modelSeries) judge(t *tenantCounters, objective int, verdict meter.Verdict, cause meter.Cause) {
	switch verdict {
	case meter.Met:
		t.verdicts[objective].met++
	case meter.Missed:
		t.verdicts[objective].missed++
		m.misses[miss{objective, cmp.Or(cause, meter.CauseUnknown)}]++
	}
}

// Tokens implements [meter.Flow].
func (t *tenantCounters) Tokens(n int, at time.Time) {
	t.outputTokens.Add(int64(n))
	t.model.recent.add(n, at)
}

// Gap implements [meter.Flow].
func (t *tenantCounters) Gap(gap time.Duration) { t.model.histograms().gaps.Observe(gap.Seconds()) }
