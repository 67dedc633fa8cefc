package meter_test

import (
	"slices"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A pause is a span of seconds in which the process did not run.
type pause struct{ from, to float64 }

func pausedBench(pauses ...pause) *bench {
	return newBench(meter.Config{Paused: func(from, to time.Time) (paused time.Duration) {
		for _, p := range pauses {
			paused += max(min(to.Sub(epoch), at(p.to).Sub(epoch))-max(from.Sub(epoch), at(p.from).Sub(epoch)), 0)
		}
		return paused
	}})
}

// delayed has the reads that fell into a pause come just after it.
func (p pause) delayed(reads []read) []read {
	for i := range reads {
		if reads[i].at > p.from && reads[i].at <= p.to {
			reads[i].at = p.to + 0.001
		}
	}
	return reads
}

func TestPausesOfTheProxy(t *testing.T) {
	fifty := func() []read { return steady(101, 1, 3) } // tokens a second
	blocked := func(seconds float64) []read {
		reads := fifty()
		reads[50].blocked = seconds
		return pause{2, 2 + seconds}.delayed(reads)
	}
	const noRate = "no_rate=proxy_paused output_tps=- decode_tps=- slo_output_tps=- "
	const noTTFT = "ttft_s=- time_to_answer_s=- slo_ttft=- prompt_tps=- "
	for name, c := range map[string]struct {
		pause
		script
		want string
	}{
		"in the middle":              {pause{1.5, 2.5}, reply(fifty()), "output_tps=50 no_rate=- max_gap_s~0.0205 ttft_s=1"},
		"in the middle of a wait":    {pause{0.3, 0.7}, reply(fifty()), "output_tps=50 ttft_s=1 slo_ttft=met"},
		"at the start":               {pause{0.001, 0.5}, reply(fifty()), noTTFT + "output_tps=50"},
		"over the first token":       {pause{0.9, 2.5}, reply(fifty()), noRate + noTTFT + "output_tokens=101 outcome=ok"},
		"over the last token":        {pause{2.9, 20}, reply(fifty()), noRate + "ttft_s=1 max_gap_s=0.02"},
		"over the whole stream":      {pause{0.9, 4}, reply(fifty()), noRate + noTTFT},
		"under 100 ms at an edge":    {pause{0.95, 1.04}, reply(steady(51, 1, 2)), "output_tps~51 ttft_s=1.041"},
		"under 5% at an edge":        {pause{10.9, 11.3}, reply(steady(501, 1, 11)), "output_tps~49"},
		"after the last token":       {pause{3, 5}, script{reads: fifty(), end: 5}, "output_tps=50 decode_tps=-"},
		"in a write":                 {pause{2.003, 2.4}, reply(blocked(0.43)), "output_tps=50 no_rate=-"},
		"in a write that blocks":     {pause{2.003, 2.4}, reply(blocked(0.6)), "no_rate=slow_client"},
		"that explains a miss":       {pause{2, 6}, reply(steady(41, 1, 9)), noRate + "ttft_s=1"},
		"too short to explain one":   {pause{2, 4}, reply(steady(41, 1, 9)), "output_tps=5 slo_output_tps=missed"},
		"that explains a late start": {pause{1, 2}, reply(steady(101, 2.5, 4.5)), noTTFT + "output_tps=50"},
		"too short for a late start": {pause{1, 2}, reply(steady(101, 3.5, 5.5)), "ttft_s=3.5 slo_ttft=missed"},
		"until the client has left":  {pause{2, 30}, reply(repeat(51, 1, 2, word)).abandoned(30), "output_tps=50 max_gap_s=0.02"},
		"in a hang":                  {pause{4, 5}, reply(repeat(51, 1, 2, word)).abandoned(30), "slo_output_tps=missed max_gap_s=27"},
		"before any output":          {pause{1, 30}, script{}.abandoned(30), "no_rate=proxy_paused slo_ttft=-"},
		"in a long wait for any":     {pause{1, 20}, script{}.abandoned(30), "no_rate=no_output slo_ttft=missed"},
	} {
		t.Run(name, func(t *testing.T) {
			c.delayed(c.reads)
			expect(t, pausedBench(c.pause).play(c.script), c.want)
		})
	}
}

func TestAReadMayWaitItsTurnAfterALongPause(t *testing.T) {
	reads := pause{2.9, 8.2}.delayed(steady(101, 1, 3))
	expect(t, pausedBench(pause{2.9, 8}).play(reply(reads)), "no_rate=proxy_paused")
}

func TestShortPausesAllAlongLeaveTheRate(t *testing.T) {
	var pauses []pause
	reads := steady(101, 1, 3)
	for from := 0.005; from < 4; from += 0.06 {
		pauses = append(pauses, pause{from, from + 0.048})
		pauses[len(pauses)-1].delayed(reads)
	}
	expect(t, pausedBench(pauses...).play(reply(reads)), "output_tps~50 ttft_s~1")
}

func TestAPauseIsNoGapBetweenTokens(t *testing.T) {
	p := pause{1.51, 2.51}
	b := pausedBench(p)
	b.play(reply(once(1.48, word), once(1.5, word), once(2.511, word, word, word), once(2.52, word, finish)))
	if want := []time.Duration{20 * time.Millisecond, 9 * time.Millisecond}; !slices.Equal(b.gaps, want) {
		t.Errorf("the gaps are %v, want %v", b.gaps, want)
	}
}

func TestAPauseMakesNoStreamSlowOrStalled(t *testing.T) {
	b := pausedBench(pause{7, 67})
	feed(b.begin(script{}), repeat(301, 1, 7, word)...)
	for when, want := range map[float64]meter.State{67: meter.StateStreaming, 81: meter.StateSlow, 82: meter.StateStalled} {
		if s := b.InFlight(at(when))[0]; s.State != want || (s.RecentTPS == nil) != (when == 67) {
			t.Errorf("at %v s: %+v, want %s", when, s, want)
		}
	}
}
