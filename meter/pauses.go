package meter

import "time"

// While this process is paused the engine usually runs on, and its output waits in the
// socket. A pause in the middle of a span therefore leaves its length right, and one at
// an edge does not. The engine may have been paused too, as on one virtual machine, so
// a miss that the pauses could explain is not believed either.

const (
	// A pause at the edge of a span makes it wrong if it is over both of these.
	maxEdgePause  = 100 * time.Millisecond
	maxPausedPart = 0.05
	// edgeDensity is the share of an edge that must have been paused. The rest is
	// for the process to catch up on all of its connections.
	edgeDensity = 0.9
	// maxCatchUp bounds the time for which a write may wait its turn after a pause.
	maxCatchUp = 50 * time.Millisecond
)

// pauses is Config.Paused for one exchange, in times since its arrival.
type pauses struct {
	paused  func(from, to time.Time) time.Duration // may be nil
	arrived time.Time
}

func (p pauses) between(from, to time.Duration) time.Duration {
	if p.paused == nil || to <= from {
		return 0
	}
	return min(max(p.paused(p.arrived.Add(from), p.arrived.Add(to)), 0), to-from)
}

// running is the time between two moments without the pauses.
func (p pauses) running(from, to time.Duration) time.Duration { return to - from - p.between(from, to) }

// blocked is how much of a write was the client's doing.
func (p pauses) blocked(from, to time.Duration) time.Duration {
	if to-from < blockedWrite {
		return 0
	}
	paused := p.between(from, to)
	if rest := to - from - paused; rest >= blockedWrite+min(paused, maxCatchUp) {
		return rest
	}
	return 0
}

// atEdge reports whether a pause lies so close to edge, on the side of limit, that it
// makes a span with that edge wrong.
func (p pauses) atEdge(edge, limit, span time.Duration) bool {
	harmless := max(maxEdgePause, share(span, maxPausedPart))
	for width := share(harmless, 1/edgeDensity); ; width *= 2 {
		far := min(max(limit, edge-width), edge+width)
		if p.between(min(edge, far), max(edge, far)) > share(width, edgeDensity) {
			return true
		}
		if far == limit {
			return false
		}
	}
}

func share(d time.Duration, part float64) time.Duration { return time.Duration(float64(d) * part) }

// explainsMiss reports whether a wait is over its target only with the pauses.
func (p pauses) explainsMiss(from, to, target time.Duration) bool {
	return to-from > target && p.running(from, to) <= target
}

// pausedWait reports whether a pause makes the time from the start to a read wrong, by
// holding up the request on its way or the read.
func (b *recordBuilder) pausedWait(read time.Duration) bool {
	p, wait := b.stream.pauses, read-b.start
	return p.atEdge(b.start, read, wait) || p.atEdge(read, b.start, wait)
}

// pausedRead reports whether a pause made a read too late to be the edge of a span.
func (b *recordBuilder) pausedRead(read, span time.Duration) bool {
	return b.stream.pauses.atEdge(read, b.start, span)
}

// pausedRate reports whether pauses make the observed rate wrong, or could explain its miss.
func (b *recordBuilder) pausedRate(o observedRate) bool {
	running := o
	running.span -= o.paused
	return o.pausedAtEdge || o.paused > 0 && o.rate() < b.targets.OutputTPS && running.rate() >= b.targets.OutputTPS
}
