package sweep

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/meter"
)

// mixed is chat, retrieval over a cached context, and long answers.
var mixed = []analysis.Size{{Input: 40, Output: 6}, {Input: 40, Output: 6}, {Input: 600, Cached: 500, Output: 8}, {Input: 200, Cached: 50, Output: 20}}

// like gives a config two minutes of mixed records, at 2 a second.
func like(cfg Config) Config {
	var file bytes.Buffer
	for i := range 240 {
		size := mixed[i%len(mixed)]
		_ = json.NewEncoder(&file).Encode(meter.Record{
			V: 1, Time: time.Unix(1e9, 0).Add(time.Duration(i) * time.Second / 2), Model: "m", Endpoint: "chat", Outcome: meter.OutcomeOK, DurationSeconds: 1,
			InputTokens: new(int(size.Input)), CachedTokens: new(int(size.Cached)), OutputTokens: new(int(size.Output)),
		})
	}
	cfg.Like, cfg.Stdin = "-", &file
	return cfg
}

func replica(onReply func(sim.Truth)) *sim.Engine {
	return sim.New(sim.Config{
		Models: []sim.Model{{Name: "m", Step: 80 * time.Millisecond, PerSlot: 5 * time.Millisecond}}, Slots: 4, PrefillTPS: 500, OnReply: onReply,
	})
}

// missedShare deals mixed traffic out to so many engines at random, and returns
// the share that missed a target by their own clocks. It uses nothing of the sweep.
func missedShare(replicas int, rate float64, length time.Duration) float64 {
	var (
		mu             sync.Mutex
		missed, served float64
		engines        []*sim.Engine
		requests       sync.WaitGroup
	)
	for range replicas {
		engines = append(engines, replica(func(r sim.Truth) {
			mu.Lock()
			defer mu.Unlock()
			if served++; r.First.Sub(r.Arrived) > 2*time.Second || float64(r.OutputTokens-1)/r.Last.Sub(r.First).Seconds() < 5 {
				missed++
			}
		}))
	}
	random := rand.New(rand.NewPCG(3, 4))
	for end := time.Now().Add(length); time.Now().Before(end); <-time.After(time.Duration(random.ExpFloat64() / rate * 1e9)) {
		size, engine := mixed[random.IntN(len(mixed))], engines[random.IntN(replicas)]
		body := fmt.Sprintf(`{"stream":true,"max_tokens":%d,"messages":[{"role":"system","content":%q},{"role":"user","content":%q}]}`,
			size.Output, strings.Repeat("a ", int(size.Cached)), strings.Repeat("a ", int(size.Input-size.Cached)))
		requests.Go(func() {
			engine.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/chat/completions", strings.NewReader(body)))
		})
	}
	requests.Wait()
	return missed / served
}

// Two engines would get 3.5 a second each, which a step of a minute or two can survive by chance.
func TestTheReplicaCountHoldsWhenThatManyRun(t *testing.T) {
	simulated(t, "3.5 times the peak", func(t *testing.T) {
		r := sweepOf(t.Context(), t, replica(nil), like(Config{Scale: 3.5, Seed: 1}))
		r.says(t, "TPSPROXY_CAPACITY_TPS=", "3 replicas meet both targets", "and 2 would not",
			"7 requests/s: 3.5 times the records' peak of 2, over their busiest minute", "One replica met the targets at 2.33", "240 records", "even balancing")
		r.omits(t, "Warning")
		within(t, "the share that so many miss", missedShare(*r.Replicas.Count, 7, 10*time.Minute), 0, .05)
		within(t, "the share that one fewer miss", missedShare(*r.Replicas.Count-1, 7, 10*time.Minute), .06, 1)
	})
}

var replicaSeeds = flag.Uint64("replica-seeds", 0, "how many seeds TestTheReplicaCountAtManyScales tries")

// The true count is the fewest engines on which at most 5% of 20,000 requests miss.
func TestTheReplicaCountAtManyScales(t *testing.T) {
	if *replicaSeeds == 0 {
		t.Skip(`it is long, so "make accuracy" runs it`)
	}
	off := map[int]int{}
	for _, scale := range []float64{1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8} {
		simulated(t, fmt.Sprint(scale), func(t *testing.T) {
			rate := 2 * scale
			truth := max(int(rate/4), 1) // an engine cannot keep up with 4 a second
			for missedShare(truth, rate, time.Duration(20_000/rate)*time.Second) > .05 {
				truth++
			}
			for seed := range *replicaSeeds {
				r := sweepOf(t.Context(), t, replica(nil), like(Config{Scale: scale, Seed: seed + 1})).Replicas
				said := r.Sentences()[0]
				if r.Count == nil {
					t.Fatal(said)
				}
				by := *r.Count - truth
				if off[by]++; by != 0 && !strings.Contains(said, map[int]string{-1: "is the safe choice", 1: "only just missed"}[by]) || by*by > 1 {
					t.Errorf("the truth is %d, and seed %d gave %q", truth, seed+1, said)
				}
			}
		})
	}
	if t.Log("counts by how far off they were:", off); uint64(off[0]) < 8**replicaSeeds {
		t.Error("under 80% were right")
	}
}

