package pause

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const ms = time.Millisecond

func TestALateTickIsAPause(t *testing.T) {
	h := &history{pace: busyPace, due: 5 * ms}
	for _, now := range []time.Duration{5, 14, 69, 74, 179} { // late by 0, 4, 50, 0 and 100
		h = h.tick(now*ms, busyPace)
	}
	for name, c := range map[string]struct{ from, to, want time.Duration }{
		"before any":                {0, 19, 0},
		"all":                       {0, 180, 150},
		"inside one":                {30, 40, 10},
		"parts of two":              {60, 100, 30},
		"between two":               {69, 79, 0},
		"backwards":                 {100, 60, 0},
		"a tick that is a bit late": {179, 188, 0},
		"a tick that is overdue":    {170, 284, 109},
		"inside an overdue tick":    {200, 284, 84},
	} {
		if got := h.between(c.from*ms, c.to*ms); got != c.want*ms {
			t.Errorf("%s: got %v, want %v", name, got, c.want*ms)
		}
	}
	if got := h.total(); got != 150*ms {
		t.Errorf("the total is %v, want 150ms", got)
	}
}

func TestOldPausesAreForgottenButStayInTheTotal(t *testing.T) {
	const pauses = 3*maxPauses + 1
	h, now := &history{pace: busyPace, due: 5 * ms}, time.Duration(0)
	for range pauses {
		now += 15 * ms
		if h = h.tick(now, busyPace); len(h.pauses) > maxPauses {
			t.Fatalf("%d pauses are kept", len(h.pauses))
		}
	}
	if got, want := h.total(), pauses*10*ms; got != want {
		t.Errorf("the total is %v, want %v", got, want)
	}
	if got, want := h.between(0, now), (maxPauses/2+1)*10*ms; got != want {
		t.Errorf("%v are remembered, want %v", got, want)
	}
}

// It runs on synctest's clock, and holds the watchdog up inside busy.
func TestTheWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			ticks      atomic.Int32
			busy, hold atomic.Bool
		)
		ctx, stop := context.WithCancel(t.Context())
		w := Watch(ctx, func() bool {
			if ticks.Add(1); hold.Swap(false) {
				time.Sleep(time.Second)
			}
			return busy.Load()
		})
		pass := func(d time.Duration) (n int32) {
			ticks.Store(0)
			time.Sleep(d)
			synctest.Wait()
			return ticks.Load()
		}
		start := time.Now()
		check := func(when string, between, total time.Duration) {
			t.Helper()
			if got := w.Between(start, time.Now()); got != between || w.Total() != total {
				t.Errorf("%s: got %v and a total of %v, want %v and %v", when, got, w.Total(), between, total)
			}
			synctest.Wait()
		}

		if n := pass(time.Second); n != 10 {
			t.Errorf("%d ticks in an idle second, want 10", n)
		}
		busy.Store(true)
		check("at the first request", 0, 0)
		if n := pass(time.Second); n != 200 {
			t.Errorf("%d ticks in a busy second, want 200", n)
		}
		hold.Store(true)
		pass(505 * ms)
		check("before the watchdog has woken", 500*ms, 0)
		pass(time.Second)
		check("afterwards", time.Second, time.Second)
		stop()
		pass(time.Minute)
		check("once it has stopped", time.Second, time.Second)
	})
}
