package live

import (
	"math"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/meter"
)

// requireTokens checks what the chart of throughput is given for a time.
func requireTokens(t *testing.T, c *tokenCounter, from, to, want float64) {
	t.Helper()
	got := 0.0
	for _, span := range c.spans(at(1e6)) {
		got += analysis.Window{From: at(from), To: at(to)}.Tokens(span)
	}
	if math.Abs(got-want) > 0.01 {
		t.Errorf("%v tokens from %v to %v s, want %v", got, from, to, want)
	}
}

func TestAStreamThatStallsAndIsGivenUpHasNoTokensInTheStall(t *testing.T) {
	f := newFixture(t)
	f.stream("m", 0, 41, 20)(true)
	x := f.begin(9.5, true, "text/event-stream")
	emit(x, "m", 10, 150, 50)
	f.now = 29
	f.requireText("/", "Throughput now 0 ")
	f.giveUp(x, 30)
	f.now = 30.5
	f.requireText("/", "Throughput now 0 ")
	requireTokens(t, f.page.upstreams[0].tokens, 10, 13, 150)
	requireTokens(t, f.page.upstreams[0].tokens, 13, 31, 0)
}

func TestACorrectedCountGoesWhereTheOutputWas(t *testing.T) {
	for _, correction := range []int{-40, 4, 600} {
		c := newTokenCounter(epoch)
		flow := c.flow(meter.Source{Model: "m", Start: epoch})
		for _, first := range []float64{1, 10} {
			for i := range 100 {
				flow.Gap(0)
				flow.Tokens(1, at(first+float64(i)/50))
			}
		}
		flow.Tokens(correction, at(30))
		requireTokens(t, c, 1, 3, 100+float64(correction)/2)
		requireTokens(t, c, 10, 12, 100+float64(correction)/2)
		requireTokens(t, c, 0, 40, 200+float64(correction))
		if last := c.lastOutput(); last.After(at(12)) {
			t.Errorf("a correction of %d passed for output at %v", correction, last)
		}
	}
}

func TestAWholeReplyIsChartedOverItsWaitAndCountsNowOnArrival(t *testing.T) {
	f := newFixture(t)
	f.whole("m", 10, 29.9, 400)
	f.now = 30
	f.requireText("/", "Throughput now 80.0")
	requireTokens(t, f.page.upstreams[0].tokens, 10, 20, 200)
	requireTokens(t, f.page.upstreams[0].tokens, 20, 30, 200)
}

func TestNoTokenOfADayIsLostByStreamsAtOnce(t *testing.T) {
	const streams, seconds = 4, 24 * 3600
	c := newTokenCounter(epoch)
	var all sync.WaitGroup
	for range streams {
		all.Go(func() {
			flow := c.flow(meter.Source{Model: "m", Start: epoch})
			for i := range seconds {
				flow.Gap(time.Second)
				flow.Tokens(1, at(float64(i)))
			}
		})
	}
	all.Wait()
	requireTokens(t, c, 0, 3600, streams*3600)
	requireTokens(t, c, 0, seconds, streams*seconds)
}

func TestAnEventAllocatesNothing(t *testing.T) {
	flow, now := newTokenCounter(epoch).flow(meter.Source{Model: "m", Start: epoch}), epoch
	if n := testing.AllocsPerRun(5000, func() {
		now = now.Add(300 * time.Millisecond)
		flow.Gap(0)
		flow.Tokens(1, now)
	}); n > 0 {
		t.Errorf("%v allocations for an event", n)
	}
}

func BenchmarkEvent(b *testing.B) {
	now := time.Now()
	flow := newTokenCounter(now).flow(meter.Source{Model: "m", Start: now})
	for b.Loop() {
		flow.Gap(0)
		flow.Tokens(1, now)
	}
}
