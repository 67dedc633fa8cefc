package prom

import (
	"sync/atomic"
	"time"
)

const (
	windowLength = 10 * time.Second
	slotLength   = 100 * time.Millisecond
	windowSlots  = int64(windowLength / slotLength)
)

// origin is the start of 1970 with a monotonic reading, so that a step of the wall clock moves no token.
var origin = func() time.Time {
	now := time.Now()
	return now.Add(-time.Duration(now.UnixNano()))
}()

// A window counts the tokens of the last ten seconds without a lock. A slot
// holds its own number above a signed count, so one swap renews both.
type window struct {
	slots [windowSlots + 1]atomic.Uint64
}

func (w *window) add(n int, at time.Time) {
	tick := int64(at.Sub(origin) / slotLength)
	slot := w.slot(tick)
	for {
		old := slot.Load()
		sum := int32(n)
		switch age := int32(uint32(tick) - uint32(old>>32)); {
		case age == 0:
			sum += int32(old)
		case age < 0 && age > -int32(time.Minute/slotLength):
			return // these tokens are older than the window
		}
		if slot.CompareAndSwap(old, uint64(tick)<<32|uint64(uint32(sum))) {
			return
		}
	}
}

func (w *window) rate(now time.Time) float64 {
	tick, into := int64(now.Sub(origin)/slotLength), now.Sub(origin)%slotLength
	// Only a part of the oldest slot is still inside.
	sum := w.count(tick-windowSlots) * (1 - float64(into)/float64(slotLength))
	for back := range windowSlots {
		sum += w.count(tick - back)
	}
	return max(sum, 0) / windowLength.Seconds()
}

func (w *window) count(tick int64) float64 {
	if v := w.slot(tick).Load(); uint32(v>>32) == uint32(tick) {
		return float64(int32(v))
	}
	return 0
}

func (w *window) slot(tick int64) *atomic.Uint64 { return &w.slots[uint64(tick)%uint64(len(w.slots))] }
