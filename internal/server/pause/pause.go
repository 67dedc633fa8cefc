// Package pause finds the times in which this process did not run, as when it is
// stopped, over its CPU quota, or on a virtual machine that was not scheduled.
// A goroutine sets a timer again and again, and a pause is the time by which one was late.
package pause

import (
	"context"
	"sync/atomic"
	"time"
)

// A pace is the time between ticks, and how late one must be to show a pause.
type pace struct{ interval, tolerance time.Duration }

var (
	// busyPace sees every pause of 10 ms, the least for which the meter blames a client.
	busyPace = pace{5 * time.Millisecond, 5 * time.Millisecond}
	// idlePace allows for systems that fire long timers late to save power.
	idlePace = pace{100 * time.Millisecond, 20 * time.Millisecond}
)

// A Watchdog records pauses. Its methods are safe for concurrent use, and take no lock.
type Watchdog struct {
	epoch   time.Time // all other times count from it
	history atomic.Pointer[history]
	wake    chan struct{}
}

// Watch starts a watchdog that runs until ctx ends. It ticks often only while busy
// reports true.
func Watch(ctx context.Context, busy func() bool) *Watchdog {
	w := &Watchdog{epoch: time.Now(), wake: make(chan struct{}, 1)}
	w.history.Store(&history{pace: idlePace, due: idlePace.interval})
	go w.run(ctx, busy)
	return w
}

func (w *Watchdog) run(ctx context.Context, busy func() bool) {
	timer := time.NewTimer(idlePace.interval)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-w.wake:
		case <-ctx.Done():
			w.history.Store(&history{pauses: w.history.Load().pauses})
			return
		}
		next := idlePace
		if busy() {
			next = busyPace
		}
		h := w.history.Load().tick(time.Since(w.epoch), next)
		w.history.Store(h)
		timer.Reset(h.due - time.Since(w.epoch))
	}
}

// Between returns the paused time between two moments that have passed. That includes
// a pause which the watchdog has not yet woken from. A call also has an idle watchdog
// check at once whether it is busy.
func (w *Watchdog) Between(from, to time.Time) time.Duration {
	h := w.history.Load()
	if h.pace == idlePace {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
	return h.between(from.Sub(w.epoch), to.Sub(w.epoch))
}

// Total returns the length of all pauses that have ended. It never falls.
func (w *Watchdog) Total() time.Duration { return w.history.Load().total() }
