package deploy

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// falseAlarms counts how often the P5 alert would start to fire with so many
// requests a minute, 4% of them slow by chance. It restates the rule in Go,
// because promtool is too slow for months.
func falseAlarms(perMinute float64, length time.Duration) (alarms int) {
	const step = 30 * time.Second
	random := rand.New(rand.NewPCG(1, 2))
	requests, misses := []float64{0}, []float64{0}
	within := func(totals []float64, window time.Duration) float64 {
		now := len(totals) - 1
		return totals[now] - totals[max(now-int(window/step), 0)]
	}
	significant := func(window time.Duration) bool {
		n, missed := within(requests, window), within(misses, window)
		return missed >= 5 && missed > 0.05*n+2*math.Sqrt(0.0475*n)
	}
	var n, missed float64
	var lastClear, firesUntil time.Duration
	for at := step; at <= length; at += step {
		for ; n < perMinute*at.Minutes(); n++ {
			if random.Float64() < 0.04 {
				missed++
			}
		}
		requests, misses = append(requests, n), append(misses, missed)
		breach := significant(5*minute) && significant(hour) ||
			significant(30*minute) && significant(6*hour) && within(requests, 30*minute) < 120
		switch {
		case !breach:
			lastClear = at
		case at <= firesUntil:
			firesUntil = at + 5*minute
		case at-lastClear > 2*minute:
			alarms, firesUntil = alarms+1, at+5*minute
		}
	}
	return alarms
}

func TestFalseAlarmsAreRare(t *testing.T) {
	const months = 12
	for _, perMinute := range []float64{0.5, 1, 2, 4, 6, 10, 20, 60} {
		perMonth := float64(falseAlarms(perMinute, months*30*day)) / months
		t.Logf("%4g requests a minute: %.2f false alarms in 30 days", perMinute, perMonth)
		if perMonth > 2 {
			t.Errorf("%g requests a minute give %.2f false alarms in 30 days, want at most 2", perMinute, perMonth)
		}
	}
}
