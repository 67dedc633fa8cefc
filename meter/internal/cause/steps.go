package cause

import (
	"slices"
	"time"
)

const (
	// A step is long from this many times the usual one.
	longStep = 1.5
	// onset is how soon after its arrival, or after room was made for it, the engine has
	// begun on a prompt. It allows for tokenizing, and three usual steps are added.
	onset = 500 * time.Millisecond
	// together is how close to the first the prompts must arrive that an idle engine may read with it.
	together = 50 * time.Millisecond
	// maxAdmitted is how many queued prompts are taken to be let in at once.
	maxAdmitted = 4
	// A silence that goes on is judged again only when it has grown by one part in maxOpenPieces.
	maxOpenPieces = 64
	// maxEndedPending bounds the requests that stay pending after their end.
	maxEndedPending = 256
)

// steps is what a timeline knows of the engine's steps.
type steps struct {
	// settled is the time up to which silences have been judged.
	settled time.Duration
	// pace is the usual step with no prompt in it, at the load paceLoad.
	pace     time.Duration
	paceLoad float64
	// stalled is the time lost in all long steps, and charged the part put down to prompts.
	stalled, charged time.Duration
	stalls           stallLog
	readable         []*Request // scratch space
}

// steadyClock stands still during long steps, so that a prompt does not grow old while
// the engine is busy with those before it.
func (t *Timeline) steadyClock(at time.Duration) time.Duration { return at - t.stalled }

// settle judges the silences that have ended. It must come before any change of state.
func (t *Timeline) settle() {
	t.silences.drain(func(from, to time.Duration, afterLoss bool) {
		if afterLoss {
			t.stalls.knownFrom = from
		}
		t.judgeStep(from, to, true)
	})
}

// settleOpenSilence judges the present silence so far, for a request that ends in it.
func (t *Timeline) settleOpenSilence(at time.Duration) {
	t.judgeStep(time.Duration(t.lastOutput.Load()), at, false)
}

// judgeStep takes a silence, of which an earlier part may have been judged already.
func (t *Timeline) judgeStep(began, to time.Duration, over bool) {
	streams, previous := t.inState[flowing], t.settled
	if streams == 0 {
		began = max(began, t.busySince)
	}
	from := max(began, previous)
	// Clients can leave a long silence by the thousand, and each judgement walks the queue.
	if to <= from || to-began < minSilence || !over && to-from < (to-began)/maxOpenPieces {
		return
	}
	if t.settled = to; streams+t.inState[waiting] == 0 {
		return
	}
	length, usual := to-began-t.paused(began, to), time.Duration(0)
	if streams > 0 {
		if began-previous > 3*max(t.pace, minSilence) && previous > t.busySince {
			t.pace = min(t.pace, minSilence) // the steps since were too short to be kept
		}
		usual = t.usualStep(began, length)
	}
	s := stall{from: from, to: to}
	switch lost := min(to-from-t.paused(from, to), length-usual); {
	case length < scale(usual, longStep) || length-usual < minSilence || lost <= 0:
	case streams == 0 && t.inState[unstreamed] > 0:
		s.unseen = lost
		t.stalls.add(s)
	default:
		t.explain(&s, lost, began, usual)
		t.stalled, t.charged = t.stalled+lost, t.charged+s.charged
		t.stalls.add(s)
	}
	if streams > 0 && over && s.doubted == 0 && (s.charged == 0 || s.unexplained >= minSilence) {
		t.learnPace(length-s.charged, usual)
	}
}

// usualStep returns how long a step would have been with no prompt in it, at most.
func (t *Timeline) usualStep(began, length time.Duration) time.Duration {
	pace := max(t.pace, minSilence)
	// More streams can lengthen a step at most in proportion.
	usual, long := scale(pace, max(float64(t.load.Load())/max(t.paceLoad, 1), 1)), scale(pace, longStep)
	if usual <= long || length <= long {
		return usual
	}
	// While every step reads a prompt and streams pile up, that bound would grow to hide the prompts.
	var unread time.Duration
	for _, r := range t.readablePrompts(began, pace) {
		if r.reading.learned {
			unread += max(r.reading.expected-r.charged, 0)
		}
	}
	clear(t.readable)
	return min(usual, max(length-unread, long))
}

// learnPace follows a slower engine within a few steps, and is little moved by one freeze.
// usual is the longest that the step should have been at its load.
func (t *Timeline) learnPace(step, usual time.Duration) {
	if t.pace == 0 {
		t.pace = min(step, onset)
	}
	t.pace, t.paceLoad = max(t.pace, min(step, usual)), float64(t.load.Load())
	if step > t.pace {
		t.pace += min(step-t.pace, t.pace) / 8
	} else {
		t.pace -= (t.pace - step) / 2
	}
}

