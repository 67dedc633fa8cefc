// Package accuracy compares the built binary's records with what engines did by
// their own clocks. These are benchmarks, since they depend on the machine:
//
//	make accuracy
package accuracy

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/meter"
)

// deviations collects absolute errors, by the name of a figure and its unit.
type deviations map[string][]float64

func (d deviations) add(name string, deviation float64) {
	d[name] = append(d[name], math.Abs(deviation))
}

func (d deviations) addPercent(name string, got, want float64) { d.add(name+"_%", 100*(got/want-1)) }

// addEngineClock takes the truth from the engine's timings, which a record keeps.
// They leave the queue out, so TTFT is compared only for a request that ran alone.
func (d deviations) addEngineClock(b *testing.B, r meter.Record, alone bool) {
	if r.RateSource != meter.RateObserved {
		b.Fatalf("rate_source is %q and no_rate %q, want an observed speed", r.RateSource, r.NoRate)
	}
	if *r.OutputTokens < 100 {
		b.Fatalf("the reply has %d tokens, want at least 100", *r.OutputTokens)
	}
	d.addPercent("output_tps", *r.OutputTPS, *r.EngineOutputTPS)
	if alone {
		d.add("ttft_ms", 1000*(*r.TTFTSeconds - float64(*r.InputTokens-*r.CachedTokens) / *r.PromptTPS))
	}
}

// limit fails the run if any deviation is over the bound.
func (d deviations) limit(b *testing.B, bound float64) {
	for name, all := range d {
		if worst := slices.Max(all); worst > bound {
			b.Errorf("%s is off by %.1f, want at most %v", name, worst, bound)
		}
	}
}

// report fails the run if speed misses the accuracy that the docs promise.
func (d deviations) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for name, all := range d {
		slices.Sort(all)
		median, p99 := all[len(all)/2], all[int(math.Ceil(.99*float64(len(all))))-1]
		b.ReportMetric(median, name+"_p50")
		b.ReportMetric(p99, name+"_p99")
		if name == "output_tps_%" {
			if b.ReportMetric(float64(len(all)), "replies"); median > .5 || p99 > 2 {
				b.Errorf("output_tps is off by %.3f%% at the median and %.3f%% at P99, want at most 0.5%% and 2%%", median, p99)
			}
		}
	}
}

// drive has each user send so many requests, and returns their records.
func drive(b *testing.B, upstream string, users, each int, next func(*rand.Rand) load.Request) []meter.Record {
	p := rig.StartProxy(b, rig.Binary(b), "-upstream", upstream)
	sendAll(b, p, users, each, next)
	return p.Records(b, users*each)
}

func sendAll(b *testing.B, p *rig.Proxy, users, each int, next func(*rand.Rand) load.Request) {
	driver := load.NewDriver(p.URL, "", nil)
	defer driver.Close()
	sent := make([]uint64, users)
	driver.Run(b.Context(), load.Workload{Users: users, OnError: func(err error) { b.Error(err) },
		Next: func(user int) (load.Request, time.Duration, bool) {
			sent[user]++
			random := rand.New(rand.NewPCG(uint64(user), sent[user]))
			return next(random), time.Duration(random.Int64N(int64(min(users, 100)) * int64(10*time.Millisecond))), sent[user] <= uint64(each)
		},
	})
}

func BenchmarkSimulation(b *testing.B) {
	for _, c := range []struct {
		name        string
		users, each int
		step        time.Duration
	}{{"idle", 1, 100, 4 * time.Millisecond}, {"200_streams", 200, 5, 20 * time.Millisecond}} {
		b.Run(c.name, func(b *testing.B) {
			var truths sync.Map
			_, upstream := rig.StartSimulation(b, sim.Config{
				Models: []sim.Model{{Name: "m", Step: c.step}}, Slots: c.users, PrefillTPS: 10_000,
				OnReply: func(t sim.Truth) { truths.Store(t.ID, t) },
			})
			d := deviations{}
			for _, r := range drive(b, upstream, c.users, c.each, func(random *rand.Rand) load.Request {
				return load.Request{Messages: load.Messages("", load.Prose(random, 500)), MaxTokens: 100 + random.IntN(100), NoUsage: random.IntN(4) == 0}
			}) {
				stored, _ := truths.Load(r.ID)
				truth := stored.(sim.Truth)
				d.add("ttft_ms", 1000*(*r.TTFTSeconds-truth.First.Sub(truth.Arrived).Seconds()))
				if r.TokenSource == meter.TokensEstimated {
					d.addPercent("estimate", float64(*r.OutputTokens), float64(truth.OutputTokens))
				} else {
					d.addPercent("output_tps", *r.OutputTPS, float64(truth.OutputTokens-1)/truth.Last.Sub(truth.First).Seconds())
				}
			}
			d.report(b)
		})
	}
}

func BenchmarkLlamaCpp(b *testing.B) {
	for _, c := range []struct {
		name        string
		users, each int
	}{{"idle", 1, 100}, {"200_streams", 200, 1}} {
		b.Run(c.name, func(b *testing.B) {
			d, upstream := deviations{}, rig.StartLlamaCpp(b, c.users)
			checkSlots(b, upstream, c.users)
			for _, r := range drive(b, upstream, c.users, c.each, func(random *rand.Rand) load.Request {
				return load.Request{Messages: load.Messages("", load.Prose(random, 3)+". Tell me a story."), MaxTokens: 200}
			}) {
				d.addEngineClock(b, r, c.users == 1)
			}
			d.report(b)
		})
	}
}

// checkSlots makes sure that the streams will run at once, and not queue.
func checkSlots(b *testing.B, upstream string, want int) {
	var props struct {
		Slots int `json:"total_slots"`
	}
	text, err := rig.Get(upstream + "/props")
	if err == nil {
		err = json.NewDecoder(strings.NewReader(text)).Decode(&props)
	}
	if err != nil {
		b.Fatalf("reading /props: %v", err)
	}
	if props.Slots != want {
		b.Fatalf("the engine has %d slots, want %d", props.Slots, want)
	}
}
