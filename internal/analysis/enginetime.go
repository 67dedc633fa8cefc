package analysis

import (
	"cmp"
	"container/heap"
	"math"
	"slices"

	"github.com/tpsproxy/tpsproxy/meter"
)

// An EngineTime is a request's part of its engine's time.
//
// Each moment is split evenly between the requests of one model that were making
// tokens, or if none was, between those that waited. So are the tokens that other
// models made in it. Any set of a model's requests therefore has a time and a number
// of tokens whose ratio is the engine's aggregate TPS while they ran, however many
// queued behind them. Idle time belongs to none of them.
type EngineTime struct {
	Concurrency float64
	Seconds     float64
	OtherTokens float64
	// Assumed is set if the records at hand do not add up to the request's own
	// concurrency, as in a filtered file, or at the end of one that is still being
	// written. The missing requests are then taken to be like those at hand.
	Assumed bool
}

// AttributeEngineTime calls visit with the engine time of each request that
// generates, has a duration and was not refused by the proxy. The samples must be
// those of one engine.
func AttributeEngineTime(samples []*Sample, visit func(*Sample, EngineTime)) {
	attributeEngineTime(samples, func(s *Sample) uint32 { return s.Series }, visit)
}

// attributeEngineTime takes the requests with one number for those of one model.
func attributeEngineTime(samples []*Sample, modelOf func(*Sample) uint32, visit func(*Sample, EngineTime)) {
	byStart := make([]*Sample, 0, len(samples))
	for _, s := range samples {
		switch {
		case s.Is(InputOnly), micros(s.Duration) <= 0, s.Outcome() == meter.OutcomeProxyError:
		case s.Timed():
			byStart = append(byStart, s)
		case s.Concurrency > 0:
			visit(s, assumedEngineTime(s))
		}
	}
	slices.SortFunc(byStart, func(a, b *Sample) int { return cmp.Compare(a.start, b.start) })

	e := engineReplay{models: map[uint32]*modelLoad{}, visit: visit}
	for _, s := range byStart {
		e.runUntil(s.start)
		e.start(s, modelOf(s))
	}
	e.runUntil(math.MaxInt64)
}

// generatesFrom is when a request began to make its tokens, as far as its record shows. If it
// has any, that is before its end.
func (s *Sample) generatesFrom() int64 {
	switch reason := s.NoRate(); {
	case Known(s.TTFT) && reason != meter.NoRateBurst && reason != meter.NoRateHiddenTokens:
		return min(s.start+micros(s.TTFT), s.end()-1)
	case s.Output > 0, s.Outcome() == meter.OutcomeOK:
		return s.start
	}
	return s.end()
}

func assumedEngineTime(s *Sample) EngineTime {
	c := max(float64(s.Concurrency), 1)
	return EngineTime{Concurrency: c, Seconds: float64(s.Duration) / c, Assumed: true}
}

// An engineReplay replays requests in order of time. It keeps running integrals, so a
// request's share of a phase is a difference between that phase's end and its start.
type engineReplay struct {
	asOf                        int64
	tps, tokens, requestSeconds float64
	inFlight                    replayQueue
	spare                       []*replayed // ended, and to be used again
	models                      map[uint32]*modelLoad
	visit                       func(*Sample, EngineTime)
}

// A request first waits, and then generates.
const (
	waiting = iota
	generating
)

type modelLoad struct {
	asOf         int64
	tps          float64
	engineTokens float64 // as of asOf
	// By phase: the requests in it, and what has fallen to each of them so far.
	requests [2]int
	shares   [2]work
}

// A replayed request is one in flight.
type replayed struct {
	sample *Sample
	model  *modelLoad
	phase  int
	until  int64 // the end of the phase
	tps    float64
	// Each is what the request has had, less the running integral when its phase began.
	requestSeconds float64
	share          work
}

// A replayQueue has first the request whose phase ends first.
type replayQueue []*replayed

