package socket

import (
	"testing"
	"time"
)

func TestAClockKeepsStepsOfTheWallClockOut(t *testing.T) {
	const ms, wallAtStart = time.Millisecond, 1_800_000_000 * time.Second
	// A read's times are monotonic. The steps are the sums of those made by then.
	type read struct {
		arrived, stepThen, at, stepNow time.Duration
		cut, unstamped                 bool
		want                           time.Duration
	}
	for name, reads := range map[string][]read{
		"a late read":         {{arrived: 10 * ms, at: 60 * ms, want: 10 * ms}},
		"no stamp":            {{unstamped: true, at: 60 * ms, want: 60 * ms}},
		"stamps out of order": {{arrived: 20 * ms, at: 30 * ms, want: 20 * ms}, {arrived: 19 * ms, at: 31 * ms, want: 20 * ms}},
		"a step forward after the stamp": {
			{arrived: 50 * ms, at: 60 * ms, stepNow: 20 * ms, want: 60 * ms},
			{arrived: 70 * ms, stepThen: 20 * ms, at: 90 * ms, stepNow: 20 * ms, want: 70 * ms},
		},
		"a step back after the stamp":  {{arrived: 10 * ms, at: 60 * ms, stepNow: -20 * ms, want: 60 * ms}},
		"a step back before the stamp": {{arrived: 10 * ms, stepThen: -time.Hour, at: 60 * ms, stepNow: -time.Hour, want: 60 * ms}},
		"a step that was undone":       {{arrived: 10 * ms, stepThen: time.Hour, at: 60 * ms, want: 60 * ms}},
		"a step after two stamps": {
			{arrived: 10 * ms, at: 60 * ms, stepNow: -20 * ms, cut: true, want: 60 * ms},
			{arrived: 50 * ms, at: 90 * ms, stepNow: -20 * ms, want: 90 * ms},
		},
	} {
		clock := newClock(instant{wall: int64(wallAtStart)})
		for i, r := range reads {
			stamp := wallAtStart + r.arrived + r.stepThen
			if r.unstamped {
				stamp = 0
			}
			clock.note(int64(stamp), instant{int64(wallAtStart + r.at + r.stepNow), r.at}, r.cut)
			if got := clock.Arrived().Sub(epoch); got != r.want {
				t.Errorf("%s: read %d arrived at %v, want %v", name, i, got, r.want)
			}
		}
	}
}