func TestSizesAreDrawnTogether(t *testing.T) {
	simulated(t, "with users", func(t *testing.T) {
		var mu sync.Mutex
		var got []analysis.Size
		var prefixes []string
		r := sweepOf(t.Context(), t, gated(replica(nil), func(_ http.ResponseWriter, _ *http.Request, body string) bool {
			var request struct {
				Messages  []struct{ Role, Content string }
				MaxTokens int32 `json:"max_tokens"`
			}
			_ = json.Unmarshal([]byte(body), &request)
			mu.Lock()
			defer mu.Unlock()
			size := analysis.Size{Output: request.MaxTokens}
			for _, m := range request.Messages {
				if size.Input += int32(len(strings.Fields(m.Content))); m.Role == "system" {
					size.Cached, prefixes = size.Input, append(prefixes, m.Content)
				}
			}
			got = append(got, size)
			return false
		}), like(Config{Concurrency: []int{1}, Duration: 70 * time.Second}))
		const probes = 9
		counts := map[analysis.Size]int{}
		for _, size := range got[probes:][:usersDeck] {
			counts[size]++
		}
		if counts[mixed[0]] != usersDeck/2 || counts[mixed[2]] != usersDeck/4 || counts[mixed[3]] != usersDeck/4 {
			t.Errorf("the sizes are %v", counts)
		}
		if primed := prefixes[1]; slices.ContainsFunc(prefixes, func(p string) bool { return !strings.HasPrefix(primed, p) }) {
			t.Error("a system prompt does not begin the one that the engine was given first")
		}
		r.omits(t, "Warning")
	})
}

func TestNoReplicaCountWithoutGrounds(t *testing.T) {
	rewriting := func(from, to string) func() http.Handler {
		return func() http.Handler {
			return gated(replica(nil), func(_ http.ResponseWriter, r *http.Request, body string) bool {
				r.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(body, from, to)))
				return false
			})
		}
	}
	engineOf := func(prefillTPS float64) func() http.Handler {
		return func() http.Handler {
			return sim.New(sim.Config{Models: []sim.Model{{Name: "m", Step: 100 * time.Millisecond}}, Slots: 100, PrefillTPS: prefillTPS})
		}
	}
	for why, c := range map[string]struct {
		engine         func() http.Handler
		cfg            Config
		interruptAfter time.Duration
	}{
		"even at 0.2 requests/s, P95 TTFT missed": {engineOf(50), Config{}, time.Hour},
		"the replies were shorter":                {rewriting(`"max_tokens":20`, `"max_tokens":6`), Config{Rates: []float64{2}}, time.Hour},
		"more of each prompt was cached":          {rewriting(`"user"`, `"system"`), Config{Rates: []float64{2}}, time.Hour},
		"a count must rest on 300 requests":       {engineOf(500), Config{Rates: []float64{1}}, time.Hour},
		"the best rate ran for under 20 times":    {engineOf(500), Config{Rates: []float64{30}, Warmup: time.Second, Duration: 10 * time.Second}, time.Hour},
		"the sweep was interrupted":               {engineOf(500), Config{}, time.Minute},
	} {
		simulated(t, why, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.interruptAfter)
			defer cancel()
			c.cfg.Scale = 2
			r := sweepOf(ctx, t, c.engine(), like(c.cfg))
			if r.says(t, "No number of replicas can be given: "+why); r.Replicas.Count != nil {
				t.Errorf("the count is %d", *r.Replicas.Count)
			}
		})
	}
}

// An engine that is good up to a sharp limit needs the traffic over that limit, rounded up.
func TestTheSearchForReplicas(t *testing.T) {
	for _, rate := range []float64{.01, .3, 2, 7, 50, 3000} {
		for limit := .41; limit < 400; limit *= 1.7 {
			f := fleet{rate, 30 * time.Second}
			var levels []analysis.Level
			var steps []analysis.Step
			for p := f.next(nil, nil); p != (plan{}); p = f.next(levels, steps) {
				if steps = append(steps, analysis.Step{Rate: p.rate}); len(steps) > maxSteps+2 || arrivalsIn(p.length, p.rate) < minArrivals {
					t.Fatalf("%v a second, limit %v: step %d is %+v", rate, limit, len(steps), p)
				}
				above := func(l analysis.Level, rate float64) int { return cmp.Compare(l.Rate, rate) }
				if i, known := slices.BinarySearchFunc(levels, p.rate, above); !known {
					levels = slices.Insert(levels, i, analysis.Level{Rate: p.rate, Requests: 60, Speed: analysis.Objective{Judged: 60}, Growing: p.rate > limit})
				}
			}
			good, _ := bracket(levels, analysis.Level.Good)
			truth := math.Ceil(rate / limit)
			within(t, fmt.Sprintf("the count for %v a second, limit %v,", rate, limit), float64(f.enough(good.Rate)), truth, 1.03*truth)
		}
	}
}

func TestReadingTheRecordsCanBeInterrupted(t *testing.T) {
	simulated(t, "a pipe that does not end", func(t *testing.T) {
		pipe, writer := io.Pipe()
		defer writer.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if r := sweepOf(ctx, t, replica(nil), Config{Like: "-", Stdin: pipe}); !errors.Is(r.err, errInterrupted) {
			t.Errorf("the error is %v", r.err)
		}
	})
}
