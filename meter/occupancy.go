package meter

import "time"

// occupancy integrates the number of requests in flight over time, so that the
// average during any one of them costs a subtraction.
type occupancy struct {
	requests int
	asOf     time.Time
	// area is in request-nanoseconds. It may wrap: only differences are used.
	area time.Duration
}

// An occupancyMark is the state of an occupancy when a request entered.
type occupancyMark struct {
	since time.Time
	area  time.Duration
}

func (o *occupancy) enter(at time.Time) occupancyMark {
	if o.requests == 0 {
		o.asOf = at
	}
	o.advance(at)
	o.requests++
	return occupancyMark{o.asOf, o.area}
}

// leave returns the average number of requests since mark, itself included.
func (o *occupancy) leave(mark occupancyMark, at time.Time) float64 {
	o.advance(at)
	average := float64(o.requests)
	if elapsed := o.asOf.Sub(mark.since); elapsed > 0 {
		average = float64(o.area-mark.area) / float64(elapsed)
	}
	o.requests--
	return average
}

// advance never goes back: goroutines bring their times slightly out of order.
func (o *occupancy) advance(to time.Time) {
	if elapsed := to.Sub(o.asOf); elapsed > 0 {
		o.area += time.Duration(o.requests) * elapsed
		o.asOf = to
	}
}
