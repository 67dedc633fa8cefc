// Package cause finds why a request was slow, from what else its upstream was doing.
//
// An engine works in steps. Each gives every running stream a token, and may also read
// some of a waiting prompt, which makes the step longer. Seen from outside, a step is a
// silence on all streams at once. A [Timeline] charges each long one to the prompts that
// can explain it, and a [Model] remembers the pace of healthy requests. [Timeline.Diagnose]
// sets one request against both. docs/definitions.md has the rules.
//
// All times are passed in, and count from an origin of the caller's choice.
package cause

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Timeline follows the requests to one upstream. It is safe for concurrent use once
// its exported fields are set, and must not be copied.
type Timeline struct {
	// Paused returns how much of a span this process did not run. It may be nil.
	Paused func(from, to time.Duration) time.Duration
	// OnInterference is told the stream-time that a prompt has cost others. It may be nil.
	OnInterference func(labels map[string]string, lost time.Duration)

	// An output touches only these.
	lastOutput atomic.Int64
	silences   silenceQueue
	// load is the requests that are flowing or unstreamed, and squaredTokens the sum of
	// the squares of their prompts' sizes.
	load, squaredTokens atomic.Int64
	// resumed adds up the time that the prompts of preempted streams may take to read again.
	resumed atomic.Int64

	mu sync.Mutex // guards the rest, and every Request and Model
	// inState counts the requests that have not ended.
	inState [ended]int
	// pending is the requests whose prompts may not have been read, in order of arrival.
	// Those that are done are removed in batches.
	pending []*Request
	// busySince is when the engine last began afresh with no stream flowing.
	busySince time.Duration
	// admittedUpTo is the latest arrival of a request that is known to have been read.
	admittedUpTo time.Duration
	// releases counts the requests that ended or had a first token, which may let another
	// in. lastRelease is the latest, by steadyClock.
	releases    int
	lastRelease time.Duration
	// unusualArrived and unusualRead add up the expected reading time of unusually long prompts.
	unusualArrived, unusualRead time.Duration
	// unseenReading adds up the time in which long prompts may have been read with no long step
	// to show for it, as when the upstream is several engines.
	unseenReading time.Duration
	steps
	progress
	// unreported is for OnInterference, which is called with no lock held.
	unreported []interference
}

type interference struct {
	labels map[string]string
	lost   time.Duration
}

// maxChoices keeps the sums over the load from overflowing.
const maxChoices = 128

type state uint8

const (
	waiting state = iota // a stream with no output yet
	flowing
	unstreamed
	ended
)

// An Identity is what names a request to the others that it slowed.
type Identity struct {
	Serial        uint64
	ID, RequestID string
	Labels        map[string]string
	// InputTokens is 0 if unknown, and an estimate unless Counted.
	InputTokens int
	Counted     bool
}

// A Prompt is what is known of a request when its body is in.
type Prompt struct {
	Identity
	// Tokens estimates the prompt's text. NotAllText says that there is more, such as images.
	Tokens     int
	NotAllText bool
	Stream     bool
	// Choices is how many texts it asks for, each of which is load.
	Choices int
}

// A Request is one request on a [Timeline].
type Request struct {
	Prompt
	state state
	// readBy is the first output, or else the end. The prompt is not read in any later step.
	arrived, readBy, end time.Duration
	hadOutput            bool

	// reading is how long the prompt should take. Of the long steps so far, charged is put
	// down to it, and doubted might be.
	reading          readingTime
	charged, doubted time.Duration
	// Its arrival, and that or its latest charge, by steadyClock.
	steadyArrival, activeAt time.Duration
	// share is scratch space for adding up stalls.
	share time.Duration

	// The timeline's state at the three moments of the request.
	atArrival, atRead, atEnd mark
	// noProgress is the upstream's just after the request ended.
	noProgress NoProgress
}

// A mark is a copy of the timeline's running totals.
type mark struct {
	charged, unusualArrived, unusualRead, unseenReading, resumed time.Duration
	admittedUpTo, pace                                           time.Duration
	releases, unstreamed                                         int
}

func (t *Timeline) mark() mark {
	return mark{
		charged: t.charged, unusualArrived: t.unusualArrived, unusualRead: t.unusualRead, unseenReading: t.unseenReading,
		resumed: time.Duration(t.resumed.Load()), admittedUpTo: t.admittedUpTo, pace: t.pace, releases: t.releases, unstreamed: t.inState[unstreamed],
	}
}

