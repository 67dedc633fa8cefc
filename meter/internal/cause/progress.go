package cause

import "time"

// forgetAfter is how long an upstream must have no request to be no longer stuck.
const forgetAfter = time.Minute

// NoProgress is how long an upstream has had work and given no token and no success, and
// how many requests were stuck in that time.
type NoProgress struct {
	For      time.Duration
	Requests int
}

type progress struct {
	inFlight int
	// since is the latest progress, or the start of the work if that is later.
	since time.Duration
	// stuck is the requests that have failed or been given up since, the last at lastStuck.
	stuck     int
	lastStuck time.Duration
}

// NoProgress returns the upstream's state at a moment.
func (t *Timeline) NoProgress(at time.Duration) NoProgress {
	t.mu.Lock()
	defer t.unlockAndReport()
	t.settle()
	return t.noProgressAt(at)
}

func (t *Timeline) noProgressAt(at time.Duration) NoProgress {
	if t.noteOutput(); t.idle(at) {
		return NoProgress{}
	}
	return NoProgress{max(at-t.since-t.paused(t.since, at), 0), t.stuck}
}

// idle reports whether there is no work, and no client is likely to be about to retry.
func (p *progress) idle(at time.Duration) bool {
	return p.inFlight == 0 && (p.stuck == 0 || at-p.lastStuck >= forgetAfter)
}

func (t *Timeline) noteOutput() {
	if last := time.Duration(t.lastOutput.Load()); last > t.since {
		t.since, t.stuck = last, 0
	}
}

func (t *Timeline) beginWork(at time.Duration) {
	if t.noteOutput(); t.idle(at) {
		t.since, t.stuck = max(at, t.since), 0
	}
	t.inFlight++
}

func (t *Timeline) endWork(ending Ending, at time.Duration) {
	t.noteOutput()
	t.inFlight--
	switch ending {
	case Succeeded:
		t.since, t.stuck = max(at, t.since), 0
	case Stuck:
		t.stuck, t.lastStuck = t.stuck+1, at
	}
}
