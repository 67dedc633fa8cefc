package analysis

import (
	"cmp"
	"math"
	"slices"

	"github.com/tpsproxy/tpsproxy/meter"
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
	byEnd := slices.Clone(byStart)
	slices.SortFunc(byEnd, func(a, b *Sample) int { return cmp.Compare(a.end(), b.end()) })

	e, atStart := engineReplay{modelOf: modelOf, models: map[uint32]*modelLoad{}}, map[*Sample]integrals{}
	for _, s := range byEnd {
		for ; len(byStart) > 0 && byStart[0].start < s.end(); byStart = byStart[1:] {
			atStart[byStart[0]] = e.change(byStart[0], byStart[0].start, 1)
		}
		visit(s, engineTimeBetween(s, atStart[s], e.change(s, s.end(), -1)))
		delete(atStart, s)
	}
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
	modelOf                func(*Sample) uint32
	models                 map[uint32]*modelLoad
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

// integrals are the running sums at one moment, as one model's requests see them.
type integrals struct{ requestSeconds, seconds, otherTokens float64 }

// change brings the integrals up to a time, at which s starts (1) or ends (-1).
func (e *engineReplay) change(s *Sample, at int64, by int) integrals {
	elapsed := float64(at-e.asOf) / 1e6
	e.requestSeconds += float64(e.requests) * elapsed
	e.tokens += e.tps * elapsed

	m := e.models[e.modelOf(s)]
	if m == nil {
		m = new(modelLoad)
		e.models[e.modelOf(s)] = m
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
	return integrals{e.requestSeconds, m.seconds, m.otherTokens}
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

func engineTimeBetween(s *Sample, start, end integrals) EngineTime {
	t := EngineTime{
		Concurrency: (end.requestSeconds - start.requestSeconds) / (float64(s.end()-s.start) / 1e6),
		Seconds:     end.seconds - start.seconds, OtherTokens: max(end.otherTokens-start.otherTokens, 0),
	}
	switch recorded := float64(s.Concurrency); {
	case !Known(s.Concurrency), math.Abs(t.Concurrency-recorded) <= tolerance*recorded:
		return t
	case t.Concurrency < recorded && t.OtherTokens >= 1:
		return EngineTime{recorded, t.Seconds * t.Concurrency / recorded, t.OtherTokens, true}
	}
	return assumedEngineTime(s)
}
