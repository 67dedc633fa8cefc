package analysis

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

// curveOf returns the levels of one series among an engine's requests.
func curveOf(samples []*Sample, series uint32) (map[int]Level, Curve) {
	var curve Curve
	AttributeEngineTime(slices.Clone(samples), func(s *Sample, share EngineTime) {
		if s.Series == series {
			curve.Add(s, share)
		}
	})
	levels := map[int]Level{}
	for _, l := range curve.Levels(Targets{}) {
		levels[l.Concurrency] = l
	}
	return levels, curve
}

// simulate runs an engine in ticks of 10 ms, with the aggregate that gives says.
// It is the truth that curves are held to. more says how many requests to start.
func simulate(seconds float64, gives func(n int) float64, more func(now float64, running int) int) (samples []*Sample) {
	type job struct {
		start, left float64
		tokens      int
	}
	random := rand.New(rand.NewPCG(3, 4))
	var running []*job
	for tick := 0; float64(tick)/100 < seconds || len(running) > 0; tick++ {
		now := float64(tick) / 100
		if now < seconds {
			for range more(now, len(running)) {
				tokens := 50 + random.IntN(150)
				running = append(running, &job{now, float64(tokens), tokens})
			}
		}
		each := gives(len(running)) / float64(len(running)) / 100
		running = slices.DeleteFunc(running, func(j *job) bool {
			if j.left -= each; j.left > 0 {
				return false
			}
			samples = append(samples, request(j.start, now+0.01, j.tokens))
			return true
		})
	}
	return samples
}

func TestClosedLoopStepsStayApartAndTrue(t *testing.T) {
	steps := []int{1, 2, 4, 8, 10, 11, 12, 50, 55, 60}
	gives := func(n int) float64 { return float64(n) / (0.015 + 0.001*float64(n)) }
	levels, _ := curveOf(simulate(100*float64(len(steps)), gives, func(now float64, running int) int {
		if int(now)%100 >= 60 {
			return 0 // the step drains, and the engine idles
		}
		return steps[int(now)/100] - running
	}), 0)
	for _, c := range steps {
		near(t, fmt.Sprint("aggregate at ", c), levels[c].AggregateTPS, gives(c), 0.02)
	}
	if len(levels) > maxLevels {
		t.Errorf("%d levels", len(levels))
	}
}

// Concurrency times mean speed reads high when the concurrency varies during a request.
func TestRandomArrivalsNeverShowMoreThanTheEngineGives(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	levels, _ := curveOf(simulate(3000, func(int) float64 { return 100 }, func(float64, int) int {
		return random.IntN(170) / 169
	}), 0)
	if len(levels) < 6 {
		t.Fatalf("only %d levels", len(levels))
	}
	for c, l := range levels {
		near(t, fmt.Sprint("aggregate at ", c), l.AggregateTPS, 100, 0.01)
	}
}

func TestTenStreamsByHand(t *testing.T) {
	streams := func(n int, changes ...func(*meter.Record)) (samples []*Sample) {
		for range n {
			samples = append(samples, request(0, 10, 350, changes...))
		}
		return samples
	}
	other := func(samples []*Sample) []*Sample {
		for _, s := range samples {
			s.Series, s.Output = 1, 100
		}
		return samples
	}
	ofTen := func(r *meter.Record) { r.Concurrency = new(10.0) }
	for _, c := range []struct {
		name      string
		samples   []*Sample
		aggregate float64
		assumed   int
	}{
		{"all there", streams(10, ofTen), 350, 0},
		{"with no recorded concurrency", streams(10), 350, 0},
		{"most filtered out", streams(3, ofTen), 350, 3},
		{"two failed", append(streams(8), streams(2, ended(meter.OutcomeTruncated))...), 280, 0},
		{"two aborted", append(streams(8), streams(2, ended(meter.OutcomeClientAbort))...), 350, 0},
		{"beside a slower model", append(streams(6), other(streams(4))...), 250, 0},
		{"beside a slower model, half filtered out", append(streams(3, ofTen), other(streams(2, ofTen))...), 250, 3},
		{"beside embeddings", append(streams(10), streams(5, func(r *meter.Record) { r.Endpoint = "embeddings" })...), 350, 0},
	} {
		levels, curve := curveOf(c.samples, 0)
		if len(levels) != 1 || levels[10].AggregateTPS != c.aggregate || curve.Assumed != c.assumed {
			t.Errorf("%s: got %+v with %d assumed, want %v at 10", c.name, levels, curve.Assumed, c.aggregate)
		}
	}
}

