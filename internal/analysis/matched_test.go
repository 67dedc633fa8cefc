package analysis

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A day is traffic on an engine whose speed and TTFT follow from the load and the prompt.
type day struct {
	requests int
	// load and prompt are the medians of the concurrency and the prompt's size.
	load, prompt float64
	// speed and wait multiply the engine's figures.
	speed, wait float64
}

// samples gives each request 10% of noise of its own, and 5% that twenty in a row share.
func (d day) samples(seed uint64) (samples []*Sample) {
	random := rand.New(rand.NewPCG(seed, 9))
	around := func(median, spread float64) float64 { return median * math.Exp(spread*random.NormFloat64()) }
	var shared float64
	for i := range d.requests {
		if i%20 == 0 {
			shared = around(1, 0.05)
		}
		load, input := max(around(d.load, 0.6), 1), around(d.prompt, 0.9)
		samples = append(samples, new(SampleOf(&meter.Record{
			Time: at(float64(i)), DurationSeconds: 5, InputTokens: new(int(input) + 1), Concurrency: &load,
			OutputTPS:   new(around(d.speed*shared/(0.01+0.002*load+2e-7*input), 0.1)),
			TTFTSeconds: new(around(d.wait/shared*(0.02+input/5000)*(1+load/20), 0.1)),
		})))
	}
	return samples
}

func TestLikeForLikeFindsTheEnginesChangeUnderAChangeOfTraffic(t *testing.T) {
	before := day{2000, 4, 500, 1, 1}.samples(1)
	for name, d := range map[string]day{
		"the same engine, busier":  {2000, 10, 1500, 1, 1},
		"slower, on a quieter day": {2000, 2, 300, 0.85, 1.3},
		"faster, on a busier day":  {2000, 10, 1500, 1.1, 0.8},
	} {
		after := d.samples(2)
		if raw := PercentilesOf(after, Speed).P50 / PercentilesOf(before, Speed).P50; math.Abs(raw-d.speed) < 0.15 {
			t.Fatalf("%s: the traffic hides nothing: the median speed is %v of what it was", name, raw)
		}
		l := likeForLike(before, after)
		near(t, name+": speed", 1+l.Speed.Change, d.speed, 0.025)
		near(t, name+": TTFT", 1+l.TTFT.Change, d.wait, 0.025)
		if same := d.speed == 1; l.Speed.WithinNoise != same || l.TTFT.WithinNoise != same || len(l.Classes) < 4 {
			t.Errorf("%s: speed %+v, TTFT %+v, %d classes", name, l.Speed, l.TTFT, len(l.Classes))
		}
	}
}

func TestLikeForLikeByHand(t *testing.T) {
	run := func(classes ...[3]float64) (samples []*Sample) {
		for _, c := range classes { // requests, concurrency, speed
			for range int(c[0]) {
				samples = append(samples, new(SampleOf(&meter.Record{InputTokens: new(100), Concurrency: &c[1], OutputTPS: &c[2]})))
			}
		}
		return samples
	}
	// The weights are 30×10/40 and 10×30/40, so the change is √(0.9 × 0.4) − 1. Nothing matches 64.
	l := likeForLike(run([3]float64{30, 1, 100}, [3]float64{10, 8, 50}), run([3]float64{10, 1, 90}, [3]float64{30, 8, 20}, [3]float64{10, 64, 1}))
	if m := l.Speed; m.Change != -0.4 || m.Requests != 40 || m.BaselineRequests != 40 || m.Share != 0.8 || l.TTFT != nil {
		t.Errorf("got %+v and %+v", m, l.TTFT)
	}
	if len(l.Classes) != 2 || l.Classes[0].Speed.Change != -0.1 || l.Classes[1].Speed.Change != -0.6 || *l.Classes[1].Concurrency != (Range{5, 16}) {
		t.Errorf("got %+v", l.Classes)
	}
	if l := likeForLike(run([3]float64{50, 1, 100}), run([3]float64{50, 8, 50})); l.Speed != nil {
		t.Errorf("with no load in common: %+v", l.Speed)
	}
}

func TestChanceIsSeldomCalledAChangeAndAChangeSeldomChance(t *testing.T) {
	const trials = 100
	for _, requests := range []int{100, 600} {
		var falseMatch, falseP50, falseP5, missed int
		for seed := range uint64(trials) {
			before, again := day{requests, 4, 500, 1, 1}.samples(3*seed), day{requests, 4, 500, 1, 1}.samples(3*seed+1)
			was, is := distributionOf(before, Speed), distributionOf(again, Speed)
			differs := func(percentile int) int {
				a, b := PercentilesOf(before, Speed).At(percentile), PercentilesOf(again, Speed).At(percentile)
				return oneIf(!withinNoise(*a, *b, was.marginAt(percentile), is.marginAt(percentile)))
			}
			falseP50, falseP5 = falseP50+differs(50), falseP5+differs(5)
			falseMatch += oneIf(!likeForLike(before, again).Speed.WithinNoise)
			missed += oneIf(likeForLike(before, day{requests, 4, 500, 0.85, 1}.samples(3*seed+2)).Speed.WithinNoise)
		}
		t.Logf("%d requests, %d trials: chance called a change %d times like for like, %d at P50, %d at P5; a fall of 15%% missed %d times",
			requests, trials, falseMatch, falseP50, falseP5, missed)
		if max(falseMatch, falseP50, falseP5) > trials/10 || missed > trials/20 {
			t.Error("want at most 10% and 5%")
		}
	}
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}