// Arrive adds a request that the engine can now be at work on. It must be ended.
func (t *Timeline) Arrive(p Prompt, m *Model, at time.Duration) *Request {
	t.mu.Lock()
	defer t.unlockAndReport()
	t.settle()
	t.beginWork(at)
	r := &Request{Prompt: p, state: ended, arrived: at, steadyArrival: t.steadyClock(at), activeAt: t.steadyClock(at), atArrival: t.mark()}
	if r.reading = m.readingTime(p.Tokens, t.pace); r.reading.unusual {
		t.unusualArrived += r.reading.expected
	}
	if t.inState[waiting]+t.inState[flowing] == 0 {
		t.busySince = at
	}
	if p.Stream {
		t.setState(r, waiting)
	} else {
		t.setState(r, unstreamed)
	}
	if len(t.pending) == cap(t.pending) {
		t.prunePending(at)
	}
	t.pending = append(t.pending, r)
	return r
}

// Output says that the upstream has sent output, or what may be. It takes no lock.
func (t *Timeline) Output(at time.Duration) {
	for last := t.lastOutput.Load(); int64(at) > last; last = t.lastOutput.Load() {
		if t.lastOutput.CompareAndSwap(last, int64(at)) {
			if at-time.Duration(last) >= minSilence {
				t.silences.push(time.Duration(last), at)
			}
			return
		}
	}
}

// Start says that a stream has had its first output. It must follow the Output for that.
// The id is the reply's.
func (t *Timeline) Start(r *Request, id string, at time.Duration) {
	t.mu.Lock()
	defer t.unlockAndReport()
	t.settle()
	r.ID, r.hadOutput = id, true
	t.setState(r, flowing)
	t.markRead(r, at)
	t.admittedUpTo = max(t.admittedUpTo, r.arrived)
}

// An Ending is what the end of a request says of the engine.
type Ending uint8

// The endings.
const (
	Neutral   Ending = iota // as when the request was bad
	Succeeded               // the engine served it
	Stuck                   // it failed, or was given up while it waited for the engine
)

// End takes a request off the timeline.
func (t *Timeline) End(r *Request, ending Ending, at time.Duration) {
	t.mu.Lock()
	defer t.unlockAndReport()
	t.settle()
	t.settleOpenSilence(at)
	t.setState(r, ended)
	if !r.hadOutput {
		t.markRead(r, at)
	}
	if ending == Succeeded {
		t.admittedUpTo = max(t.admittedUpTo, r.arrived)
		if t.inState[flowing] == 0 {
			t.busySince = at
		}
	}
	if r.hadOutput || ending == Succeeded {
		t.releases, t.lastRelease = t.releases+1, t.steadyClock(at)
	}
	t.endWork(ending, at)
	r.end, r.atEnd, r.noProgress = at, t.mark(), t.noProgressAt(at)
}

func (t *Timeline) markRead(r *Request, at time.Duration) {
	if r.reading.unusual {
		t.unusualRead += r.reading.expected
	}
	if wait := at - r.arrived - (t.charged - r.atArrival.charged); r.Tokens >= longPrompt && r.Stream && r.charged < wait/2 && !r.largelyRead() {
		t.unseenReading += min(wait, r.reading.limit)
	}
	r.readBy, r.atRead = at, t.mark()
	if r.hadOutput {
		t.releases, t.lastRelease = t.releases+1, t.steadyClock(at)
	}
}

func (t *Timeline) setState(r *Request, to state) {
	count := func(n int) {
		if r.state != ended {
			t.inState[r.state] += n
		}
		if r.state == flowing || r.state == unstreamed {
			n *= min(max(r.Choices, 1), maxChoices)
			t.load.Add(int64(n))
			tokens := int64(min(r.Tokens, maxContext))
			t.squaredTokens.Add(int64(n) * tokens * tokens)
		}
	}
	count(-1)
	r.state = to
	count(1)
}

func (t *Timeline) paused(from, to time.Duration) time.Duration {
	if t.Paused == nil || to <= from {
		return 0
	}
	return min(max(t.Paused(from, to), 0), to-from)
}

func (t *Timeline) unlockAndReport() {
	unreported := t.unreported
	t.unreported = nil
	t.mu.Unlock()
	for _, i := range unreported {
		t.OnInterference(i.labels, i.lost)
	}
}
