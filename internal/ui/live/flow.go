package live

import (
	"sync/atomic"
	"time"
)

const (
	// maxEventTokens is the most that one event of a stream is taken to hold.
	maxEventTokens = 8
	// runBreak is the silence that ends a run of output.
	runBreak tick = 3
	// maxParts bounds the work of spreading tokens over the past.
	maxParts = 256
)

// A tokenFlow places one request's tokens in time. It is a [meter.Flow], which a meter
// calls from one goroutine at a time.
//
// The meter corrects its count when the server's arrives or the request ends, which may
// be long after the last token. A correction is spread over the times at which the
// request gave output, so that it cannot pass for output during a stall.
type tokenFlow struct {
	counter *tokenCounter
	model   *tokenHistory
	start   tick
	// afterGap is set if an event with output has come since the last call of Tokens.
	afterGap bool
	// whole is set if the reply came at once. It was made during the wait, where the
	// upstream's history has it. The model's has it on arrival, or else most of it would
	// be too old for "now" by the time it is known.
	whole bool
	// runs[:used] are the spells of output. Once all are used, the last one only grows.
	runs [6]run
	used int
	// allSlot and modelSlot, if set, count the last tick of the runs.
	allSlot, modelSlot *atomic.Int64
}

// A run is the ticks from one to another, both included.
type run struct{ from, to tick }

// Gap implements [meter.Flow].
func (f *tokenFlow) Gap(time.Duration) { f.afterGap = true }

// Tokens implements [meter.Flow].
func (f *tokenFlow) Tokens(n int, at time.Time) {
	since := f.counter.since(at)
	now, afterGap := tick(since/tickLength), f.afterGap
	f.afterGap = false
	if afterGap && n > 0 && f.modelSlot != nil && now == f.runs[f.used-1].to { // as for most events
		f.allSlot.Add(int64(int32(n)))
		f.modelSlot.Add(int64(int32(n)))
		return
	}
	// The meter reports no gap after a blocked write or a pause, so a few tokens right
	// after others are output too.
	output := afterGap || f.used == 0 || n <= maxEventTokens && now-f.runs[f.used-1].to < runBreak
	if n < 0 || !output {
		f.spread(n, now)
		return
	}
	if latest := &f.counter.latest; tick(time.Duration(latest.Load())/tickLength) < now {
		latest.Store(int64(since))
	}
	if f.whole = f.used == 0 && !afterGap && n > maxEventTokens; f.whole {
		f.runs[0], f.used = run{min(f.start, now), now}, 1
		f.spread(n, now)
		return
	}
	if f.used == 0 || f.used < len(f.runs) && now-f.runs[f.used-1].to >= runBreak {
		f.runs[f.used] = run{now, now}
		f.used++
	}
	f.runs[f.used-1].to = max(f.runs[f.used-1].to, now)
	f.allSlot, f.modelSlot = f.counter.all.add(now, n), f.model.add(now, n)
	if f.allSlot == nil {
		f.modelSlot = nil
	}
}

// spread adds n tokens evenly over the runs.
func (f *tokenFlow) spread(n int, now tick) {
	if f.used == 0 {
		f.runs[0], f.used = run{now, now}, 1
	}
	if f.whole {
		f.model.add(now, n)
	}
	ticks := 0
	for _, r := range f.runs[:f.used] {
		ticks += int(r.to-r.from) + 1
	}
	parts := min(ticks, maxParts)
	for i := range parts {
		at, share := f.tickAt((2*i+1)*ticks/(2*parts)), n*(i+1)/parts-n*i/parts
		if share == 0 {
			continue
		}
		if f.counter.all.add(at, share); !f.whole {
			f.model.add(at, share)
		}
	}
}

// tickAt returns the tick that is so many into the runs.
func (f *tokenFlow) tickAt(offset int) tick {
	rest := tick(offset)
	for _, r := range f.runs[:f.used-1] {
		if rest <= r.to-r.from {
			return r.from + rest
		}
		rest -= r.to - r.from + 1
	}
	return f.runs[f.used-1].from + rest
}
