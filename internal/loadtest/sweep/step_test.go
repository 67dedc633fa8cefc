package sweep

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestAStepWithFailuresIsNotTheCapacity(t *testing.T) {
	simulated(t, "7 in 31", func(t *testing.T) {
		var inFlight, crowded atomic.Int32
		inner := queueingEngine(8)
		engine := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer inFlight.Add(-1)
			if inFlight.Add(1) > 2 && crowded.Add(1)%31 < 7 {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			inner.ServeHTTP(w, r)
		})
		r := sweepOf(t.Context(), t, engine, Config{Concurrency: []int{1, 2, 6}, Duration: 10 * time.Second})
		failing := r.ByConcurrency[2]
		within(t, "the failed share", float64(failing.Failed)/float64(failing.Requests), .15, .3)
		within(t, "the failing step's aggregate", failing.AggregateTPS, 50, 66)
		r.says(t, "failed (503", "\nTPSPROXY_CAPACITY_TPS=22\n")
	})
}

func TestTheGoodputCapacityLeadsWhereItDiffers(t *testing.T) {
	simulated(t, "a queue", func(t *testing.T) {
		r := sweepOf(t.Context(), t, queueingEngine(2), Config{Concurrency: []int{1, 12}, Duration: 10 * time.Second})
		r.says(t, "TTFT over target", "Goodput capacity is 11.0 tokens/s, at concurrency 1", "speed alone", "TPSPROXY_CAPACITY_TPS=22\n")
	})
	simulated(t, "no queue", func(t *testing.T) {
		r := sweepOf(t.Context(), t, queueingEngine(2), Config{Duration: 10 * time.Second})
		r.says(t, "TPSPROXY_CAPACITY_TPS=22\n")
		r.omits(t, "Goodput")
		r.omits(t, "Warning")
	})
}

func TestRequestsThatAreCutShortAreNotAbandoned(t *testing.T) {
	for name, c := range map[string]struct{ duration, interruptAfter time.Duration }{
		"the queue outlasts the step": {5 * time.Second, time.Hour},
		"interrupted":                 {time.Hour, 20 * time.Second},
	} {
		simulated(t, name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.interruptAfter)
			defer cancel()
			r := sweepOf(ctx, t, queueingEngine(2), Config{Concurrency: []int{30}, Duration: c.duration})
			if l := r.ByConcurrency[0]; r.Outcomes["shutdown"] < 5 || r.Abandoned > 0 || !l.Healthy() || l.Good() {
				t.Errorf("the outcomes are %v, with %d abandoned, and the level %+v", r.Outcomes, r.Abandoned, l)
			}
			r.says(t, "No load met every target", "TPSPROXY_CAPACITY_TPS=")
		})
	}
}

func TestAHungEngineIsNotHealthy(t *testing.T) {
	const token = `data: {"model":"m","choices":[{"index":0,"delta":{"content":" a"}}]}` + "\n\n"
	for name, c := range map[string]struct {
		cfg       Config
		first     string // what a request gets before it hangs
		only      int32  // how many hang
		sweepEnds bool
	}{
		"before the first token": {Config{Concurrency: []int{1, 2, 4}}, "", 1000, true},
		"in mid-stream":          {Config{Concurrency: []int{1, 2, 4}}, token, 1000, true},
		"under arrivals":         {Config{Rates: []float64{1, 2, 4}}, "", 1000, true},
		"one user's wait":        {Config{Concurrency: []int{1, 2}}, "", 1, false},
		"one user's stream":      {Config{Concurrency: []int{1, 2}}, token, 1, false},
	} {
		simulated(t, name, func(t *testing.T) {
			var hung atomic.Int32
			hangsAt := time.Now().Add(72 * time.Second) // late in the second step
			r := sweepOf(t.Context(), t, gated(queueingEngine(8), func(w http.ResponseWriter, r *http.Request, _ string) bool {
				if time.Now().Before(hangsAt) || hung.Add(1) > c.only {
					return false
				}
				w.Header().Set("Content-Type", "text/event-stream")
				fmt.Fprint(w, c.first)
				w.(http.Flusher).Flush()
				<-r.Context().Done()
				return true
			}), c.cfg)
			if len(r.ByConcurrency) != 2 || r.ByConcurrency[1].Healthy() || r.ByConcurrency[1].Abandoned == 0 {
				t.Fatalf("the levels are %+v, want two, the second hung", r.ByConcurrency)
			}
			within(t, "the capacity", *r.CapacityTPS, 10, 12)
			if told := strings.Contains(r.said, "The engine hung"); told != c.sweepEnds {
				t.Errorf("it said that the engine hung: %v", told)
			}
		})
	}
}

func TestServersThatDoNotTakeEveryField(t *testing.T) {
	cfg := Config{Concurrency: []int{1}, OutputTokens: 1000, Duration: 5 * time.Second}
	simulated(t, "it ignores ignore_eos", func(t *testing.T) {
		r := sweepOf(t.Context(), t, gated(queueingEngine(1), func(_ http.ResponseWriter, r *http.Request, body string) bool {
			r.Body = io.NopCloser(strings.NewReader(strings.Replace(body, `"max_tokens":1000`, `"max_tokens":12`, 1)))
			return false
		}), cfg)
		r.says(t, "Warning: Replies had 12 tokens on average, where 1,000 were asked for: the server ignores ignore_eos")
		if !strings.Contains(strings.Join(r.Caveats, " "), "ignore_eos") {
			t.Errorf("the report's caveats are %q", r.Caveats)
		}
	})
	cfg.OutputTokens = 11
	for _, refused := range [][]string{{`"max_tokens"`}, {`"max_tokens"`, "ignore_eos"}, {"max_completion_tokens", "ignore_eos"}} {
		simulated(t, fmt.Sprint("it refuses ", refused), func(t *testing.T) {
			var keptIgnoreEOS atomic.Bool
			r := sweepOf(t.Context(), t, gated(queueingEngine(1), func(w http.ResponseWriter, _ *http.Request, body string) bool {
				for _, field := range refused {
					if strings.Contains(body, field) {
						w.WriteHeader(http.StatusBadRequest)
						return true
					}
				}
				keptIgnoreEOS.Store(strings.Contains(body, "ignore_eos"))
				return false
			}), cfg)
			if r.err != nil || r.Failed > 0 || r.OutputTokens.P50 != 11 || keptIgnoreEOS.Load() != (len(refused) == 1) {
				t.Errorf("error %v, ignore_eos %v, and the group %+v", r.err, keptIgnoreEOS.Load(), r.Group)
			}
		})
	}
}