func (q replayQueue) Len() int           { return len(q) }
func (q replayQueue) Less(i, j int) bool { return q[i].until < q[j].until }
func (q replayQueue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *replayQueue) Push(r any)        { *q = append(*q, r.(*replayed)) }

func (q *replayQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (e *engineReplay) start(s *Sample, model uint32) {
	m := e.models[model]
	if m == nil {
		m = new(modelLoad)
		e.models[model] = m
	}
	e.advance(m, s.start)
	m.requests[waiting]++
	if len(e.spare) == 0 {
		e.spare = append(e.spare, new(replayed))
	}
	r := e.spare[len(e.spare)-1]
	e.spare = e.spare[:len(e.spare)-1]
	*r = replayed{sample: s, model: m, until: s.generatesFrom(), requestSeconds: -e.requestSeconds, share: work{}.minus(m.shares[waiting])}
	heap.Push(&e.inFlight, r)
}

// runUntil ends the phases that are over by a time.
func (e *engineReplay) runUntil(at int64) {
	for len(e.inFlight) > 0 && e.inFlight[0].until <= at {
		r := e.inFlight[0]
		s, m := r.sample, r.model
		e.advance(m, r.until)
		m.requests[r.phase]--
		r.share = r.share.plus(m.shares[r.phase])
		if r.phase == waiting && r.until < s.end() {
			r.tps = s.servedTokens() / (float64(s.end()-r.until) / 1e6)
			r.phase, r.until, r.share = generating, s.end(), r.share.minus(m.shares[generating])
			m.requests[generating]++
			e.tps, m.tps = e.tps+r.tps, m.tps+r.tps
			heap.Fix(&e.inFlight, 0)
			continue
		}
		heap.Pop(&e.inFlight)
		e.spare = append(e.spare, r)
		e.tps, m.tps = e.tps-r.tps, m.tps-r.tps
		if m.requests[generating] == 0 {
			m.tps = 0 // rounding must not run on through idle time
		}
		if len(e.inFlight) == 0 {
			e.tps = 0
		}
		e.visit(s, reconciled(s, EngineTime{
			Concurrency: (r.requestSeconds + e.requestSeconds) / (float64(s.end()-s.start) / 1e6),
			Seconds:     r.share.seconds, OtherTokens: max(r.share.tokens, 0),
		}))
	}
}

// advance brings the integrals of the engine, and of one model, up to a time.
func (e *engineReplay) advance(m *modelLoad, at int64) {
	elapsed := float64(at-e.asOf) / 1e6
	e.requestSeconds += float64(len(e.inFlight)) * elapsed
	e.tokens += e.tps * elapsed

	phase := generating
	if m.requests[generating] == 0 {
		phase = waiting
	}
	if n := float64(m.requests[phase]); n > 0 {
		elapsed = float64(at-m.asOf) / 1e6
		m.shares[phase] = m.shares[phase].plus(work{elapsed / n, (e.tokens - m.engineTokens - m.tps*elapsed) / n})
	}
	e.asOf, m.asOf, m.engineTokens = at, at, e.tokens
}

// servedTokens is the request's tokens, unless it failed.
func (s *Sample) servedTokens() float64 {
	if s.Failed() {
		return 0
	}
	return orZero(s.Output)
}

// tolerance is how far a concurrency worked out here may be from the recorded one.
const tolerance = 0.03

// reconciled allows for the requests that a record's own concurrency shows to be missing.
func reconciled(s *Sample, t EngineTime) EngineTime {
	switch recorded := float64(s.Concurrency); {
	case !Known(s.Concurrency), math.Abs(t.Concurrency-recorded) <= tolerance*recorded:
		return t
	case t.Concurrency < recorded && t.OtherTokens >= 1:
		return EngineTime{recorded, t.Seconds * t.Concurrency / recorded, t.OtherTokens, true}
	}
	return assumedEngineTime(s)
}
