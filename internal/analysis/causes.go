package analysis

import (
	"cmp"
	"slices"

	"github.com/tpsproxy/tpsproxy/meter"
)

// These stand in for the cause of a miss that the record does not explain.
const (
	// NotRecorded is for a request that missed its own target and has no cause, as in
	// a record from before the proxy gave any.
	NotRecorded meter.Cause = "not_recorded"
	// StricterTarget is for a request that missed only a target from the [Options].
	StricterTarget meter.Cause = "stricter_target"
)

// Causes is why a group's requests missed the targets that it is judged by.
type Causes struct {
	// Slow counts the requests that missed their speed or their gap, and Wait those that
	// missed their TTFT. A request that missed both is in both.
	Slow map[meter.Cause]int `json:"slow"`
	Wait map[meter.Cause]int `json:"wait"`

	// SlowFindings and WaitFindings have an entry for each cause, the commonest first.
	SlowFindings []Finding `json:"-"`
	WaitFindings []Finding `json:"-"`
	// NoLongerMissed counts the recorded causes of requests that meet the group's targets.
	NoLongerMissed int `json:"-"`
}

// A Finding is the misses that have one cause.
type Finding struct {
	Cause              meter.Cause
	Requests, Streamed int
	// Worst is the few requests that missed by the largest factor, the worst first.
	Worst []Miss
	// Culprits is set for [meter.CausePrefill]. It has the one that slowed most requests first.
	Culprits []Culprits
}

// A Miss is one request that missed a target. Its ids are empty if its record has
// none, or if the [Dataset] did not keep them.
type Miss struct {
	Sample
	IDs
}

// worstShown is how many of the worst requests a finding has.
const worstShown = 3

// A missKind is the objectives that share a field of the record for their cause.
type missKind objectives

const (
	slowMiss = missKind(speedObjective | gapObjective)
	waitMiss = missKind(ttftObjective)
)

func (k missKind) recordedCause(s *Sample) meter.Cause {
	if k == slowMiss {
		return meter.Cause(slowCauses[s.slowCause])
	}
	return meter.Cause(waitCauses[s.waitCause])
}

// cause returns why a request missed, or "" if it did not. The proxy explained the
// targets that it had, so a cause of a missed gap is not given for a speed that it met.
func (k missKind) cause(s *Sample, t Targets) meter.Cause {
	missed := t.misses(s) & objectives(k)
	if missed == 0 {
		return ""
	}
	missedOwn, recorded := missed, k.recordedCause(s)
	if t != (Targets{}) {
		missedOwn = Targets{}.misses(s) & objectives(k)
	}
	switch {
	case missed&missedOwn != 0:
		return cmp.Or(recorded, NotRecorded)
	case missedOwn == 0 && recorded != "": // its own target has been filtered out of the record
		return recorded
	}
	return StricterTarget
}

// severity returns the factor by which a request missed.
func (k missKind) severity(s *Sample, t Targets) float64 {
	t = t.For(s)
	if k == waitMiss {
		return float64(s.Wait() / t.TTFT)
	}
	factor := orZero(t.TPS / Speed(s))
	if t.Gap > 0 {
		factor = max(factor, orZero(s.MaxGap/t.Gap))
	}
	return factor
}

// Wait is how long a request waited for its first token, whether or not that came.
func (s *Sample) Wait() float32 {
	if Known(s.TTFT) {
		return s.TTFT
	}
	return s.Duration
}

func (ds *Dataset) causesOf(samples []*Sample, t Targets) (c Causes) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	c.SlowFindings, c.WaitFindings = ds.findings(samples, slowMiss, t), ds.findings(samples, waitMiss, t)
	c.Slow, c.Wait = countsByCause(c.SlowFindings), countsByCause(c.WaitFindings)
	for _, kind := range []missKind{slowMiss, waitMiss} {
		c.NoLongerMissed += Count(samples, func(s *Sample) bool { return kind.recordedCause(s) != "" && kind.cause(s, t) == "" })
	}
	return c
}

func countsByCause(findings []Finding) map[meter.Cause]int {
	counts := map[meter.Cause]int{}
	for _, f := range findings {
		counts[f.Cause] = f.Requests
	}
	return counts
}

// A tally gathers a finding.
type tally struct {
	requests, streamed int
	worst              []rankedSample
	culprits           culpritTally
}

type rankedSample struct {
	sample   *Sample
	severity float64
}

// add takes a request. Of those that are equally bad, the first stays ahead.
func (t *tally) add(s *Sample, severity float64) {
	if t.requests++; s.Is(Streamed) {
		t.streamed++
	}
	place := len(t.worst)
	for place > 0 && severity > t.worst[place-1].severity {
		place--
	}
	if place < worstShown {
		t.worst = slices.Insert(t.worst[:min(len(t.worst), worstShown-1)], place, rankedSample{s, severity})
	}
}

func (ds *Dataset) findings(samples []*Sample, kind missKind, t Targets) (findings []Finding) {
	tallies := map[meter.Cause]*tally{}
	for _, s := range samples {
		cause := kind.cause(s, t)
		if cause == "" {
			continue
		}
		sum := tallies[cause]
		if sum == nil {
			sum = &tally{culprits: culpritTally{}}
			tallies[cause] = sum
		}
		if sum.add(s, kind.severity(s, t)); cause == meter.CausePrefill {
			sum.culprits.add(s)
		}
	}
	for cause, sum := range tallies {
		f := Finding{Cause: cause, Requests: sum.requests, Streamed: sum.streamed, Culprits: sum.culprits.byLabels(&ds.sources)}
		for _, w := range sum.worst {
			f.Worst = append(f.Worst, Miss{*w.sample, ds.worst.idsOf(w.sample)})
		}
		findings = append(findings, f)
	}
	slices.SortFunc(findings, func(a, b Finding) int { return cmp.Or(b.Requests-a.Requests, cmp.Compare(a.Cause, b.Cause)) })
	return findings
}
