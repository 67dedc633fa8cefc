package analysis

import (
	"maps"
	"slices"
)

// A Step is a window in which a load test held a concurrency steady.
type Step struct {
	Concurrency int
	Window
}

// Overlaps reports whether any of a request ran in the step.
func (st Step) Overlaps(s *Sample) bool { return s.Timed() && st.Fraction(s) > 0 }

// StepLevels returns a level for each concurrency among the steps. A request
// that crosses the edge of a step adds its tokens pro rata.
func StepLevels(samples []*Sample, steps []Step, t Targets) []Level {
	bins := map[int]*bin{}
	for _, step := range steps {
		b := bins[step.Concurrency]
		if b == nil {
			b = &bin{lowest: step.Concurrency, highest: step.Concurrency}
			bins[step.Concurrency] = b
		}
		b.all.seconds += step.Seconds()
		for _, s := range Where(samples, step.Overlaps) {
			b.samples = append(b.samples, s)
			if !s.Failed() {
				b.all.tokens += step.Tokens(s.TokenSpan())
			}
		}
	}
	levels := make([]Level, 0, len(bins))
	for _, concurrency := range slices.Sorted(maps.Keys(bins)) {
		l := bins[concurrency].level(t)
		l.Sparse = l.Requests == 0
		levels = append(levels, l)
	}
	return levels
}
