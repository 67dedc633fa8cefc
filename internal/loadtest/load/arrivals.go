package load

import (
	"context"
	"iter"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Poisson returns n times in order, within length of from. They are the arrivals of a
// Poisson process that had just so many, so they bunch by chance and their rate is exact.
func Poisson(random *rand.Rand, from time.Time, length time.Duration, n int) iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		rest := 1.0 // the share of length that is still to come
		for left := n; left > 0; left-- {
			rest *= math.Pow(1-random.Float64(), 1/float64(left)) // up to the first of so many uniform times
			if !yield(from.Add(min(time.Duration((1-rest)*float64(length)), length-1))) {
				return
			}
		}
	}
}

// Arrivals are requests that are sent when they are due, whatever became of earlier ones.
type Arrivals struct {
	// Due is in order, by the clock Now.
	Due  iter.Seq[time.Time]
	Now  func() time.Time
	Next func() Request
	// MaxInFlight bounds the requests at once. Further ones leave late.
	MaxInFlight int
	// OnEnd is told of each request that was sent, once it is over. It is called concurrently.
	OnEnd func(Arrival)
}

// An Arrival is a request that is over.
type Arrival struct {
	Request
	Due time.Time
	// Late is how long after Due it left.
	Late time.Duration
	Err  error
}

type dueKey struct{}

// Due returns when the request with this context was due, if it is one of [Arrivals].
func Due(ctx context.Context) (due time.Time, ok bool) {
	due, ok = ctx.Value(dueKey{}).(time.Time)
	return due, ok
}

// Offer returns when every arrival is over or ctx has ended. It returns when the
// first request was due that MaxInFlight held back, or zero if none was.
func (d *Driver) Offer(ctx context.Context, a Arrivals) (heldBack time.Time) {
	var requests sync.WaitGroup
	defer requests.Wait()
	inFlight := make(chan struct{}, a.MaxInFlight)
	for due := range a.Due {
		r := a.Next() // before the wait, so that making it does not make it late
		if !sleep(ctx, due.Sub(a.Now())) {
			break
		}
		if len(inFlight) == a.MaxInFlight && heldBack.IsZero() {
			heldBack = due
		}
		select {
		case inFlight <- struct{}{}:
		case <-ctx.Done():
			return heldBack
		}
		requests.Go(func() {
			late := a.Now().Sub(due)
			err := d.Send(context.WithValue(ctx, dueKey{}, due), r)
			<-inFlight
			a.OnEnd(Arrival{r, due, late, err})
		})
	}
	return heldBack
}
