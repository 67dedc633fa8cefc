package analysis

import (
	"math"
	"time"
)

// A backlog grows if, from the first third of a step to the last, it rises by minRise
// requests, by minRiseShare of the step's arrivals, and by more than chance explains.
const (
	minRise      = 3
	minRiseShare = 0.025
	// slowedTo is the share of its speed under which an engine has slowed.
	slowedTo = 0.8
)

// backlogGrows reports whether requests arrived faster than they were served. Either
// ever more wait for a first token, or the engine takes them all and gets ever slower.
// More in flight at the same speed is only long requests filling the engine.
func backlogGrows(samples []*Sample, step Step) bool {
	var waiting, inFlight [3]float64 // the mean in each third
	var begun [3][]*Sample
	length := step.To.Sub(step.From) / 3
	for i := range 3 {
		from := step.From.Add(time.Duration(i) * length)
		third := Window{from, from.Add(length)}
		share := func(from, to int64) float64 {
			return float64(max(min(to, third.To.UnixMicro())-max(from, third.From.UnixMicro()), 0)) / 1e6 / length.Seconds()
		}
		for _, s := range samples {
			waiting[i] += share(s.start, s.start+micros(s.Wait()))
			inFlight[i] += share(s.start, s.end())
			if start := s.Start(); !start.Before(third.From) && start.Before(third.To) {
				begun[i] = append(begun[i], s)
			}
		}
	}
	rises := func(n [3]float64) bool {
		least := max(minRise, minRiseShare*step.Rate*step.Seconds(), 2*math.Sqrt(n[0]))
		return n[2]-n[0] > least && min(n[1]-n[0], n[2]-n[1]) > least/4
	}
	first, last := PercentilesOf(begun[0], Speed), PercentilesOf(begun[2], Speed)
	return rises(waiting) || rises(inFlight) && first != nil && last != nil && last.P50 < slowedTo*first.P50
}
