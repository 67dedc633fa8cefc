package analysis

import (
	"cmp"
	"slices"
)

// Limits is what a curve shows of an engine's limits. Each note says, in words
// for a reader, what its figure rests on or why there is none.
type Limits struct {
	// Saturation is the concurrency beyond which aggregate TPS stops growing.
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

// LimitsOf reads a curve, leaving out its sparse levels.
func LimitsOf(curve []Level) Limits {
	levels := slices.DeleteFunc(slices.Clone(curve), func(l Level) bool { return l.Sparse })
	var why string
	switch {
	case !slices.ContainsFunc(curve, func(l Level) bool { return l.AggregateTPS > 0 }):
		why = "no timed request gave output"
	case len(levels) < 2:
		why = "it takes enough requests at two or more levels of concurrency"
	case slices.MaxFunc(levels, byAggregate).AggregateTPS == 0:
		why = "too few requests gave output"
	default:
		var l Limits
		l.findSaturation(levels)
		l.findCapacity(levels)
		return l
	}
	return Limits{SaturationNote: why, CapacityNote: why}
}

func byAggregate(a, b Level) int { return cmp.Compare(a.AggregateTPS, b.AggregateTPS) }

func (l *Limits) findSaturation(levels []Level) {
	peak := slices.MaxFunc(levels, byAggregate).AggregateTPS
	knee := levels[slices.IndexFunc(levels, func(l Level) bool { return l.AggregateTPS >= nearPeak*peak })]
	load := float64(levels[len(levels)-1].Concurrency) / float64(knee.Concurrency)
	if load < pastKnee || peak/knee.AggregateTPS-1 > flatGrowth*(load-1) {
		l.SaturationNote = "aggregate TPS had not levelled off at the highest concurrency"
		return
	}
	beyond := 0
	for _, level := range levels {
		if level.Concurrency > knee.Concurrency {
			beyond += level.Requests
		}
	}
	if beyond <= knee.Concurrency { // not even one round, so the flat part may be chance
		l.SaturationNote = "too few requests ran past the peak to show that aggregate TPS had levelled off"
		return
	}
	l.Saturation = &Point{knee.Concurrency, knee.AggregateTPS}
	l.SaturationNote = "more concurrency added about 5% or less"
}

func (l *Limits) findCapacity(levels []Level) {
	healthy := slices.DeleteFunc(slices.Clone(levels), func(l Level) bool { return !l.Healthy() || l.AggregateTPS == 0 })
	if len(healthy) == 0 {
		switch {
		case slices.ContainsFunc(levels, func(l Level) bool { return l.Speed.Met() && l.Failing() }):
			l.CapacityNote = "over 5% of requests failed wherever P5 met the target"
		case slices.ContainsFunc(levels, func(l Level) bool { return l.Speed.Judged > 0 }):
			l.CapacityNote = "P5 missed the target at every concurrency"
		default:
			l.CapacityNote = "no request has a speed to set against the target"
		}
		return
	}
	best := slices.MaxFunc(healthy, byAggregate)
	higher := slices.DeleteFunc(slices.Clone(levels), func(l Level) bool { return l.Concurrency <= best.Concurrency })
	l.CapacityTPS, l.CapacityConcurrency = &best.AggregateTPS, best.Concurrency
	switch {
	case slices.ContainsFunc(higher, func(l Level) bool { return l.Speed.Breached() }):
		l.CapacityNote = "P5 missed the target at a higher concurrency"
	case slices.ContainsFunc(higher, Level.Failing):
		l.CapacityNote = "over 5% of requests failed at a higher concurrency"
	case l.Saturation != nil:
		l.CapacityNote = "the engine saturated before P5 missed the target"
	default:
		l.CapacityIsLowerBound = true
		l.CapacityNote = "the load never reached the engine's limit"
	}
}
