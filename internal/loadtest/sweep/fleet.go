package sweep

import (
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
)

const (
	// minArrivals is the requests on which the search tries a rate.
	minArrivals = 60
	// maxStretch is how many times longer than -duration a step may be made to hold them.
	maxStretch = 10
	// recheckLength is how many times longer a rate is run the second time, up to maxRecheck
	// times -duration. Near an engine's limit, misses come in rare spells that a short step escapes.
	recheckLength, maxRecheck = 20, 40
)

// A fleet is replicas that share a rate of arrivals. Requests that are dealt out at random
// reach each replica as Poisson arrivals, so one engine at its share stands for them all.
type fleet struct {
	rate float64
	// duration is the least that a step is measured for.
	duration time.Duration
}

func (r *run) fleet() fleet { return fleet{r.Scale * r.traffic.Peak.Rate, r.Duration} }

// enough returns the fewest replicas of which each gets at most this rate.
func (f fleet) enough(rate float64) int { return roundUp(f.rate / rate) }

// tooFew returns the most replicas of which each gets at least this rate.
func (f fleet) tooFew(rate float64) int { return int(f.rate / rate * (1 + 1e-9)) }

func (f fleet) share(replicas int) float64 { return f.rate / float64(replicas) }

// next returns the step to take after these, or none. Once the search has closed in, it
// runs the two rates that decide the count again, since a short step can pass or miss by chance.
func (f fleet) next(levels []analysis.Level, steps []analysis.Step) plan {
	good, bad := bracket(levels, analysis.Level.Good)
	if rate := f.nextRate(good, bad); rate > 0 && len(levels) < maxSteps {
		return plan{rate: rate, length: f.length(rate)}
	}
	once := func(l *analysis.Level) bool {
		return len(slices.DeleteFunc(slices.Clone(steps), func(s analysis.Step) bool { return s.Rate != l.Rate })) == 1
	}
	switch {
	case good == nil:
		return plan{}
	case once(good):
		return plan{rate: good.Rate, length: f.recheck(good.Rate)}
	case bad != nil && f.enough(good.Rate) > 1 && once(bad) && !farOff(*bad):
		return plan{rate: bad.Rate, length: f.recheck(bad.Rate)}
	}
	return plan{}
}

func (f fleet) length(rate float64) time.Duration {
	return max(f.duration, time.Duration(minArrivals/rate*float64(time.Second)))
}

func (f fleet) recheck(rate float64) time.Duration {
	return min(recheckLength*f.length(rate), maxRecheck*f.duration)
}

// farOff reports whether most of a level's requests missed in one way.
func farOff(l analysis.Level) bool { return 2*mostMissed(l) > l.Requests }

func mostMissed(l analysis.Level) int {
	return max(l.Speed.Missed, l.Wait.Missed, l.Gap.Missed, l.Failed+l.Abandoned)
}

// nextRate returns the share of some number of replicas, or 0 if there is none left to try.
// It halves or doubles the number until one meets the targets and one misses, and then closes in.
func (f fleet) nextRate(good, bad *analysis.Level) float64 {
	first := min(minArrivals/f.duration.Seconds(), MaxRate)
	switch {
	case good == nil && bad == nil:
		if first >= f.rate {
			return first
		}
		return f.share(f.enough(first))
	case good == nil:
		lowest := first / maxStretch
		if bad.Rate <= lowest {
			return 0
		}
		return max(f.share(max(2*f.tooFew(bad.Rate), 1)), lowest)
	}
	enough := f.enough(good.Rate)
	if bad == nil {
		if rate := f.share((enough + 1) / 2); enough > 1 && rate <= MaxRate {
			return rate
		}
		return 0
	}
	tooFew := f.tooFew(bad.Rate)
	if enough-tooFew <= 1 || bad.Rate/good.Rate-1 <= closeEnough {
		return 0
	}
	return f.share((enough + tooFew) / 2)
}
