package accuracy

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/incident"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/meter"
)

var record = flag.Bool("record", false, "rewrite the recordings in internal/loadtest/incident/testdata")

const healthySpell = 10 * time.Second

// A crowd is users of one tenant who each send one request after another.
type crowd struct {
	tenant string
	users  int
	// Prompts and replies vary by a quarter around these.
	promptWords, replyTokens int
	// pause is the mean time between a user's requests.
	pause time.Duration
	// halfUnstreamed has every other request ask for no stream.
	halfUnstreamed bool
}

func chat(users, replyTokens int) crowd {
	return crowd{tenant: incident.Chat, users: users, promptWords: 10, replyTokens: replyTokens, pause: 50 * time.Millisecond}
}

// A staging is a healthy spell and then an incident.
type staging struct {
	healthy crowd
	during  []crowd
	length  time.Duration
	// disturb, if set, runs beside the incident until ctx ends.
	disturb func(ctx context.Context)
	truth   incident.Truth
}

func causes(all ...meter.Cause) []meter.Cause { return all }

var (
	longPrompts = incident.Truth{Slow: causes(meter.CausePrefill), Wait: causes(meter.CauseQueue, meter.CausePrompt)}
	queueing    = causes(meter.CauseQueue)
)

func BenchmarkCausesOnLlamaCpp(b *testing.B) {
	const length = 40 * time.Second
	b.Run("long_prompts", func(b *testing.B) {
		batch := crowd{tenant: incident.Batch, users: 1, promptWords: 1800, replyTokens: 3, pause: 300 * time.Millisecond, halfUnstreamed: true}
		staging{healthy: chat(3, 100), during: []crowd{chat(3, 100), batch}, length: length, truth: longPrompts}.
			run(b, rig.StartLlamaCpp(b, 4, "-c", "16384"), rig.TinyModel)
	})
	b.Run("many_users", func(b *testing.B) {
		truth := incident.Truth{Slow: causes(meter.CauseConcurrency), Wait: queueing}
		staging{healthy: chat(2, 100), during: []crowd{chat(32, 100)}, length: length, truth: truth}.run(b, rig.StartLlamaCpp(b, 32), rig.TinyModel)
	})
	b.Run("few_slots", func(b *testing.B) {
		staging{healthy: chat(2, 100), during: []crowd{chat(10, 100)}, length: length, truth: incident.Truth{Wait: queueing}}.
			run(b, rig.StartLlamaCpp(b, 2), rig.TinyModel)
	})
	b.Run("throttled", func(b *testing.B) {
		engine := rig.StartLlamaCppProcess(b, 4)
		truth := incident.Truth{Slow: causes(meter.CauseEngine), Wait: causes(meter.CauseEngine)}
		staging{healthy: chat(3, 100), during: []crowd{chat(3, 100)}, length: length, disturb: throttle(b, engine.Process), truth: truth}.
			run(b, engine.URL, rig.TinyModel)
	})
	b.Run("mixed", func(b *testing.B) {
		// Long prompts come now and then to an engine that has too many users, and too few slots for them.
		batch := crowd{tenant: incident.Batch, users: 1, promptWords: 2500, replyTokens: 3, pause: 3 * time.Second, halfUnstreamed: true}
		truth := incident.Truth{Slow: causes(meter.CausePrefill, meter.CauseConcurrency), Wait: longPrompts.Wait}
		staging{healthy: chat(2, 100), during: []crowd{chat(20, 60), batch}, length: length, truth: truth}.
			run(b, rig.StartLlamaCpp(b, 16, "-c", "131072"), rig.TinyModel)
	})
	b.Run("long_context", func(b *testing.B) {
		long := crowd{tenant: incident.Chat, users: 1, promptWords: 2500, replyTokens: 40}
		truth := incident.Truth{Slow: causes(meter.CauseContext), Wait: causes(meter.CausePrompt)}
		staging{healthy: chat(1, 100), during: []crowd{long}, length: time.Minute, truth: truth}.run(b, rig.StartLlamaCpp(b, 1, "-c", "8192"), rig.TinyModel)
	})
}

func BenchmarkCausesOnVLLM(b *testing.B) {
	b.Run("chunked_prefill", func(b *testing.B) {
		engine := rig.StartVLLM(b, "--max-num-batched-tokens", "128", "--max-num-seqs", "8")
		batch := crowd{tenant: incident.Batch, users: 1, promptWords: 1400, replyTokens: 3, pause: 500 * time.Millisecond, halfUnstreamed: true}
		staging{healthy: chat(3, 24), during: []crowd{chat(3, 24), batch}, length: 90 * time.Second, truth: longPrompts}.run(b, engine.URL, rig.SmolLM)
	})
	b.Run("preemption", func(b *testing.B) {
		// The cache holds six short requests, but only half as many long ones.
		engine := rig.StartVLLM(b, "--max-model-len", "256", "--block-size", "32", "--num-gpu-blocks-override", "16")
		truth := incident.Truth{Slow: causes(meter.CausePaused), Wait: queueing}
		staging{healthy: chat(6, 16), during: []crowd{chat(6, 100)}, length: 90 * time.Second, truth: truth}.run(b, engine.URL, rig.SmolLM)
		if engine.Metric(b, "num_preemptions_total") == 0 {
			b.Error("vLLM preempted nothing")
		}
	})
}

