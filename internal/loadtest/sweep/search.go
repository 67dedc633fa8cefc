package sweep

import (
	"math"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
)

const (
	// MaxConcurrency bounds a step, and with maxSteps the length of a search.
	MaxConcurrency = 4096
	maxSteps       = 16
	// minGrowth is what a doubling must add for throughput to count as growing.
	minGrowth = 0.05
	// closeEnough is how near in throughput two levels must be for what lies
	// between them not to matter.
	closeEnough = 0.03
)

// search returns the concurrency to try after these levels, or 0 to stop.
//
// It doubles until throughput stops growing or the engine stops coping. A
// doubling can overshoot the capacity by half, so it then halves the gap.
func search(levels []analysis.Level) int {
	if len(levels) == 0 {
		return 1
	}
	var good, bad *analysis.Level
	for i := range levels { // each lies between the good and the bad before it
		if l := &levels[i]; l.Healthy() {
			good = l
		} else {
			bad = l
		}
	}
	switch {
	case good == nil, len(levels) >= maxSteps:
		return 0
	case bad == nil:
		stalled := len(levels) > 1 && good.AggregateTPS < (1+minGrowth)*levels[len(levels)-2].AggregateTPS
		if stalled || 2*good.Concurrency > MaxConcurrency {
			return 0
		}
		return 2 * good.Concurrency
	case bad.Concurrency-good.Concurrency <= 1, math.Abs(bad.AggregateTPS/good.AggregateTPS-1) <= closeEnough:
		return 0
	}
	return (good.Concurrency + bad.Concurrency) / 2
}