func TestStepsCountTheirEdgesProRata(t *testing.T) {
	samples := []*Sample{
		request(0, 4, 999),             // all ramp-up
		request(4, 14, 160, waited(2)), // 20 a second from 6, so 80 inside
		request(14, 18, 100),
		request(18, 22, 120, ended(meter.OutcomeClientAbort)), // 60 inside
		request(11, 19, 500, ended(meter.OutcomeUpstreamError)),
	}
	steps := []Step{{Concurrency: 4, Window: Window{at(30), at(40)}}, {Concurrency: 2, Window: Window{at(10), at(20)}}}
	levels := StepLevels(samples, steps, Targets{})
	if l := levels[0]; l.Concurrency != 2 || l.AggregateTPS != 24 || l.Requests != 4 || l.Failed != 1 || l.Sparse || !levels[1].Sparse {
		t.Errorf("got %+v", levels)
	}
	got := StepThroughput(samples, steps[1:], Targets{})
	near(t, "aggregate", *got.AggregateTPS, 24, 0)
	near(t, "QPS", *got.QPS, (0.4+1+0.5)/10, 1e-9)
}

func TestLimits(t *testing.T) {
	met := func(c int, aggregate float64) Level {
		return Level{Concurrency: c, Requests: 100, AggregateTPS: aggregate, Speed: Objective{100, 5}}
	}
	missed := func(c int, aggregate float64) Level {
		return Level{Concurrency: c, Requests: 100, AggregateTPS: aggregate, Speed: Objective{100, 6}}
	}
	lucky := met(30, 900)
	lucky.Sparse = true
	for _, c := range []struct {
		name       string
		levels     []Level
		saturation int
		capacity   float64
		lowerBound bool
	}{
		{"nothing", nil, 0, 0, false},
		{"one level", []Level{met(4, 200), lucky}, 0, 0, false},
		{"no output", []Level{met(1, 0), met(2, 0)}, 0, 0, false},
		{"no speeds", []Level{{Concurrency: 1, AggregateTPS: 50}, {Concurrency: 2, AggregateTPS: 99}}, 0, 0, false},
		{"growing in small steps", []Level{met(8, 400), met(24, 1200), met(25, 1250)}, 0, 1250, true},
		{"missing while it grows", []Level{met(1, 50), met(4, 160), missed(8, 240), lucky}, 0, 160, false},
		{"a plateau", []Level{met(1, 50), met(8, 400), met(10, 500), met(11, 502), met(12, 499)}, 10, 502, false},
		{"a dip in a few requests", []Level{met(8, 400), met(12, 600), {Concurrency: 14, Requests: 4, AggregateTPS: 580}}, 0, 600, true},
		{"a collapse", []Level{met(1, 50), met(4, 180), missed(16, 90)}, 4, 180, false},
		{"always too slow", []Level{missed(1, 5), missed(2, 5)}, 1, 0, false},
	} {
		got, saturation, capacity := LimitsOf(c.levels), 0, 0.0
		if got.Saturation != nil {
			saturation = got.Saturation.Concurrency
		}
		if got.CapacityTPS != nil {
			capacity = *got.CapacityTPS
		}
		if saturation != c.saturation || capacity != c.capacity || got.CapacityIsLowerBound != c.lowerBound ||
			got.SaturationNote == "" || got.CapacityNote == "" {
			t.Errorf("%s: saturation %d, capacity %v: %+v", c.name, saturation, capacity, got)
		}
	}
}