// throttle gives a process a quarter of each 100 ms, as a container's CPU limit would.
func throttle(b *testing.B, p *rig.Process) func(context.Context) {
	return func(ctx context.Context) {
		for ctx.Err() == nil {
			stopped := p.Signal(syscall.SIGSTOP)
			time.Sleep(75 * time.Millisecond)
			if continued := p.Signal(syscall.SIGCONT); stopped != nil || continued != nil {
				b.Errorf("throttling the engine: %v, %v", stopped, continued)
				return
			}
			time.Sleep(25 * time.Millisecond)
		}
	}
}

// run sets the targets from a first healthy spell, and stages the incident through a new proxy.
func (s staging) run(b *testing.B, upstream, model string) {
	binary := rig.Binary(b)
	trial := rig.StartProxy(b, binary, "-upstream", upstream)
	driver := load.NewDriver(trial.URL, "", nil)
	defer driver.Close()
	s.healthy.send(b, driver, model, 0, 0) // the engine's first requests are slow
	s.healthy.send(b, driver, model, 1, healthySpell/2)
	var speeds, waits []float64
	for _, r := range trial.Records(b, 2*s.healthy.users)[s.healthy.users:] {
		speeds, waits = append(speeds, *r.OutputTPS), append(waits, *r.TTFTSeconds)
	}
	speed, wait := median(speeds), median(waits)
	recording := incident.Recording{
		Truth: s.truth, TargetTPS: float64(int(10*speed/2)) / 10,
		TargetTTFT: int64(1e6 * max(3*wait, 1)), TargetGap: int64(1e6 * max(20/speed, 2)),
	}

	p := rig.StartProxy(b, binary, "-upstream", upstream, "-label-headers", "tenant="+incident.TenantHeader,
		"-target-tps", fmt.Sprint(recording.TargetTPS), "-target-ttft", fmt.Sprint(recording.TargetTTFT, "us"), "-target-gap", fmt.Sprint(recording.TargetGap, "us"))
	rec := &recorder{Transport: http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 100}, began: time.Now()}
	driver = load.NewDriver(p.URL, "", rec)
	defer driver.Close()
	s.healthy.send(b, driver, model, 2, healthySpell)
	recording.Onset = rec.now()

	var users, disturbance sync.WaitGroup
	ctx, stop := context.WithCancel(b.Context())
	if s.disturb != nil {
		disturbance.Go(func() { s.disturb(ctx) })
	}
	for i, c := range s.during {
		users.Go(func() { c.send(b, driver, model, uint64(3+i), s.length) })
	}
	users.Wait()
	stop()
	disturbance.Wait()

	records := p.Records(b, len(rec.requests))
	score := s.truth.Score(records)
	b.Logf("targets of %v tokens/s and %.1f s; %d requests; %v", recording.TargetTPS, float64(recording.TargetTTFT)/1e6, len(records), score)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(score.Misses()), "misses")
	b.ReportMetric(100*float64(score.Right)/float64(max(score.Misses(), 1)), "right_%")
	b.ReportMetric(100*float64(score.Wrong)/float64(max(score.Misses(), 1)), "wrong_%")
	if err := score.Check(); err != nil {
		b.Error(err)
	}
	if *record {
		name := strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(b.Name(), "BenchmarkCausesOn"), "/", "_"))
		rec.save(b, filepath.Join(rig.Root(), "internal/loadtest/incident/testdata", name+".json"), recording, records)
	}
}

// vocabulary is words that are a token each to both models.
var vocabulary = strings.Fields(`there was old who counted ships instead evening she narrow steps opened her beside
	window boats came first low with then bright finally slow carrying coal toward distant cities wrote down when their
	appeared how long they took pass which flags were flying asked these numbers during some hard winter three leaving`)

// prose returns so many random words, and then one that keeps the tiny model talking.
func prose(random *rand.Rand, words int) string {
	var text strings.Builder
	for range words {
		text.WriteString(" " + vocabulary[random.IntN(len(vocabulary))])
	}
	return text.String() + " forever"
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// send has each user start requests for so long, and at least one. It returns when all have ended.
func (c crowd) send(b *testing.B, driver *load.Driver, model string, seed uint64, length time.Duration) {
	until, sent := time.Now().Add(length), make([]uint64, c.users)
	driver.Run(b.Context(), load.Workload{Users: c.users, OnError: func(err error) { b.Error(err) },
		Next: func(user int) (load.Request, time.Duration, bool) {
			sent[user]++
			random := rand.New(rand.NewPCG(seed<<32|uint64(user), sent[user]))
			around := func(n int) int { return n - n/4 + random.IntN(n/2+1) }
			words := around(c.promptWords)
			return load.Request{
				Model: model, Messages: load.Messages("", prose(random, words)), MaxTokens: around(c.replyTokens), IgnoreEOS: true,
				Unstreamed: c.halfUnstreamed && sent[user]%2 == 0,
				Header:     http.Header{incident.TenantHeader: {c.tenant}, promptWordsHeader: {strconv.Itoa(words)}},
			}, time.Duration(random.Int64N(2*int64(c.pause) + 1)), sent[user] == 1 || time.Now().Before(until)
		},
	})
}
