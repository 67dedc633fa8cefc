package cause

import (
	"math"
	"time"
)

const (
	// Loads within similarLoad of each other are alike, and so are contexts within similarContext.
	similarLoad, similarContext = 1.25, 1.5
	// A step must be slowerEngine times a healthy one to blame the engine, and slowerStep to
	// blame the load or the context.
	slowerEngine, slowerStep = 1.5, 1.25
	// The engine is not blamed at over this many times a healthy load, where it may be out of memory.
	maxEngineLoad = 2
	// An engine that makes under this share of the tokens that it has before is not merely busy.
	minThroughput = 0.75
	// One that makes moreThroughput times what it usually does is.
	moreThroughput = 1.25
	// After slowEngineMisses, more load or context is not blamed: requests pile up on a slow engine.
	slowEngineMisses, maxEngineMisses = 3, 10
)

// slowCause names whatever took over half of the time that a stream lost.
func (t *Timeline) slowCause(r *Request, result *Result) (Cause, losses) {
	g := result.Gaps
	if g == nil {
		// Only the stalls that streams saw meanwhile can speak for a reply that the engine timed.
		lost := t.stalls.between(r.end-result.Decode, r.end, r)
		if lost.culprit != nil && lost.charged-r.charged > result.Decode/2 {
			return Prefill, lost
		}
		return Unknown, lost
	}
	lost := t.stalls.between(r.readBy, r.end, r)
	frozen, alone, held := g.frozen()
	prefill := min(lost.charged, g.total-alone)
	lost.doubtRereading(r.atRead, r.atEnd)
	// Streams of another model or replica can hide the steps that read a long prompt.
	unseen := r.atEnd.unseenReading - r.atRead.unseenReading
	doubted := held + max(lost.doubted, unseen, r.atEnd.unusualArrived-r.atRead.unusualRead-prefill)
	steady := max(g.total-prefill-alone-doubted, 0)

	allowed := scale(time.Second, float64(result.OutputTokens)/result.TargetTPS)
	healthy := min(time.Duration(g.n)*g.usual(), allowed/2)
	if overall := result.Model.overall; overall.step > 0 {
		healthy = min(scale(time.Second, float64(g.n)*overall.step), allowed)
	}
	switch half := (g.total - healthy) / 2; {
	case half <= 0 || result.Hidden:
	case alone-unseen > half:
		return Paused, lost
	case prefill > half && lost.culprit != nil:
		return Prefill, lost
	case steady-healthy <= half:
	case min(frozen-held, lost.unexplained) > half:
		return Engine, lost
	case g.n > 0 && !g.outpaced():
		even := frozen-prefill-alone <= half && !r.loadInDoubt()
		return result.Model.steadyCause(paceOf(r, result, steady), ownContext(r, result), even), lost
	}
	return Unknown, lost
}

// gapCause names whatever took over half of a stream's longest gap.
func (t *Timeline) gapCause(r *Request, result *Result) (Cause, losses) {
	g := result.Gaps
	if g == nil || g.longest.Length <= result.TargetGap || g.longest.Held || result.Hidden {
		return Unknown, losses{} // it may be the gap of one choice among several
	}
	lost := t.stalls.between(g.longest.From, g.longest.To, r)
	lost.doubtRereading(r.atRead, r.atEnd)
	switch half := g.longest.Length / 2; {
	case g.longestAlone:
		if r.atEnd.unseenReading-r.atRead.unseenReading <= half {
			return Paused, lost
		}
	case lost.charged > half && lost.culprit != nil:
		return Prefill, lost
	case g.n > 0 && g.usual() > half && !g.outpaced():
		return result.Model.steadyCause(paceOf(r, result, time.Duration(g.n)*g.usual()), ownContext(r, result), true), lost
	case lost.unexplained > half && g.longest.Length >= g.shortestFreeze():
		return Engine, lost
	}
	return Unknown, lost
}

// paceOf returns a stream's pace, given the time that its steps took. A step serves all
// running requests, so the context is that of their prompts, with this one's output so far.
// It is their quadratic mean, since on some engines the longest sets the pace.
func paceOf(r *Request, result *Result, steady time.Duration) pace {
	g, n := result.Gaps, float64(result.Gaps.n)
	return pace{steady.Seconds() / n, g.load / n, max(math.Sqrt(g.squaredContext/n)+float64(result.OutputTokens)/2, minContext), r.end}
}

func ownContext(r *Request, result *Result) float64 {
	return float64(r.promptTokens()) + float64(result.OutputTokens)/2
}

// steadyCause looks for healthy requests that differ from a slow one in one thing only.
// even says that the slow one was slow throughout, and not by freezes, at a load that is known.
func (m *Model) steadyCause(slow pace, ownContext float64, even bool) Cause {
	// How many times quicker the best healthy step was with less load, and with less context.
	var lessLoad, lessContext, bestThroughput float64
	// A slow engine on which requests pile up looks like a busy one, except that it makes no
	// more tokens than before, and that its steps are far from any healthy ones.
	busier := slow.throughput() >= moreThroughput*m.throughput
	for _, healthy := range m.paces {
		if slow.at-healthy.at > keepHealthy {
			continue
		}
		quicker, moreLoad, moreContext := slow.step/healthy.step, slow.load/healthy.load, slow.context/healthy.context
		busier = busier || quicker < slowerStep && moreLoad < maxEngineLoad && moreContext >= 1/similarContext
		// More load or context lengthens a step at most in proportion.
		switch sameLoad, sameContext := moreLoad <= similarLoad, moreContext <= similarContext; {
		case sameContext && moreLoad <= maxEngineLoad && quicker >= slowerEngine*max(moreLoad, 1)*max(moreContext, 1):
			m.engineMisses = min(m.engineMisses+1, maxEngineMisses)
			return Engine
		case sameLoad && sameContext:
		case sameContext:
			lessLoad = max(lessLoad, quicker)
			bestThroughput = max(bestThroughput, healthy.throughput())
		case sameLoad && ownContext > similarContext*healthy.context:
			lessContext = max(lessContext, quicker)
		}
	}
	switch {
	case !even, m.engineMisses >= slowEngineMisses:
	case lessLoad >= slowerStep*max(lessContext, 1) && busier && slow.throughput() >= minThroughput*bestThroughput:
		return Concurrency
	case lessContext >= slowerStep*max(lessLoad, 1):
		return Context
	}
	return Unknown
}

// loadInDoubt reports whether the engine had a queue, in which the unstreamed requests may have been.
func (r *Request) loadInDoubt() bool {
	return r.atRead.unstreamed+r.atEnd.unstreamed > 0 && r.readBy-r.arrived-(r.atRead.charged-r.atArrival.charged) > minQueuedSteps*r.atRead.pace
}
