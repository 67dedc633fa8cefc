package meter

import (
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// The server's count and the stream's events each check the other. The events give
// a floor under the count, and the count shows whether events that could not be read
// held tokens.

// minTokensPerByte is a generous floor under tokensPerByte, in any vocabulary.
var minTokensPerByte = [wire.Classes]float64{
	wire.First: 1. / 8, wire.Letter: 1. / 6, wire.Digit: 1. / 3, wire.Punctuation: 1. / 6, wire.Newline: 1. / 6,
	wire.TwoByte: 1. / 16, wire.ThreeByte: 1. / 24, wire.CJK: 1. / 8, wire.FourByte: 1. / 8,
}

// A tokenFloor is the fewest tokens that a choice's output events can hold. That may
// be under one to an event, since gateways cut text into smaller pieces than tokens.
type tokenFloor struct {
	events int
	// sure is the tokens of a server that never cuts one: an event has at least one, and
	// so has each word in it.
	sure int
	// words counts the words that have a blank beside them, and wordEvents their events.
	words, wordEvents int
	// bySize adds up what each event's text takes, to at most one token.
	bySize float64
}

func (f *tokenFloor) add(delta *wire.Delta) {
	t, blanks, tokens := &delta.Text, delta.Text.Bytes[wire.Blank], 0.0
	if t.StartsBlank {
		blanks++
	}
	words := min(t.Words, blanks)
	if f.events++; delta.WholeTokens {
		f.sure += max(words, 1)
	}
	f.words, f.wordEvents = f.words+words, f.wordEvents+min(words, 1)
	for class, n := range t.Bytes {
		tokens += minTokensPerByte[class] * float64(n)
	}
	f.bySize += min(tokens, 1)
}

// tokens leaves a margin. It is wide for the words of long events, where some may be a
// summary or a citation that the server does not count.
func (f *tokenFloor) tokens() float64 {
	likely := max(float64(f.wordEvents), f.bySize)
	if f.events >= minBurstEvents {
		likely = max(likely, float64(f.words)/4)
	}
	return max(float64(f.sure)-2, 0.9*likely-2, float64(min(f.events, 1)))
}

// contradicts reports whether the choice cannot have had so few tokens.
func (c *choice) contradicts(count int) bool {
	return float64(count) < c.floor.tokens() || count == 0 && c.usage.Output.N > 0
}

// contradictsReport is for a report on an event of its own, which may be of one choice.
func (s *stream) contradictsReport(count int) bool {
	possible := s.seenChoices == 0
	for i := range s.choices {
		possible = possible || s.choices[i].seen && !s.choices[i].contradicts(count)
	}
	return !possible || count == 0 && s.usage.latest.Output.N > 0
}

func (s *stream) contradictsTotal(count int) bool {
	var least float64
	for i := range s.choices {
		least += s.choices[i].floor.tokens()
	}
	return float64(count) < least
}

// withoutOutput drops a report's output count, and all that was measured with it.
func withoutOutput(u wire.Usage) wire.Usage {
	u.Output, u.Reasoning, u.Decode = wire.Count{}, wire.Count{}, 0
	return u
}

// unreadEvents are events that may have held output, and showed none.
type unreadEvents struct {
	count       int
	first, last time.Duration
}

func (u *unreadEvents) add(now time.Duration) {
	if u.count++; u.count == 1 {
		u.first = now
	}
	u.last = now
}

// flowing reports whether such events may be what the engine is making now.
func (u *unreadEvents) flowing(now time.Duration) bool {
	return u.count > 1 && now-u.last < recentWindow
}

// unreadOutput returns the events that must be taken for output that could not be read.
func (s *stream) unreadOutput(n serverCounts) unreadEvents {
	var (
		unread = float64(s.unread.count)
		// room is the counted tokens that no event showed.
		room     = float64(n.output.N) - s.shownTokens
		isOutput bool
	)
	switch {
	case unread == 0:
	case !n.output.Known:
		isOutput = unread > 1
	case s.text.wordByWord():
		isOutput = room > max(unread/2, 2)
	default: // the tokens in longer events are known too roughly to rule out a few more
		isOutput = unread > 1 || room > float64(n.output.N)/4
	}
	if isOutput {
		return s.unread
	}
	// Output may hide even where nothing was seen of it.
	room -= float64(max(n.reasoning.N-s.reasoningDeltas, 0))
	if n.output.Known && s.blankStart.count >= minBlankStart && room > max(float64(s.blankStart.count)/2, float64(n.output.N)/4) {
		return s.blankStart
	}
	return unreadEvents{}
}

// minBlankStart is more events than any API opens a reply with.
const minBlankStart = 10

func (b *recordBuilder) hasUnreadOutput() bool { return b.unread.count > 0 }

// unreadBefore reports whether there was output before a moment that could not be read.
func (b *recordBuilder) unreadBefore(at time.Duration) bool {
	return b.hasUnreadOutput() && b.unread.first < at
}
