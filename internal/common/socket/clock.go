package socket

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

// A Clock turns one socket's receive timestamps, which are on the wall clock, into
// monotonic times that never go back.
type Clock struct {
	latest time.Duration
	// offset is from when the socket was last empty, so before any stamp that is still to be read.
	offset time.Duration
	cut    bool
}

func newClock(at instant) Clock { return Clock{latest: at.monotonic, offset: at.offset()} }

// note takes a read that returned at an instant, with a stamp or 0. If the wall clock has been
// stepped, the stamp may be from either side of the step, so the time of the read stands in for it.
func (c *Clock) note(stamp int64, at instant, cut bool) {
	arrived := at.monotonic
	if stamp != 0 && (at.offset()-c.offset).Abs() < minStep {
		arrived -= max(time.Duration(at.wall-stamp), 0)
	}
	if c.latest, c.cut = max(c.latest, arrived), cut; !cut {
		c.offset = at.offset()
	}
}

// Arrived returns when the last packet of the last read reached this machine. It is for
// comparing with other times, since its wall reading follows no step.
func (c *Clock) Arrived() time.Time { return epoch.Add(c.latest) }

// Cut reports whether the last read filled its buffer, and so may have left part of that packet.
func (c *Clock) Cut() bool { return c.cut }

// Advance makes the present the earliest time of any later arrival, and returns it.
func (c *Clock) Advance() time.Time {
	c.latest = time.Since(epoch)
	return c.Arrived()
}
