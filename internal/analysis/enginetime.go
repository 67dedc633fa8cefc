package analysis

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
)

// An EngineTime is a request's part of its engine's time.
//
// Each moment is split evenly between the requests of one model that were in
// flight, and so are the tokens that other models made in it. Any set of a
// model's requests therefore has a time and a number of tokens whose ratio is
// the engine's aggregate TPS while they ran. Idle time belongs to none of them.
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
// generates and has a duration. The samples must be those of one engine, and are reordered.
func AttributeEngineTime(samples []*Sample, visit func(*Sample, EngineTime)) {
	slices.SortFunc(samples, func(a, b *Sample) int { return cmp.Compare(a.start, b.start) })
	e := engineReplay{models: map[uint32]*modelLoad{}, visit: visit}
	for _, s := range samples {
		switch {
		case s.Is(InputOnly), micros(s.Duration) <= 0:
		case s.Timed():
			e.finishUntil(s.start)
			e.begin(s)
		case s.Concurrency > 0:
			visit(s, assumedEngineTime(s))
		}
	}
	e.finishUntil(math.MaxInt64)
}

func assumedEngineTime(s *Sample) EngineTime {
	c := max(float64(s.Concurrency), 1)
	return EngineTime{Concurrency: c, Seconds: float64(s.Duration) / c, Assumed: true}
}

// An engineReplay replays requests in order of time. It keeps running integrals, so a
// request's share is a difference between its end and its start.
type engineReplay struct {
	load
	requestSeconds, tokens float64
	models                 map[uint32]*modelLoad
	running                byEnd
	visit                  func(*Sample, EngineTime)
}

type load struct {
	asOf     int64
	requests int
	tps      float64
}

type modelLoad struct {
	load
	engineTokens         float64 // as of asOf
	seconds, otherTokens float64 // for each request in flight
}

type runningRequest struct {
	sample                               *Sample
	end                                  int64
	requestSeconds, seconds, otherTokens float64 // at its start
}

// change brings the integrals up to a time, at which s starts (1) or ends (-1).
func (e *engineReplay) change(s *Sample, at int64, by int) *modelLoad {
	elapsed := float64(at-e.asOf) / 1e6
	e.requestSeconds += float64(e.requests) * elapsed
	e.tokens += e.tps * elapsed

	m := e.models[s.Series]
	if m == nil {
		m = new(modelLoad)
		e.models[s.Series] = m
	}
	if m.requests > 0 {
		elapsed = float64(at-m.asOf) / 1e6
		m.seconds += elapsed / float64(m.requests)
		m.otherTokens += (e.tokens - m.engineTokens - m.tps*elapsed) / float64(m.requests)
	}
	m.engineTokens = e.tokens

	for _, l := range []*load{&e.load, &m.load} {
		l.asOf, l.requests = at, l.requests+by
		if l.tps += float64(by) * s.servedTokens() / (float64(s.end()-s.start) / 1e6); l.requests == 0 {
			l.tps = 0 // rounding must not run on through idle time
		}
	}
	return m
}

// servedTokens is the request's tokens, unless it failed.
func (s *Sample) servedTokens() float64 {
	if s.Failed() {
		return 0
	}
	return orZero(s.Output)
}

func (e *engineReplay) begin(s *Sample) {
	m := e.change(s, s.start, 1)
	e.running = append(e.running, runningRequest{s, s.end(), e.requestSeconds, m.seconds, m.otherTokens})
	heap.Fix(&e.running, len(e.running)-1)
}

// agreement is how far a concurrency worked out here may be from the recorded one.
const agreement = 0.03

func (e *engineReplay) finishUntil(at int64) {
	for len(e.running) > 0 && e.running[0].end <= at {
		r := e.running[0]
		heap.Pop(&e.running)
		s := r.sample
		m := e.change(s, r.end, -1)
		share := EngineTime{
			Concurrency: (e.requestSeconds - r.requestSeconds) / (float64(r.end-s.start) / 1e6),
			Seconds:     m.seconds - r.seconds, OtherTokens: max(m.otherTokens-r.otherTokens, 0),
		}
		switch recorded := float64(s.Concurrency); {
		case !Known(s.Concurrency), math.Abs(share.Concurrency-recorded) <= agreement*recorded:
		case share.Concurrency < recorded && share.OtherTokens >= 1:
			share = EngineTime{recorded, share.Seconds * share.Concurrency / recorded, share.OtherTokens, true}
		default:
			share = assumedEngineTime(s)
		}
		e.visit(s, share)
	}
}

// byEnd is a heap. Its users append and read the top themselves, which saves an
// allocation for each request.
type byEnd []runningRequest

func (h byEnd) Len() int           { return len(h) }
func (h byEnd) Less(i, j int) bool { return h[i].end < h[j].end }
func (h byEnd) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byEnd) Push(v any)        { *h = append(*h, v.(runningRequest)) }
func (h *byEnd) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
