package meter

import (
	"math"
	"time"
)

// An engine can make tokens before it shows any: it keeps text back that may
// turn into a stop string, and parsers swallow a <think> marker or the head of
// a tool call. Counted as if they came after the first output, those tokens
// would inflate the speed.
//
// Two things tell how many there were. The clock: most engines send the role, or
// an empty event, with the first token. And the count: it has more tokens than
// the later events account for. Neither is enough alone, since an intermediary
// may send the role before the prompt is read, and an event may hold many tokens.

const (
	// maxToolHead is a generous size for what a parser takes before it names the
	// tool, and maxStepTokens for what one step of speculation yields.
	maxToolHead   = 40
	maxStepTokens = 8
	// maxUnplaced is the share of a reply's tokens that may be of unknown time.
	maxUnplaced = 0.1
)

// A head is the start of a choice's clock.
type head struct {
	// lead is how long before the first output the clock starts.
	lead time.Duration
	// tokens had been made when it started.
	tokens float64
	// held were made before the first output and not shown in it.
	held float64
	// steps were each timed by the lead, so they count as events against a burst.
	steps float64
	// unknown says that too many may have been held for there to be a rate.
	unknown bool
}

// holdLimit is the most tokens that the known causes can have held back.
func (w *worksheet) holdLimit(c *choice) float64 {
	limit := max(w.x.stream.shape.stopBytes, c.leadingEmpty*maxStepTokens)
	if c.toolFirst {
		limit = max(limit, maxToolHead)
	}
	return float64(limit)
}

// findHead takes a choice's tokens, those shown by its first read, and the time
// from that read to its last token.
func (w *worksheet) findHead(c *choice, tokens, shown float64, span time.Duration) head {
	var (
		lead, limit = c.lead(), w.holdLimit(c)
		wordByWord  = w.x.stream.shape.wordByWord()
		// Both are the tokens made by the first output. The count gives an upper
		// bound, as every later step made at least one.
		byClock = 1 + (tokens-1)*lead.Seconds()/max(lead+span, 1).Seconds()
		byCount = tokens - float64(c.steps()-c.firstPieces)
	)
	believeClock := byClock >= 1.5
	switch {
	case limit == 0:
		believeClock = believeClock && wordByWord && math.Abs(byClock-byCount) <= max(2, byCount/4)
	case !wordByWord:
		believeClock = believeClock && byClock <= shown+limit
	}

	if believeClock && wordByWord {
		shown = float64(c.firstPieces)
	}

	switch {
	case believeClock && shown <= byClock+0.5 && byClock <= 1.15*byCount: // steps are not all of one length
		h := head{lead: lead, tokens: 1, held: max(byClock-shown, 0)}
		if !c.toolFirst && byClock <= 1+limit {
			h.steps = byClock - 1
		}
		return h
	case believeClock:
		made := max(shown, min(byClock, byCount))
		return head{tokens: made, held: made - shown}
	case c.toolFirst:
		countHasMarkup := w.counts.output.Known || w.learned > 0
		return head{tokens: shown, unknown: countHasMarkup && min(byCount-shown, limit) > maxUnplaced*tokens}
	case wordByWord && w.x.stream.shape.trails():
		held := min(max(byCount-shown, 0), limit)
		return head{tokens: shown + held, held: held}
	}
	return head{tokens: shown}
}

// heldSteps is the steps that it took to make the text that a stop string keeps
// back, where the engine sent no event for them.
func (s *stream) heldSteps() (steps float64) {
	if !s.shape.wordByWord() || !s.shape.trails() {
		return 0
	}
	for i := range s.choices {
		if c := &s.choices[i]; c.leadingEmpty == 0 && c.bytes > 0 {
			steps += float64(min(s.shape.stopBytes, c.bytes)*c.pieces) / float64(c.bytes)
		}
	}
	return steps
}
