package pause

import (
	"slices"
	"sort"
	"time"
)

// maxPauses bounds the history, at 24 bytes each. At the bound its older half is forgotten.
const maxPauses = 16 << 10

// A history is what a watchdog knew at one tick. It never changes.
type history struct {
	pauses []pause // oldest first
	// due is the time of the next tick. pace is zero if there will be none.
	due  time.Duration
	pace pace
}

type pause struct {
	start, end time.Duration
	earlier    time.Duration // the length of all pauses before it
}

func (h *history) total() time.Duration {
	if len(h.pauses) == 0 {
		return 0
	}
	last := h.pauses[len(h.pauses)-1]
	return last.earlier + last.end - last.start
}

func (h *history) overdue(now time.Duration) bool {
	return h.pace != (pace{}) && now-h.due >= h.pace.tolerance
}

// tick returns the history that follows h. It may be called once for each, since the
// two share an array.
func (h *history) tick(now time.Duration, next pace) *history {
	pauses := h.pauses
	if h.overdue(now) {
		if len(pauses) == maxPauses {
			pauses = slices.Clone(pauses[maxPauses/2:])
		}
		pauses = append(pauses, pause{h.due, now, h.total()})
	}
	return &history{pauses: pauses, due: now + next.interval, pace: next}
}

func (h *history) between(from, to time.Duration) (paused time.Duration) {
	if from >= to {
		return 0
	}
	if h.overdue(to) {
		paused = to - max(from, h.due)
	}
	if n := len(h.pauses); n > 0 && from < h.pauses[n-1].end {
		paused += h.totalBy(to) - h.totalBy(from)
	}
	return paused
}

func (h *history) totalBy(at time.Duration) time.Duration {
	i := sort.Search(len(h.pauses), func(i int) bool { return h.pauses[i].end > at })
	if i == len(h.pauses) {
		return h.total()
	}
	return h.pauses[i].earlier + max(at-h.pauses[i].start, 0)
}
