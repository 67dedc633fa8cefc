package analysis

import (
	"cmp"
	"fmt"
	"slices"
)

// Limits is what a curve shows of an engine's limits. Each note says, in words
// for a reader, what its figure rests on or why there is none.
type Limits struct {
	// Saturation is the concurrency beyond which aggregate TPS stops growing, or at
	// which requests queued.
	Saturation     *Point `json:"saturation"`
	SaturationNote string `json:"saturation_note"`

	// CapacityTPS is the highest aggregate TPS of a healthy level.
	CapacityTPS         *float64 `json:"capacity_tps"`
	CapacityConcurrency int      `json:"capacity_concurrency,omitempty"`
	// CapacityIsLowerBound is set if the load never went past the capacity.
	CapacityIsLowerBound bool   `json:"capacity_is_lower_bound"`
	CapacityNote         string `json:"capacity_note"`

	// GoodputCapacityTPS is the highest aggregate TPS of a good level.
	GoodputCapacityTPS          *float64 `json:"goodput_capacity_tps"`
	GoodputCapacityConcurrency  int      `json:"goodput_capacity_concurrency,omitempty"`
	GoodputCapacityIsLowerBound bool     `json:"goodput_capacity_is_lower_bound"`
	GoodputCapacityNote         string   `json:"goodput_capacity_note"`
}

// CapacitiesDiffer reports whether the goodput capacity says anything that the capacity does not.
func (l *Limits) CapacitiesDiffer() bool {
	return l.CapacityTPS != nil && (l.GoodputCapacityTPS == nil || *l.GoodputCapacityTPS != *l.CapacityTPS ||
		l.GoodputCapacityIsLowerBound != l.CapacityIsLowerBound)
}

// A Point is a place on the curve.
type Point struct {
	Concurrency  int     `json:"concurrency"`
	AggregateTPS float64 `json:"aggregate_tps"`
}

// A curve is saturated at the first level within nearPeak of its peak, provided
// that the load went at least pastKnee times as high, and that the aggregate
// grew under flatGrowth times as fast as the load on the way.
const (
	nearPeak   = 0.95
	pastKnee   = 1.15
	flatGrowth = 0.25
)

// LimitsOf reads a curve whose levels are in order of rising load. No sparse level
// gives a figure.
func LimitsOf(curve []Level) Limits {
	levels := slices.DeleteFunc(slices.Clone(curve), func(l Level) bool { return l.Sparse })
	queue := firstQueue(levels)
	var why string
	switch {
	case !slices.ContainsFunc(curve, func(l Level) bool { return l.AggregateTPS > 0 }):
		why = "no timed request gave output"
	case len(levels) < 2 && queue == nil:
		why = "it takes enough requests at two or more levels of concurrency"
	case slices.MaxFunc(levels, byAggregate).AggregateTPS == 0:
		why = "too few requests gave output"
	default:
		var l Limits
		l.findSaturation(levels, queue)
		l.findCapacity(curve)
		l.findGoodputCapacity(curve, queue)
		return l
	}
	return Limits{SaturationNote: why, CapacityNote: why, GoodputCapacityNote: why}
}

func byAggregate(a, b Level) int { return cmp.Compare(a.AggregateTPS, b.AggregateTPS) }

// firstQueue returns the lowest level at which the load was more than the engine could take.
// A queue at an engine that is giving under half of its peak shows a fault and not a limit,
// and so does a wait that is much the same at the lowest load.
func firstQueue(levels []Level) *Level {
	for i, l := range levels {
		lowest := levels[0]
		waitsAnyway := !lowest.Queued && lowest.TTFT != nil && l.TTFT != nil && 2*lowest.TTFT.P50 > l.TTFT.P50
		if (l.Growing || l.Queued && !waitsAnyway) && 2*l.AggregateTPS > slices.MaxFunc(levels, byAggregate).AggregateTPS {
			return &levels[i]
		}
	}
	return nil
}

func (l *Limits) findSaturation(levels []Level, queue *Level) {
	l.Saturation, l.SaturationNote = plateau(levels)
	if queue == nil {
		return
	}
	how := "requests arrived faster than they were served"
	if !queue.Growing {
		usual := queue // the first level with a queue may be only its draining
		for i, l := range levels {
			if l.Queued && l.Requests > usual.Requests {
				usual = &levels[i]
			}
		}
		how = fmt.Sprintf("of %d requests at once, about %d ran and the rest queued", usual.Concurrency, usual.running)
	}
	if l.Saturation != nil && l.Saturation.Concurrency < queue.Concurrency {
		l.SaturationNote += ", and the load went over the engine's limit: " + how
		return
	}
	l.Saturation, l.SaturationNote = &Point{queue.Concurrency, queue.AggregateTPS}, "the load was over the engine's limit: "+how
}

// plateau returns the point from which the aggregate is flat, and a note.
func plateau(levels []Level) (*Point, string) {
	peak := slices.MaxFunc(levels, byAggregate).AggregateTPS
	at := slices.IndexFunc(levels, func(l Level) bool { return l.AggregateTPS >= nearPeak*peak })
	knee := levels[at]
	load := float64(levels[len(levels)-1].Concurrency) / float64(knee.Concurrency)
	if load < pastKnee || peak/knee.AggregateTPS-1 > flatGrowth*(load-1) {
		return nil, "aggregate TPS had not levelled off at the highest concurrency"
	}
	if together(levels[at+1:]).Requests <= knee.Concurrency { // not even one round, so the flat part may be chance
		return nil, "too few requests ran past the peak to show that aggregate TPS had levelled off"
	}
	return &Point{knee.Concurrency, knee.AggregateTPS}, "more concurrency added about 5% or less"
}

