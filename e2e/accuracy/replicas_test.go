package accuracy

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
)

// mixedRequest is short chat, retrieval over a cached context, or a long answer.
func mixedRequest(random *rand.Rand) load.Request {
	cached, fresh, output := 0, 20+random.IntN(80), 8+random.IntN(16)
	switch kind := random.IntN(10); {
	case kind < 3:
		cached, fresh = 1000+random.IntN(2000), 200+random.IntN(400)
	case kind < 4:
		output = 60 + random.IntN(60)
	}
	return load.Request{Model: "m", Messages: load.Messages(load.Prose(random, cached), load.Prose(random, fresh)), MaxTokens: output}
}

func startReplica(b *testing.B, onReply func(sim.Truth)) (url string) {
	_, url = rig.StartSimulation(b, sim.Config{
		Models: []sim.Model{{Name: "m", Step: 8 * time.Millisecond, PerSlot: time.Millisecond}}, Slots: 6, PrefillTPS: 10_000, OnReply: onReply,
	})
	return url
}

// dealOut sends mixed requests at exponential intervals, each to one of the URLs at random,
// and returns how many. It shares neither its arrivals nor its sizes with the sweep.
func dealOut(b *testing.B, urls []string, rate float64, length time.Duration) (sent int) {
	var requests sync.WaitGroup
	var drivers []*load.Driver
	for _, url := range urls {
		drivers = append(drivers, load.NewDriver(url, "", nil))
	}
	random, due := rand.New(rand.NewPCG(uint64(len(urls)), 1)), time.Now()
	for end := due.Add(length); due.Before(end); due = due.Add(time.Duration(random.ExpFloat64() / rate * float64(time.Second))) {
		driver, request := drivers[random.IntN(len(drivers))], mixedRequest(random)
		time.Sleep(time.Until(due))
		sent++
		requests.Go(func() {
			if err := driver.Send(b.Context(), request); err != nil {
				b.Error(err)
			}
		})
	}
	requests.Wait()
	for _, driver := range drivers {
		driver.Close()
	}
	return sent
}

// BenchmarkReplicas records traffic through the proxy, asks the sweep for the replicas that 3.5
// times as much needs, and then runs that many engines, and one fewer. They judge by their own clocks.
// One engine's limit is about 14 requests a second, and the shares are 11 and 17: runs as short as
// these cannot tell a rate near the limit. The sweep's own tests cover those, on a simulated clock.
func BenchmarkReplicas(b *testing.B) {
	const scale, targetTPS, targetTTFT = 3.5, 50, 500 * time.Millisecond
	p := rig.StartProxy(b, rig.Binary(b), "-upstream", startReplica(b, nil))
	p.AwaitRecords(b, dealOut(b, []string{p.URL}, 10, 20*time.Second))
	answer := rig.Sweep(b, "-upstream", startReplica(b, nil), "-like", p.RecordsFile, "-scale", fmt.Sprint(scale),
		"-target-tps", fmt.Sprint(targetTPS), "-target-ttft", targetTTFT.String(), "-warmup", "1s", "-duration", "2s").Replicas
	if answer.Count == nil || *answer.Count < 2 || answer.TooFew != *answer.Count-1 {
		b.Fatalf("the answer is %q, want two or more replicas, and that one fewer would miss", answer.Sentences())
	}

	// missed returns the worse of the two shares of requests that missed a target.
	missed := func(replicas int) float64 {
		var mu sync.Mutex
		var slow, late float64
		var urls []string
		for range replicas {
			urls = append(urls, startReplica(b, func(t sim.Truth) {
				mu.Lock()
				defer mu.Unlock()
				if float64(t.OutputTokens-1)/t.Last.Sub(t.First).Seconds() < targetTPS {
					slow++
				}
				if t.First.Sub(t.Arrived) > targetTTFT {
					late++
				}
			}))
		}
		sent := dealOut(b, urls, answer.Rate, 30*time.Second)
		mu.Lock()
		defer mu.Unlock()
		return 100 * max(slow, late) / float64(sent)
	}
	enough, fewer := missed(*answer.Count), missed(*answer.Count-1)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(*answer.Count), "replicas")
	b.ReportMetric(enough, "missed_%")
	b.ReportMetric(fewer, "missed_with_one_fewer_%")
	if enough > 5 || fewer <= 5 {
		b.Errorf("%.1f%% missed on %d replicas and %.1f%% on one fewer, want 5%% between the two", enough, *answer.Count, fewer)
	}
}
