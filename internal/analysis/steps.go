package analysis

import (
	"cmp"
	"math"
	"slices"
)

// A Step is a window in which a load test held a concurrency steady, or else a Rate of
// arrivals a second.
type Step struct {
	Concurrency int
	Rate        float64
	Window
	// Overran is set if arrivals were held back, since too many requests were in flight.
	Overran bool
	// Silent is set if the step ended with the engine giving no output to any request.
	Silent bool
}

// Overlaps reports whether any of a request ran in the step.
func (st Step) Overlaps(s *Sample) bool { return s.Timed() && st.Fraction(s) > 0 }

func byLoad(a, b Step) int {
	return cmp.Or(cmp.Compare(a.Rate, b.Rate), cmp.Compare(a.Concurrency, b.Concurrency))
}

// StepLevels returns a level for each load among the steps, the lowest first. A request
// that crosses the edge of a step adds its tokens pro rata.
func StepLevels(samples []*Sample, steps []Step, t Targets) []Level {
	levels := make([]Level, 0, len(steps))
	for steps = slices.SortedStableFunc(slices.Values(steps), byLoad); len(steps) > 0; {
		alike := 1
		for alike < len(steps) && byLoad(steps[0], steps[alike]) == 0 {
			alike++
		}
		levels, steps = append(levels, stepLevel(samples, steps[:alike], t)), steps[alike:]
	}
	return levels
}

// Levels describes the steps of a load test, without analysing anything else.
func (ds *Dataset) Levels(steps []Step) []Level {
	all, _ := ds.snapshot()
	return StepLevels(Where(all, func(s *Sample) bool { return !s.Cold(DefaultColdStart) }), steps, Targets{loadTest: true})
}

// maxStuckShare is how much of its requests' time a level may lose to abandoned ones. Their
// number would not show a hang, since a user who is stuck sends no more.
const maxStuckShare = 0.05

// stepLevel describes steps that all had the same load.
func stepLevel(samples []*Sample, steps []Step, t Targets) Level {
	b := bin{lowest: steps[0].Concurrency}
	var inFlight, lasted, stuck float64 // request-seconds
	for _, step := range steps {
		b.all.seconds += step.Seconds()
		for _, s := range Where(samples, step.Overlaps) {
			b.samples = append(b.samples, s)
			inFlight, lasted = inFlight+step.Fraction(s)*float64(s.Duration), lasted+float64(s.Duration)
			if t.Abandoned(s) {
				stuck += float64(s.Duration)
			}
			if !s.Failed() {
				b.all.tokens += step.Tokens(s.TokenSpan())
			}
		}
	}
	rate := steps[0].Rate
	if rate > 0 {
		b.lowest = max(int(math.Round(inFlight/b.all.seconds)), 1)
	}
	b.highest = b.lowest
	l := b.level(t)
	l.Rate, l.Sparse = rate, l.Requests == 0
	l.Hung = stuck > maxStuckShare*lasted || slices.ContainsFunc(steps, func(st Step) bool { return st.Silent })
	if rate > 0 {
		// The longest step best tells a trend from chance.
		longest := slices.MaxFunc(steps, func(a, b Step) int { return cmp.Compare(a.Seconds(), b.Seconds()) })
		l.Growing = longest.Overran || backlogGrows(b.samples, longest)
	}
	return l
}