// together adds up the counts of levels.
func together(levels []Level) (sum Level) {
	for _, l := range levels {
		sum.Requests, sum.Failed, sum.Abandoned = sum.Requests+l.Requests, sum.Failed+l.Failed, sum.Abandoned+l.Abandoned
		sum.Speed, sum.Wait, sum.Gap = sum.Speed.plus(l.Speed), sum.Wait.plus(l.Wait), sum.Gap.plus(l.Gap)
	}
	return sum
}

// best returns the level with the highest aggregate among those that pass a test, or nil.
// It also returns the levels above that one. A burst is spread thinly over many levels, so
// the sparse ones among them count as one, if together they are enough.
func best(curve []Level, passes func(Level) bool) (found *Level, higher []Level) {
	var above []Level
	for i, l := range curve {
		if !l.Sparse && passes(l) && l.AggregateTPS > 0 && (found == nil || l.AggregateTPS > found.AggregateTPS) {
			found, above = &curve[i], curve[i+1:]
		}
	}
	var sparse []Level
	for _, l := range above {
		if l.Sparse {
			sparse = append(sparse, l)
		} else {
			higher = append(higher, l)
		}
	}
	if sum := together(sparse); sum.Requests >= alwaysEnough {
		higher = append(higher, sum)
	}
	return found, higher
}

func tooSlow(l Level) bool  { return l.Speed.Breached() }
func tooLate(l Level) bool  { return l.Wait.Breached() }
func tooStill(l Level) bool { return l.Gap.Breached() }
func growing(l Level) bool  { return l.Growing }

func anySolid(curve []Level, is func(Level) bool) bool {
	return slices.ContainsFunc(curve, func(l Level) bool { return !l.Sparse && is(l) })
}

func (l *Limits) findCapacity(curve []Level) {
	top, higher := best(curve, Level.Healthy)
	if top == nil {
		switch {
		case anySolid(curve, func(l Level) bool { return l.Speed.Met() && l.Failing() }):
			l.CapacityNote = "over 5% of requests failed wherever P5 met the target"
		case anySolid(curve, func(l Level) bool { return l.Speed.Judged > 0 }):
			l.CapacityNote = "P5 missed the target at every concurrency"
		default:
			l.CapacityNote = "no request has a speed to set against the target"
		}
		return
	}
	l.CapacityTPS, l.CapacityConcurrency = new(top.AggregateTPS), top.Concurrency
	l.CapacityNote, l.CapacityIsLowerBound = l.whatBounds(curve, higher)
}

const (
	neverReached    = "the load never reached the engine's limit"
	failedElsewhere = "no limit was found, but over 5% of requests failed at other levels"
)

// whatBounds says what kept the speed from holding at the higher levels, or else that
// nothing did, and then what else went wrong.
func (l *Limits) whatBounds(curve, higher []Level) (note string, nothing bool) {
	switch {
	case slices.ContainsFunc(higher, tooSlow):
		return "P5 missed the target at a higher concurrency", false
	case slices.ContainsFunc(higher, Level.Failing):
		return "over 5% of requests failed at a higher concurrency", false
	case l.Saturation != nil:
		return "the engine saturated before P5 missed the target", false
	case together(curve).Failing() || anySolid(curve, Level.Failing):
		return failedElsewhere, true
	case together(curve).Speed.Breached() || anySolid(curve, tooSlow):
		return "no limit was found, but P5 missed the target at other levels", true
	case slices.ContainsFunc(higher, tooLate) || anySolid(curve, tooLate):
		return "no limit to the speed was found, but TTFT missed its target", true
	}
	return neverReached, true
}

// findGoodputCapacity takes no level past a queue, nor one that only ran ahead of it. The first
// requests of a burst are served at once, and have a high concurrency because the rest wait behind them.
func (l *Limits) findGoodputCapacity(curve []Level, queue *Level) {
	top, higher := best(curve, func(l Level) bool {
		return l.Good() && (queue == nil || l.Concurrency <= queue.Concurrency && !l.unsettled)
	})
	if top == nil {
		l.GoodputCapacityNote = l.CapacityNote
		if l.CapacityTPS != nil {
			healthy := slices.DeleteFunc(slices.Clone(curve), func(l Level) bool { return l.Sparse || !l.Healthy() })
			l.GoodputCapacityNote = cmp.Or(whatMissed(healthy), "no level gave output") + " wherever P5 met the target"
		}
		return
	}
	l.GoodputCapacityTPS, l.GoodputCapacityConcurrency = new(top.AggregateTPS), top.Concurrency
	if missed := whatMissed(higher); missed != "" {
		l.GoodputCapacityNote = missed + " at a higher concurrency"
		return
	}
	l.GoodputCapacityNote, l.GoodputCapacityIsLowerBound = l.whatBounds(curve, higher)
}

// whatMissed says what, other than its speed and its failures, kept a level from being good.
func whatMissed(levels []Level) string {
	switch {
	case slices.ContainsFunc(levels, tooLate):
		return "over 5% of requests missed the TTFT target"
	case slices.ContainsFunc(levels, tooStill):
		return "over 5% of requests missed the gap target"
	case slices.ContainsFunc(levels, growing):
		return "the queue kept growing"
	}
	return ""
}
