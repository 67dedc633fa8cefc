package live

import (
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	// tickLength is how finely tokens are placed in time.
	tickLength = 500 * time.Millisecond
	// An upstream's tokens are kept by the tick for 17 minutes, and then by 15 s for a day.
	fineSlots, coarseSlots, coarseTicks = 2048, 5824, 30
	// A model's are kept for a little longer than nowWindow.
	modelSlots = 16
	// maxCountedModels is how many models of one upstream have a throughput of their own.
	maxCountedModels = 1024
)

// A tick counts tickLength from the start of the page.
type tick int32

// A tokenHistory counts tokens by when they came, without a lock.
type tokenHistory struct {
	// Each slot is a tick times 2³² plus a count, which may be negative, so that both
	// change at once.
	slots []atomic.Int64
	// older, if set, takes the tokens that are too old for slots, coarseTicks to a slot.
	older *tokenHistory
}

func unpack(slot int64) (tick, int) {
	count := int32(slot)
	return tick((slot - int64(count)) >> 32), int(count)
}

// add returns the slot of the tick. Until the tick is over, tokens can be added to it
// directly. It is nil if the tick is too old to have one.
func (h *tokenHistory) add(at tick, n int) *atomic.Int64 {
	slot := &h.slots[int(at)%len(h.slots)]
	for {
		old := slot.Load()
		switch held, count := unpack(old); {
		case held == at:
			slot.Add(int64(int32(n)))
			return slot
		case held > at:
			h.retire(at, n)
			return nil
		case slot.CompareAndSwap(old, int64(at)<<32+int64(int32(n))):
			h.retire(held, count)
			return slot
		}
	}
}

func (h *tokenHistory) retire(at tick, n int) {
	if h.older != nil && n != 0 {
		h.older.add(at/coarseTicks, n)
	}
}

// spans returns the tokens up to now. A slot is width long, counted from origin.
func (h *tokenHistory) spans(origin, now time.Time, width time.Duration) (spans []analysis.TokenSpan) {
	for i := range h.slots {
		if at, n := unpack(h.slots[i].Load()); n > 0 {
			from := origin.Add(time.Duration(at) * width)
			spans = append(spans, analysis.NewTokenSpan(from, earlier(from.Add(width), now), float64(n)))
		}
	}
	if h.older != nil {
		spans = append(spans, h.older.spans(origin, now, width*coarseTicks)...)
	}
	return spans
}

// A tokenCounter follows the output of one upstream, and of each of its models.
type tokenCounter struct {
	origin time.Time
	all    tokenHistory
	models *lru.Cache[string, *tokenHistory]
	// latest is when output last came, to within a tick, as a time.Duration from origin.
	latest atomic.Int64
}

func newTokenCounter(origin time.Time) *tokenCounter {
	models, _ := lru.New[string, *tokenHistory](maxCountedModels) // it fails only for a size under 1
	coarse := &tokenHistory{slots: make([]atomic.Int64, coarseSlots)}
	return &tokenCounter{origin: origin, all: tokenHistory{make([]atomic.Int64, fineSlots), coarse}, models: models}
}

func (c *tokenCounter) since(t time.Time) time.Duration { return max(t.Sub(c.origin), 0) }

// flow is a [meter.Observer]'s Flow.
func (c *tokenCounter) flow(source meter.Source) meter.Flow {
	model, found := c.models.Get(source.Model)
	if !found {
		model = &tokenHistory{slots: make([]atomic.Int64, modelSlots)}
		if first, found, _ := c.models.PeekOrAdd(source.Model, model); found {
			model = first
		}
	}
	return &tokenFlow{counter: c, model: model, start: tick(c.since(source.Start) / tickLength)}
}

func (c *tokenCounter) spans(now time.Time) []analysis.TokenSpan {
	return c.all.spans(c.origin, now, tickLength)
}

// rateNow returns a model's tokens a second over the nowWindow.
func (c *tokenCounter) rateNow(model string, now time.Time) float64 {
	w, tokens := analysis.Window{From: now.Add(-nowWindow), To: now}, 0.0
	if h, found := c.models.Peek(model); found {
		for _, span := range h.spans(c.origin, now, tickLength) {
			tokens += w.Tokens(span)
		}
	}
	return tokens / w.Seconds()
}

// lastOutput returns the start of the page if there has been none.
func (c *tokenCounter) lastOutput() time.Time { return c.origin.Add(time.Duration(c.latest.Load())) }

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
