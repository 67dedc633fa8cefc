package cause

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
)

// churn plays random requests of every kind on a clock that other goroutines may move too.
func churn(t *testing.T, line *Timeline, m *Model, clock *atomic.Int64, seed uint64, requests int) {
	random := rand.New(rand.NewPCG(seed, 0))
	tick := func() time.Duration { return time.Duration(clock.Add(random.Int64N(1 << random.IntN(32)))) }
	verdict := func() slo.Verdict { return []slo.Verdict{slo.NotJudged, slo.Met, slo.Missed}[random.IntN(3)] }
	for range requests {
		prompt := Prompt{Tokens: random.IntN(1 << random.IntN(31)), NotAllText: random.IntN(9) == 0, Stream: random.IntN(3) > 0}
		r, result := line.Arrive(prompt, m, tick()), Result{Model: m, Speed: verdict(), Gap: verdict(), TTFT: verdict(), TargetTPS: 10}
		if result.OutputTokens = random.IntN(20); prompt.Stream && result.OutputTokens > 0 {
			last := tick()
			result.Gaps = new(Gaps)
			line.Output(last)
			line.Start(r, "", last)
			result.Gaps.Begin(line, m, r, last)
			for range result.OutputTokens - 1 {
				now := tick()
				line.Output(now)
				result.Gaps.Add(line, m, Gap{From: last, To: now, Length: now - last})
				last = now
			}
		}
		line.End(r, Ending(random.IntN(3)), tick())
		d := line.Diagnose(r, result)
		if missed := result.Speed == slo.Missed || result.Gap == slo.Missed; missed != slices.Contains(slo.SlowCauses, string(d.Slow)) {
			t.Errorf("the speed is %q, the gap %q and the cause %q", result.Speed, result.Gap, d.Slow)
		}
		if missed := result.TTFT == slo.Missed; missed != slices.Contains(slo.WaitCauses, string(d.Wait)) {
			t.Errorf("the TTFT is %q and the cause %q", result.TTFT, d.Wait)
		}
	}
}

func TestATimelineStaysBoundedAndComesToRest(t *testing.T) {
	var (
		m       Model
		clock   atomic.Int64
		clients sync.WaitGroup
	)
	line := &Timeline{OnInterference: func(_ map[string]string, lost time.Duration) {
		if lost <= 0 {
			t.Errorf("an interference of %v", lost)
		}
	}}
	for seed := range uint64(8) {
		clients.Go(func() { churn(t, line, &m, &clock, seed, 1500) })
	}
	clients.Wait()
	if len(line.stalls.ring) != maxStalls || len(line.pending) > 2*maxEndedPending || len(m.paces) > (maxLoadClass+1)*(maxContextClass+1) {
		t.Errorf("it keeps %d stalls, %d prompts and %d paces", len(line.stalls.ring), len(line.pending), len(m.paces))
	}
	rest := line.NoProgress(time.Duration(clock.Load()) + forgetAfter)
	if line.load.Load() != 0 || line.squaredTokens.Load() != 0 || line.inState != [ended]int{} || rest != (NoProgress{}) {
		t.Errorf("with nothing in flight, the load is %d, the states %v and no progress %v", line.load.Load(), line.inState, rest)
	}
}

// A stream outlasts the queue of silences, with no other request or scrape to empty it.
func TestTimeThatWasForgottenExplainsNothing(t *testing.T) {
	for _, c := range []struct {
		steps int
		want  Cause
	}{{maxSilences / 2, Engine}, {2 * maxSilences, Unknown}} {
		var (
			line Timeline
			m    Model
			g    Gaps
		)
		r, now := line.Arrive(Prompt{Stream: true}, &m, 0), 20*time.Millisecond
		line.Output(now)
		line.Start(r, "", now)
		g.Begin(&line, &m, r, now)
		for i := range c.steps {
			gap := 20 * time.Millisecond
			if i == 100 {
				gap = time.Minute
			}
			now += gap
			line.Output(now)
			g.Add(&line, &m, Gap{From: now - gap, To: now, Length: gap})
		}
		line.End(r, Succeeded, now)
		if got := line.Diagnose(r, Result{Model: &m, Gaps: &g, Gap: slo.Missed, TargetGap: time.Second}).Slow; got != c.want {
			t.Errorf("an early freeze in %d steps is put down to %q, want %q", c.steps, got, c.want)
		}
	}
}

// BenchmarkOutput is all that an event does here.
func BenchmarkOutput(b *testing.B) {
	const step = 20 * time.Millisecond
	var (
		line Timeline
		m    Model
		g    Gaps
	)
	g.Begin(&line, &m, line.Arrive(Prompt{Stream: true}, &m, 0), 0)
	for now := step; b.Loop(); now += step {
		line.Output(now)
		g.Add(&line, &m, Gap{From: now - step, To: now, Length: step})
	}
}