// explain divides the time lost in a step among the prompts that it can have read: first
// what each is expected to take, in order of arrival, and then the rest up to their limits.
func (t *Timeline) explain(s *stall, lost, began, usual time.Duration) {
	t.prunePending(began)
	prompts, left := t.readablePrompts(began, usual), lost
	var room time.Duration
	for _, r := range prompts {
		r.share = min(max(r.reading.expected-r.charged, 0), left)
		left, room = left-r.share, room+r.reading.limit-r.charged-r.share
	}
	var most time.Duration
	for _, r := range prompts {
		if room > 0 {
			r.share += scale(r.reading.limit-r.charged-r.share, min(float64(left)/float64(room), 1))
		}
		if r.share == 0 {
			continue
		}
		if r.share > most {
			s.culprit, most = r, r.share
		}
		r.charged, s.charged, r.activeAt = r.charged+r.share, s.charged+r.share, t.steadyClock(s.to)-lost
		if streams := t.inState[flowing]; streams > 0 && t.OnInterference != nil {
			t.unreported = append(t.unreported, interference{r.Labels, time.Duration(streams) * r.share})
		}
	}
	clear(prompts)
	if left = lost - s.charged; left >= time.Millisecond && t.doubt(left, began, s.to) {
		s.doubted = left
	} else {
		s.unexplained = left
	}
}

// readablePrompts returns those that a step can have read. An engine chooses them when the
// step begins, takes them in order, and goes on with each until it is done.
func (t *Timeline) readablePrompts(began, usual time.Duration) []*Request {
	now, prompts, admitted := t.steadyClock(began), t.readable[:0], 0
	soon := onset + 3*usual
	room := t.releases > 0 && now-t.lastRelease <= soon // for one that is queued
	for _, r := range t.pending {
		if !t.arrivedFor(r, began) {
			continue
		}
		idle, overtaken := now-r.activeAt, r.arrived < t.admittedUpTo
		if r.state == unstreamed && (r.largelyRead() && idle > together+2*usual || overtaken && (r.charged > 0 || idle > soon)) {
			continue // it shows no first token, but its reading is over
		}
		if continues := r.charged > 0 && idle <= soon; now-r.steadyArrival > soon {
			if admitted++; admitted > maxAdmitted || !room && !continues {
				if overtaken || r.state == unstreamed {
					continue
				}
				break // it is queued, and so are all behind it
			}
		}
		if r.charged < r.reading.limit {
			prompts = append(prompts, r)
		}
	}
	t.readable = prompts
	return prompts
}

// largelyRead is false of the little that a prompt may be charged while it is still queued.
func (r *Request) largelyRead() bool { return r.charged > r.reading.expected/3 }

func (t *Timeline) arrivedFor(r *Request, began time.Duration) bool {
	if t.inState[flowing] == 0 {
		return r.arrived <= began+together
	}
	// An engine that does not keep its streams in step may begin on it before their next tokens.
	return r.arrived <= began+min(max(t.pace, minSilence), together)
}

// doubt reports whether some prompt may have taken time that none can be charged with.
func (t *Timeline) doubt(left, began, to time.Duration) bool {
	for _, r := range t.pending {
		switch {
		case !t.arrivedFor(r, began):
			// An engine with no stream to serve goes from one prompt to the next in silence.
			if t.inState[flowing] > 0 || r.arrived >= to || r.reading.limit < to-began {
				continue
			}
		case r.NotAllText, r.charged+r.doubted+left <= r.reading.possible:
		default:
			continue
		}
		r.doubted += left
		return true
	}
	return false
}

// prunePending drops the prompts that no step can read from a moment on. It leaves the
// slice room to grow, so that a long queue is not walked at each arrival.
func (t *Timeline) prunePending(from time.Duration) {
	from = min(from, max(time.Duration(t.lastOutput.Load()), t.busySince))
	now, overLimit := t.steadyClock(from), len(t.pending) > t.inFlight+maxEndedPending
	t.pending = slices.DeleteFunc(t.pending, func(r *Request) bool {
		switch r.state {
		case waiting:
			return false
		case unstreamed:
			return (r.largelyRead() || r.arrived < t.admittedUpTo) && now-r.activeAt > onset+3*t.pace
		}
		// The engine ends the step that it has begun, even if the prompt's client has left.
		return overLimit || r.readBy <= from+minSilence/2 || r.arrived > from+together
	})
	t.pending = slices.Grow(t.pending, len(t.pending)/4+1)
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
