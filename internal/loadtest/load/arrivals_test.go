package load

import (
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// Of the intervals of a Poisson process, e^−x are over x times the mean.
func TestPoissonIntervalsAreExponential(t *testing.T) {
	const n = 20_000
	from := time.Unix(0, 0)
	times := slices.Collect(Poisson(rand.New(rand.NewPCG(1, 2)), from, n*time.Second, n))
	if len(times) != n || !slices.IsSortedFunc(times, time.Time.Compare) || times[0].Before(from) || !times[n-1].Before(from.Add(n*time.Second)) {
		t.Fatalf("%d times from %v to %v, or out of order", len(times), times[0], times[len(times)-1])
	}
	for _, x := range []float64{.1, 1, 3} {
		over := 0.0
		for i := range n - 1 {
			if times[i+1].Sub(times[i]).Seconds() > x {
				over++
			}
		}
		if want := math.Exp(-x); math.Abs(over/n-want) > .01 {
			t.Errorf("%.3f of the intervals are over %v s, want %.3f", over/n, x, want)
		}
	}
}

// tenSeconds is an engine that takes so long.
type tenSeconds struct{}

func (tenSeconds) RoundTrip(*http.Request) (*http.Response, error) {
	<-time.After(10 * time.Second)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestArrivalsWaitOnlyForTheLimitInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at := func(seconds time.Duration) time.Time { return time.Now().Add(seconds * time.Second) }
		due, ended := []time.Time{at(1), at(2), at(3), at(30)}, make(chan time.Duration, 4)
		heldBack := NewDriver("http://localhost", "", tenSeconds{}).Offer(t.Context(), Arrivals{
			Due: slices.Values(due), Now: time.Now, Next: func() Request { return Request{} }, MaxInFlight: 2,
			OnEnd: func(a Arrival) { ended <- a.Late },
		})
		late := []time.Duration{<-ended, <-ended, <-ended, <-ended}
		if !heldBack.Equal(due[2]) || !slices.Equal(late, []time.Duration{0, 0, 8 * time.Second, 0}) {
			t.Errorf("held back from %v, and late by %v", heldBack, late)
		}
	})
}
