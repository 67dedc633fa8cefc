package demo

import (
	"context"
	"math"
	"time"
)

// An incident is trouble that the demo stages.
type incident string

const (
	noIncident  incident = ""
	longPrompts incident = "long prompts" // one user's prompts freeze every other stream
	throttled   incident = "throttled"    // every step takes longer, at the usual load
	crowd       incident = "crowd"        // there are far more users than slots
)

// The time between incidents lets the live page, which judges the last 30 s, show health again.
const (
	firstIncident  = 25 * time.Second
	incidentLength = 15 * time.Second
	period         = 75 * time.Second

	throttleFactor = 3
)

// The users are numbered: first the regular ones, then the one with long prompts, then the crowd.
const (
	minRegularUsers = 4
	maxRegularUsers = 16
	batchUser       = maxRegularUsers
	allUsers        = 80
)

// incidentAt returns what is being staged at a time since the start.
func incidentAt(since time.Duration) incident {
	if since -= firstIncident; since < 0 || since%period >= incidentLength {
		return noIncident
	}
	order := []incident{longPrompts, throttled, crowd}
	return order[int(since/period)%len(order)]
}

// active reports whether a user sends requests at a time since the start.
func active(user int, since time.Duration) bool {
	switch {
	case user == batchUser:
		return incidentAt(since) == longPrompts
	case user > batchUser:
		return incidentAt(since) == crowd
	}
	return float64(user) < regularUsers(since)
}

// regularUsers is a wave that peaks 10 s before each incident, so that the meter has seen
// the engine healthy at the load that the incident finds.
func regularUsers(since time.Duration) float64 {
	phase := 2 * math.Pi * (since - firstIncident + 10*time.Second).Seconds() / period.Seconds()
	return minRegularUsers + (maxRegularUsers-minRegularUsers)*(1+math.Cos(phase))/2
}

// throttle sets the engine's slowdown by the schedule, each second, until ctx ends.
func throttle(ctx context.Context, began time.Time, slowDown func(factor float64)) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if incidentAt(time.Since(began)) == throttled {
			slowDown(throttleFactor)
		} else {
			slowDown(1)
		}
	}
}
