package meter

import (
	"math"
	"time"
	"unicode/utf8"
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
	// maxMarker is what a parser may swallow with no sign of it, such as <think>.
	maxMarker = 3
	// maxUnplaced is the share of a reply's tokens that may be of unknown time.
	maxUnplaced = 0.1
)

// A clockStart says from when a choice's speed is timed, and from what count.
type clockStart struct {
	// lead is how long before the first output the clock starts.
	lead time.Duration
	// tokens had been made when it started.
	tokens float64
	// held were made before the first output and not shown in it.
	held float64
	// steps is the engine's steps within lead. They count as events when deciding
	// whether the reply was a burst.
	steps float64
	// unknown says that too many may have been held for there to be a rate.
	unknown bool
}

// holdLimit is the most tokens that the known causes can have held back.
func (b *recordBuilder) holdLimit(c *choice) float64 {
	s := b.stream
	// The start of a text may be denser than the whole.
	perCharacter := 1.5 * float64(valueOf(b.OutputTokens)) * s.text.characterSize() / float64(max(s.bytes, 1))
	limit := max(float64(s.text.stopBytes)*min(max(perCharacter, 1), utf8.UTFMax), float64(c.leadingEmpty*maxStepTokens))
	if c.toolFirst {
		limit = max(limit, maxToolHead)
	}
	return limit
}

// inferClockStart is for a choice with no running count. It takes the choice's
// tokens, those shown by its first read, and the time from then to its last token.
func (b *recordBuilder) inferClockStart(c *choice, tokens, shown float64, span time.Duration) clockStart {
	var (
		text, limit = &b.stream.text, b.holdLimit(c)
		// Both are the tokens made by the first output. The count gives an upper
		// bound, which is exact if every later step made one token.
		byClock = c.madeByFirst(tokens, span)
		byCount = tokens - float64(c.steps()-c.firstReadDeltas)
	)
	waited := byClock >= 1.5 // half a step or more
	believeClock := waited && limit > 0 && byClock <= shown+limit
	if text.wordByWord() {
		// In other scripts, one word is too often several tokens for this to show much.
		agreed := text.mostlyASCII() && math.Abs(byClock-byCount) <= byCount/4
		believeClock = waited && (agreed || byClock <= float64(c.firstReadDeltas)+max(limit, maxMarker))
		if believeClock {
			shown = float64(c.firstReadDeltas)
		}
	}
	surplus := max(byCount-shown, 0)

	switch {
	case believeClock && shown <= byClock+0.5 && byClock <= 1.15*byCount: // steps are not all of one length
		start := clockStart{lead: c.lead(), tokens: 1, held: max(byClock-shown, 0)}
		if !c.toolFirst && byClock <= 1+limit {
			start.steps = byClock - 1
		}
		return start
	case believeClock:
		held := min(max(byClock-shown, 0), surplus)
		return clockStart{tokens: shown + held, held: held}
	case text.wordByWord() && surplus <= limit && (c.leadingEmpty > 0 || text.lagsBehindTokens() || c.toolFirst && waited):
		// The opening came too early or not at all, but something was plainly held.
		return clockStart{tokens: shown + surplus, held: surplus}
	}
	countHasMarkup := b.counts.output.Known || b.profileEstimate > 0
	return clockStart{tokens: shown, unknown: c.toolFirst && countHasMarkup && min(surplus, limit) > maxUnplaced*tokens}
}

// madeByFirst is the tokens made by the first output, if the opening marks the
// first of them and they came evenly.
func (c *choice) madeByFirst(tokens float64, span time.Duration) float64 {
	return 1 + (tokens-1)*c.lead().Seconds()/max(c.lead()+span, 1).Seconds()
}

// heldSteps is the steps that it took to make the text that a stop string keeps
// back, where the engine sent no event for them.
func (s *stream) heldSteps() (steps float64) {
	if !s.text.wordByWord() || !s.text.lagsBehindTokens() {
		return 0
	}
	for i := range s.choices {
		if c := &s.choices[i]; c.leadingEmpty == 0 && c.bytes > 0 {
			steps += float64(min(s.text.stopBytes, c.bytes)*c.outputDeltas) / float64(c.bytes)
		}
	}
	return steps
}
