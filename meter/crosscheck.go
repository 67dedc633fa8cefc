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
	// whole counts the events that surely have a token of their own.
	whole int
	// bySize adds up what each event's text takes, to at most one token.
	bySize float64
}

func (f *tokenFloor) add(delta *wire.Delta) {
	t, tokens := &delta.Text, 0.0
	if delta.WholeTokens || t.Words > 0 && (t.StartsBlank || t.Bytes[wire.Blank] > 0) {
		f.whole++
	}
	for class, n := range t.Bytes {
		tokens += minTokensPerByte[class] * float64(n)
	}
	f.bySize += min(tokens, 1)
}

func (f *tokenFloor) tokens() float64 { return max(float64(f.whole), f.bySize) }

// isUnderFloor reports whether a count is too low for events that hold at least so
// many tokens.
func isUnderFloor(count int, least float64) bool {
	return count == 0 && least > 0 || float64(count) < 0.9*least-2
}

// contradicts reports whether the choice cannot have had so few tokens.
func (c *choice) contradicts(count int) bool {
	return isUnderFloor(count, c.floor.tokens()) || count == 0 && c.usage.Output.N > 0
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
	return isUnderFloor(count, least)
}

// withoutOutput drops a report's output count, and all that was measured with it.
func withoutOutput(u wire.Usage) wire.Usage {
	u.Output, u.Reasoning, u.Decode = wire.Count{}, wire.Count{}, 0
	return u
}

// unreadEvents are those that had something unreadable, and no output beside it.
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

// hasUnreadOutput reports whether the unread events must be taken for output. They
// are metadata if the count has no room for them, or if there was only one.
func (s *stream) hasUnreadOutput(count wire.Count) bool {
	unread, room := float64(s.unread.count), float64(count.N)-s.shownTokens
	switch {
	case unread == 0:
		return false
	case !count.Known:
		return unread > 1
	case s.text.wordByWord():
		return room > max(unread/2, 2)
	}
	// The tokens in longer events are known too roughly to rule out a few more.
	return unread > 1 || room > float64(count.N)/4
}

// unreadBefore reports whether there was output before a moment that could not be read.
func (b *recordBuilder) unreadBefore(at time.Duration) bool {
	return b.hasUnreadOutput && b.stream.unread.first < at
}
