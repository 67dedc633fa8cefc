package sweep

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
)

const (
	// MaxRate bounds the arrivals a second, each of which makes a connection.
	MaxRate = 1000
	// The generator fell behind if over 1% of a step's requests left later than lateAfter.
	lateAfter = 50 * time.Millisecond
)

// lateness is how well the generator kept to the times of one step.
type lateness struct {
	rate       float64
	sent, late int
	worst      time.Duration
}

func (l *lateness) add(late time.Duration) {
	if l.sent, l.worst = l.sent+1, max(l.worst, late); late > lateAfter {
		l.late++
	}
}

// arrivalsIn rounds up, so that the load is never under the rate.
func arrivalsIn(length time.Duration, rate float64) int { return roundUp(rate * length.Seconds()) }

// roundUp is not misled by the error of a float.
func roundUp(v float64) int { return int(math.Ceil(v * (1 - 1e-9))) }

// offerArrivals sends requests at Poisson times, and reports whether the limit on those in
// flight held any back before the step's end.
func (r *run) offerArrivals(ctx context.Context, step *liveStep) (overran bool) {
	var (
		random = rand.New(rand.NewPCG(r.Seed, arrivalStream+uint64(len(r.steps))))
		length = step.To.Sub(step.From)

		mu      sync.Mutex // guards the rest
		pending = arrivalsIn(r.Warmup, step.Rate) + arrivalsIn(length, step.Rate)
		kept    = lateness{rate: step.Rate}
	)
	heldBack := r.driver.Offer(ctx, load.Arrivals{
		Now: r.Now, Next: r.nextRequest, MaxInFlight: MaxConcurrency,
		Due: func(yield func(time.Time) bool) {
			for from, part := step.From.Add(-r.Warmup), r.Warmup; ; from, part = from.Add(part), length {
				for due := range load.Poisson(random, from, part, arrivalsIn(part, step.Rate)) {
					if !yield(due) {
						return
					}
				}
			}
		},
		OnEnd: func(a load.Arrival) {
			if a.Err == nil {
				r.replies.asked(a.Request)
			} else if ctx.Err() == nil {
				step.fail(a.Err)
			}
			if !a.Due.Before(step.To) {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			kept.add(a.Late)
			if pending--; pending == 0 && ctx.Err() == nil {
				time.AfterFunc(step.To.Sub(r.Now()), step.stop)
			}
		},
	})
	if overran = !heldBack.IsZero() && heldBack.Before(step.To); !overran && 100*kept.late > kept.sent {
		r.late = append(r.late, kept)
	}
	return overran
}
