package sweep

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
)

func TestArrivalsShowAQueueThatGrows(t *testing.T) {
	simulated(t, "it serves 4 a second", func(t *testing.T) {
		r := sweepOf(t.Context(), t, queueingEngine(4), Config{Rates: []float64{5, 1, 2}})
		for i, want := range []struct {
			rate, tps     float64
			least, most   float64 // in flight
			queueIsGrowth bool
		}{{1, 11, 1, 1, false}, {2, 22, 2, 3, false}, {5, 44, 15, 35, true}} {
			l := r.ByConcurrency[i]
			if l.Rate != want.rate || l.Growing != want.queueIsGrowth || l.Good() == want.queueIsGrowth || l.Abandoned > 0 {
				t.Errorf("at %v a second, the level is %+v", want.rate, l)
			}
			within(t, "the aggregate", l.AggregateTPS, .93*want.tps, 1.07*want.tps)
			within(t, "the mean in flight", float64(l.Concurrency), want.least, want.most)
		}
		if r.Saturation == nil || r.Saturation.Concurrency != r.ByConcurrency[2].Concurrency {
			t.Errorf("the saturation is %+v", r.Saturation)
		}
		r.says(t, "5 a second:", "queue growing", "Goodput capacity is 2", "at 2 requests/s")
		r.omits(t, "Warning")
	})
	simulated(t, "it takes every request, and slows", func(t *testing.T) {
		engine := sim.New(sim.Config{Models: []sim.Model{{Name: "m", Step: 10 * time.Millisecond, PerSlot: 10 * time.Millisecond}}, Slots: 1000, PrefillTPS: 1e9})
		r := sweepOf(t.Context(), t, engine, Config{Rates: []float64{5, 12}, Duration: 15 * time.Second}) // it serves under 10 a second
		if r.ByConcurrency[0].Growing || !r.ByConcurrency[1].Growing {
			t.Errorf("the levels are %+v, want only the second growing", r.ByConcurrency)
		}
	})
	simulated(t, "long replies that only fill it", func(t *testing.T) {
		engine := sim.New(sim.Config{Models: []sim.Model{{Name: "m", Step: 2 * time.Second}}, Slots: 1000, PrefillTPS: 1e9})
		if r := sweepOf(t.Context(), t, engine, Config{Rates: []float64{2}, Warmup: time.Second, Duration: 21 * time.Second}); r.ByConcurrency[0].Growing {
			t.Error("the queue grows")
		}
	})
}

func TestArrivalsFollowTheSeed(t *testing.T) {
	var runs [3][]time.Duration
	for i, seed := range []uint64{1, 1, 2} {
		simulated(t, "run", func(t *testing.T) {
			var mu sync.Mutex
			began := time.Now()
			sweepOf(t.Context(), t, gated(queueingEngine(50), func(http.ResponseWriter, *http.Request, string) bool {
				mu.Lock()
				defer mu.Unlock()
				runs[i] = append(runs[i], time.Since(began))
				return false
			}), Config{Rates: []float64{2}, Duration: 5 * time.Second, Seed: seed})
		})
	}
	if !slices.Equal(runs[0], runs[1]) || slices.Equal(runs[0], runs[2]) {
		t.Errorf("the arrivals are %v", runs)
	}
}

// The sweep's clock jumps by 3 s, as it would if its process were held up.
func TestLatencyCountsFromWhenARequestWasDue(t *testing.T) {
	simulated(t, "held up", func(t *testing.T) {
		var lost atomic.Int64
		time.AfterFunc(20*time.Second, func() { lost.Store(int64(3 * time.Second)) })
		now := func() time.Time { return time.Now().Add(time.Duration(lost.Load())) }
		r := sweepOf(t.Context(), t, queueingEngine(100), Config{Rates: []float64{5}, Now: now})
		within(t, "the P99 TTFT, of an engine that answers at once", r.TTFT.P99, 2, 3)
		within(t, "the median TTFT", r.TTFT.P50, 0, .001)
		r.says(t, "Warning: At 5 requests/s, the load generator fell behind")
	})
}

func TestTheRequestsInFlightAreBounded(t *testing.T) {
	simulated(t, "none is answered", func(t *testing.T) {
		var held atomic.Int32
		began := time.Now()
		r := sweepOf(t.Context(), t, gated(queueingEngine(1), func(_ http.ResponseWriter, r *http.Request, body string) bool {
			if !strings.Contains(body, `"max_tokens":11`) { // a probe
				return false
			}
			held.Add(1)
			<-r.Context().Done()
			return true
		}), Config{Rates: []float64{MaxRate}, Warmup: time.Second, Duration: 4 * time.Second})
		if held.Load() != MaxConcurrency || !r.ByConcurrency[0].Growing || r.err == nil || time.Since(began) > 15*time.Second {
			t.Errorf("%d were sent in %s, the level is %+v and the error %v", held.Load(), time.Since(began), r.ByConcurrency[0], r.err)
		}
		r.says(t, "the limit of 4,096 requests in flight was reached")
	})
}
