package cause

import "time"

const (
	// minQueuedSteps is more steps than an engine with room takes to begin on a request.
	minQueuedSteps = 4
	// minBlamedTokens is the shortest prompt that can explain its own wait.
	minBlamedTokens = 128
)

// waitCause names whatever took over half of the wait for a first token.
func (t *Timeline) waitCause(r *Request, result *Result) Cause {
	wait := r.readBy - r.arrived - t.paused(r.arrived, r.readBy)
	half := wait / 2
	switch {
	case result.Load > half:
		return ColdStart
	case result.Hidden:
		return Unknown
	}
	lost := t.stalls.between(r.arrived, r.readBy, r)
	lost.doubtRereading(r.atArrival, r.atEnd)
	others := max(lost.charged-r.charged, 0)
	flowed := wait - lost.charged - lost.doubted - lost.unexplained - lost.unseen

	if !r.hadOutput && r.noProgress.For >= wait-wait/10 {
		// Nothing shows that any prompt was read. Unstreamed requests that are given up too were not moving either.
		if r.noProgress.Requests > 1 {
			lost.unexplained += lost.unseen
		}
		if lost.unexplained > half && r.reading.limit < half {
			return Engine
		}
		return Unknown
	}

	reading, longest := t.ownReading(r, result, others)
	released, overtaken := r.atRead.releases > r.atArrival.releases, r.atRead.admittedUpTo-r.arrived > half
	if released {
		others += lost.unseen
	}
	switch {
	case reading > half && (r.promptTokens() >= minBlamedTokens || r.NotAllText):
		return OwnPrompt
	case others-lost.unseen > half:
		return Queue
	case lost.unexplained > half && longest <= half:
		return Engine
	case flowed+others > half && flowed+others >= minQueuedSteps*r.atRead.pace && longest <= half && !overtaken && (released || !r.hadOutput):
		return Queue
	}
	return Unknown
}

// ownReading returns how long a request's prompt is known to have taken, and the longest
// that it may have. others is the time charged to other prompts meanwhile.
func (t *Timeline) ownReading(r *Request, result *Result, others time.Duration) (known, longest time.Duration) {
	usual := result.Model.readingTime(int(float64(r.promptTokens())*(1-result.CachedShare)), r.atRead.pace)
	if !usual.learned && result.Gaps != nil {
		// No engine takes longer over a prompt's token than over one that it makes.
		usual.limit = max(usual.limit, time.Duration(r.promptTokens())*result.Gaps.usual())
		usual.expected = usual.limit
	}
	switch {
	case result.Prefill > 0:
		// The engine's time includes that of other prompts in the same steps.
		longest = result.Prefill
		known = max(r.charged, result.Prefill-others)
		if known = min(known, longest); known > usual.limit && !r.NotAllText {
			return 0, usual.limit // it was the engine that was slow
		}
		return known, min(longest, usual.limit+r.doubted)
	case r.NotAllText:
		return r.charged, r.readBy - r.arrived
	case !r.hadOutput:
		return min(r.charged, usual.expected), usual.expected
	case r.charged+r.doubted > usual.limit:
		return 0, usual.limit + r.doubted
	}
	return r.charged, usual.expected
}
