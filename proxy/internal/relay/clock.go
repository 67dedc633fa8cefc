package relay

import "time"

// minStep is the least change of the wall clock that is noticed. A smaller one cannot be
// told from the time between reading it and the monotonic clock.
const minStep = 100 * time.Microsecond

// epoch is the zero of the monotonic times here.
var epoch = time.Now()

// An instant is one moment on both clocks.
type instant struct {
	wall      int64 // in nanoseconds since 1970
	monotonic time.Duration
}

func now() instant {
	t := time.Now()
	return instant{t.UnixNano(), t.Sub(epoch)}
}

// offset changes only when the wall clock is stepped, since slewing moves both clocks.
func (i instant) offset() time.Duration { return time.Duration(i.wall) - i.monotonic }

// An arrivals turns one socket's receive timestamps, which are on the wall clock, into
// monotonic times that never go back.
type arrivals struct {
	latest time.Duration
	// offset is from when the socket was last empty, so before any stamp that is still to be read.
	offset time.Duration
}

func newArrivals(at instant) arrivals { return arrivals{at.monotonic, at.offset()} }

// note takes a read that returned at an instant. stamp is 0 if the kernel gave none, and
// emptied says that the read left nothing behind. If the wall clock has been stepped, the
// stamp may be from either side of the step, so the time of the read stands in for it.
func (a *arrivals) note(stamp int64, at instant, emptied bool) {
	arrived := at.monotonic
	if stamp != 0 && (at.offset()-a.offset).Abs() < minStep {
		arrived -= max(time.Duration(at.wall-stamp), 0)
	}
	if a.latest = max(a.latest, arrived); emptied {
		a.offset = at.offset()
	}
}

// advance makes the present the earliest time of any later arrival, and returns it.
func (a *arrivals) advance() time.Time {
	a.latest = time.Since(epoch)
	return a.time()
}

func (a *arrivals) time() time.Time { return epoch.Add(a.latest) }
