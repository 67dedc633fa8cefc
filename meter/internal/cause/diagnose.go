package cause

import (
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
)

// A Cause is why a request missed a target, as a record spells it.
type Cause string

// The causes.
const (
	Prefill     Cause = "prefill"
	Concurrency Cause = "concurrency"
	Context     Cause = "context"
	Paused      Cause = "paused"
	Queue       Cause = "queue"
	OwnPrompt   Cause = "prompt"
	ColdStart   Cause = "cold_start"
	Engine      Cause = "engine"
	Unknown     Cause = "unknown"
)

// minLearnedSteps leaves out streams too short to show a pace.
const minLearnedSteps = 8

// A Result is how a request that has ended did.
type Result struct {
	Identity
	Model *Model
	// Gaps is nil unless the speed was timed from the stream.
	Gaps             *Gaps
	Speed, Gap, TTFT slo.Verdict
	TargetTPS        float64
	TargetGap        time.Duration
	OutputTokens     int
	// CachedShare is the part of the prompt that was cached, if CacheKnown.
	CachedShare float64
	CacheKnown  bool
	// The engine's own times are zero if it gave none.
	Prefill, Decode, Load time.Duration
	// Hidden says that the engine made output that was not shown as it came.
	Hidden bool
}

// A Diagnosis has a cause for each kind of target that was missed.
type Diagnosis struct {
	Slow, Wait Cause
	// Culprit is set if Slow is Prefill.
	Culprit Identity
}

// Diagnose explains a request's misses, and learns from what it did well.
func (t *Timeline) Diagnose(r *Request, result Result) (d Diagnosis) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.Identity = result.Identity

	var lost losses
	switch {
	case result.Speed == slo.Missed:
		d.Slow, lost = t.slowCause(r, &result)
	case result.Gap == slo.Missed:
		d.Slow, lost = t.gapCause(r, &result)
	case result.Speed == slo.Met:
		t.learnFromStream(r, &result)
	}
	if d.Slow == Prefill {
		d.Culprit = lost.culprit.Identity
	}

	switch result.TTFT {
	case slo.Missed:
		d.Wait = t.waitCause(r, &result)
	case slo.Met:
		learnFromWait(r, &result)
	}
	return d
}

// promptTokens is the best figure for a request that is being diagnosed.
func (r *Request) promptTokens() int {
	if r.Counted {
		return r.InputTokens
	}
	return r.Tokens
}

func (t *Timeline) learnFromStream(r *Request, result *Result) {
	g := result.Gaps
	if g == nil || g.n < minLearnedSteps || result.Hidden {
		return
	}
	if steady := g.total - max(r.atEnd.charged-r.atRead.charged, g.Frozen()); steady > 0 && steady >= g.total/4 {
		result.Model.learnPace(paceOf(r, result, steady))
	}
}

func learnFromWait(r *Request, result *Result) {
	if !r.hadOutput || r.NotAllText || result.Hidden {
		return
	}
	wait, behindOthers := r.readBy-r.arrived, r.atRead.charged-r.atArrival.charged-r.charged
	if behindOthers > wait/2 {
		return
	}
	took := wait - max(behindOthers, 0) - result.Load
	if result.Prefill > 0 {
		took = min(took, result.Prefill)
	}
	// The first token takes a step like any other.
	took = max(took-r.atRead.pace, took/4)
	result.Model.reportsCache = result.CacheKnown
	var slowest time.Duration
	if !result.CacheKnown && r.promptTokens() >= longPrompt {
		slowest = min(took, r.charged+r.doubted)
	}
	result.Model.learnPrompt(r.promptTokens(), float64(r.promptTokens())*(1-result.CachedShare), took, slowest, result.Speed == slo.Missed)
}
