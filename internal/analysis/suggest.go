package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A Suggestion is targets that healthy traffic meets with room to spare. A target is nil
// if too little healthy traffic has its figure.
type Suggestion struct {
	TPS         *float64 `json:"target_tps"`
	TTFTSeconds *float64 `json:"target_ttft_s"`
	// HealthyRequests is how many they rest on, and Note the rule, or why there is none.
	HealthyRequests int    `json:"healthy_requests"`
	Note            string `json:"note"`
}

const (
	// A spell is consecutive requests that are taken or left together. It has at least
	// minSpell, so that its P5 is not its slowest.
	minSpell  = 40
	maxSpells = 500
	// A spell is unusual if its P5 speed is under the median spell's divided by
	// unusualSpeed, or its P95 TTFT is over that one's times unusualWait.
	unusualSpeed = 1.5
	unusualWait  = 4

	// The margins keep an ordinary day from paging. A network's jitter would miss a TTFT under minTTFT.
	speedMargin = 0.8
	waitMargin  = 1.5
	minTTFT     = 0.25
)

// suggest takes requests in order of time.
func (t Targets) suggest(samples []*Sample) Suggestion {
	healthy := t.healthy(samples)
	s := Suggestion{HealthyRequests: len(healthy)}
	if speed := PercentilesOf(healthy, Speed); speed != nil && speed.Count >= minSpell && speed.P5 > 0 {
		s.TPS = new(twoDigits(speedMargin*speed.P5, math.Floor))
	}
	if wait := PercentilesOf(healthy, TTFT); wait != nil && wait.Count >= minSpell {
		s.TTFTSeconds = new(twoDigits(max(waitMargin*wait.P95, minTTFT), math.Ceil))
	}
	switch {
	case s.TPS != nil || s.TTFTSeconds != nil:
		s.Note = "80% of P5 speed and 1.5 times P95 TTFT, in spells with no failures, queue or slowdown"
	case len(samples) >= minSpell && len(healthy) == 0:
		s.Note = "requests failed, queued or were slowed throughout"
	default:
		s.Note = fmt.Sprintf("it takes %d healthy requests that have a speed or a TTFT", minSpell)
	}
	return s
}

// twoDigits rounds to two significant digits, in the direction of round.
func twoDigits(v float64, round func(float64) float64) float64 {
	unit := math.Pow10(int(math.Floor(math.Log10(v))) - 1)
	return Round(round(Round(v/unit)) * unit)
}

// healthy returns the requests of the spells in which nothing went wrong. Missing a target
// is not enough to spoil a spell, since the target may be what is wrong.
func (t Targets) healthy(samples []*Sample) []*Sample {
	type spell struct {
		samples     []*Sample
		speed, wait *Percentiles
	}
	var spells []spell
	var speeds, waits []float32
	for _, requests := range split(samples, min(len(samples)/minSpell, maxSpells)) {
		if t.troubled(requests) {
			continue
		}
		s := spell{requests, PercentilesOf(requests, Speed), PercentilesOf(requests, TTFT)}
		if spells = append(spells, s); s.speed != nil {
			speeds = append(speeds, float32(s.speed.P5))
		}
		if s.wait != nil {
			waits = append(waits, float32(s.wait.P95))
		}
	}
	usualSpeed, usualWait := PercentilesOfValues(speeds), PercentilesOfValues(waits)
	healthy := make([]*Sample, 0, len(samples))
	for _, s := range spells {
		if (s.speed == nil || unusualSpeed*s.speed.P5 >= usualSpeed.P50) && (s.wait == nil || s.wait.P95 <= max(unusualWait*usualWait.P50, minTTFT)) {
			healthy = append(healthy, Where(s.samples, func(s *Sample) bool { return !s.Failed() })...)
		}
	}
	return healthy
}

// troubled reports whether requests queued, or over 5% of them failed through no fault of
// their own, were abandoned, or missed for a cause that lies outside them.
func (t Targets) troubled(samples []*Sample) bool {
	outside := []meter.Cause{meter.CausePrefill, meter.CauseConcurrency, meter.CausePaused, meter.CauseEngine, meter.CauseQueue}
	bad, concurrency := 0, 0.0
	for _, s := range samples {
		concurrency += orZero(s.Concurrency) / float64(len(samples))
		if s.Failed() && s.Outcome() != meter.OutcomeClientError || t.Abandoned(s) ||
			slices.Contains(outside, slowMiss.recordedCause(s)) || slices.Contains(outside, waitMiss.recordedCause(s)) {
			bad++
		}
	}
	queued, _ := t.queueAmong(samples, concurrency)
	return queued || !slo.WithinBudget(bad, len(samples))
}

// split cuts samples into n runs of nearly equal length.
func split(samples []*Sample, n int) [][]*Sample {
	runs := make([][]*Sample, n)
	for i := range runs {
		runs[i] = samples[i*len(samples)/n : (i+1)*len(samples)/n]
	}
	return runs
}

// inOrder returns the samples by their start. It returns its argument if they already are.
func inOrder(samples []*Sample) []*Sample {
	byStart := func(a, b *Sample) int { return cmp.Compare(a.start, b.start) }
	if slices.IsSortedFunc(samples, byStart) {
		return samples
	}
	sorted := slices.Clone(samples)
	slices.SortFunc(sorted, byStart)
	return sorted
}
