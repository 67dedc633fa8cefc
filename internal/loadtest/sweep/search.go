package sweep

import (
	"cmp"
	"math"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
)

const (
	// MaxConcurrency bounds the requests in flight.
	MaxConcurrency = 4096
	// maxSteps bounds the loads that a search tries for one limit. The goodput
	// capacity, which begins with those, may take half as many more.
	maxSteps = 16
	// minGrowth is what a doubling must add for throughput to count as growing.
	minGrowth = 0.05
	// closeEnough is how near two levels must be for what lies between them not to matter.
	closeEnough = 0.03
)

// search returns the concurrency to try after these levels, which have the lowest
// first, or 0 to stop. It finds the capacity, and then the goodput capacity.
//
// It doubles until throughput stops growing or the engine stops coping. A
// doubling can overshoot a limit by half, so it then halves the gap.
func search(levels []analysis.Level) int {
	switch {
	case len(levels) == 0:
		return 1
	case len(levels) < maxSteps:
		return cmp.Or(double(levels), between(bracket(levels, analysis.Level.Healthy)), between(bracket(levels, analysis.Level.Good)))
	case len(levels) < maxSteps+maxSteps/2:
		return between(bracket(levels, analysis.Level.Good))
	}
	return 0
}

// bracket returns the lowest level that fails a test, and the one before it. Either may be nil.
func bracket(levels []analysis.Level, passes func(analysis.Level) bool) (good, bad *analysis.Level) {
	for i := range levels {
		if !passes(levels[i]) {
			return good, &levels[i]
		}
		good = &levels[i]
	}
	return good, nil
}

func double(levels []analysis.Level) int {
	top, bad := bracket(levels, analysis.Level.Healthy)
	if bad != nil || 2*top.Concurrency > MaxConcurrency {
		return 0
	}
	half := slices.IndexFunc(levels, func(l analysis.Level) bool { return 2*l.Concurrency == top.Concurrency })
	if half >= 0 && top.AggregateTPS < (1+minGrowth)*levels[half].AggregateTPS {
		return 0
	}
	return 2 * top.Concurrency
}

func between(good, bad *analysis.Level) int {
	if good == nil || bad == nil || bad.Concurrency-good.Concurrency <= 1 || math.Abs(bad.AggregateTPS/good.AggregateTPS-1) <= closeEnough {
		return 0
	}
	return (good.Concurrency + bad.Concurrency) / 2
}
