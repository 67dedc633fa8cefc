package accuracy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/meter"
)

// BenchmarkStoppedProxy stops the proxy for 50 ms in every 100, under 20-token streams at
// 100 tokens a second. Only the fast path, which has the kernel's times, is held to a bound.
func BenchmarkStoppedProxy(b *testing.B) {
	const users, each, tokens = 10, 50, 20
	// A request starts while the proxy runs. Only a longer prompt lets its first token come during a stop.
	for _, c := range []struct {
		fast         bool
		promptTokens int
	}{{true, 1}, {false, 1}, {true, 1500}, {false, 1500}} {
		fast := c.fast
		b.Run(fmt.Sprintf("fast_path=%t,prompt=%d", fast, c.promptTokens), func(b *testing.B) {
			var truths sync.Map
			_, upstream := rig.StartSimulation(b, sim.Config{
				Models: []sim.Model{{Name: "m", Step: 10 * time.Millisecond}}, Slots: users, PrefillTPS: 100_000,
				OnReply: func(t sim.Truth) { truths.Store(t.ID, t) },
			})
			p := rig.StartProxy(b, rig.Binary(b), "-upstream", upstream, fmt.Sprint("-fast-path=", fast))
			done := make(chan struct{})
			go func() {
				defer close(done)
				sendAll(b, p, users, each, func(random *rand.Rand) load.Request {
					return load.Request{Messages: load.Messages("", load.Prose(random, c.promptTokens)), MaxTokens: tokens, IgnoreEOS: true}
				})
			}()
			p.StopRepeatedly(b, 50*time.Millisecond, 50*time.Millisecond, done)

			var read, made, errors, lateness []float64
			for _, r := range p.Records(b, users*each) {
				if r.RateSource != meter.RateObserved || r.NoRate != "" {
					b.Fatalf("rate_source is %q and no_rate %q, want an observed speed", r.RateSource, r.NoRate)
				}
				stored, _ := truths.Load(r.ID)
				truth := stored.(sim.Truth)
				speed := float64(truth.OutputTokens-1) / truth.Last.Sub(truth.First).Seconds()
				read, made, errors = append(read, *r.OutputTPS), append(made, speed), append(errors, 100*math.Abs(*r.OutputTPS/speed-1))
				lateness = append(lateness, 1000*(*r.TTFTSeconds-truth.First.Sub(truth.Arrived).Seconds()))
			}
			at := func(values []float64, q float64) float64 {
				return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
			}
			off := 100 * (at(read, .05)/at(made, .05) - 1)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(off, "p5_off_%")
			b.ReportMetric(at(errors, .95), "output_tps_%_p95")
			b.ReportMetric(at(lateness, .95), "ttft_ms_p95")
			if fast && math.Abs(off) > 2 {
				b.Errorf("P5 is %.1f tokens a second, want within 2%% of %.1f", at(read, .05), at(made, .05))
			}
		})
	}
}
