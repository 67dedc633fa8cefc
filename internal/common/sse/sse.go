// Package sse splits a stream of server-sent events into lines as it arrives.
// It holds no line, so a line may be of any length and split anywhere.
//
// It accepts what inference servers really send: any of the three line ends, a
// byte-order mark, an "error:" field, and JSON with no "data:" before it.
package sse

import "bytes"

// A Line is a kind of line.
type Line uint8

// The kinds of line.
const (
	// Unfinished means that the line goes on in the next read.
	Unfinished Line = iota
	// Blank ends an event.
	Blank
	Data
	Comment
	Other
	// LineFeed is the LF of a CRLF, whose CR has already ended a line.
	LineFeed

	eventName // reported as Other
)

// A Piece is a line, or the part of one that a read held.
type Piece struct {
	// Data is the piece's part of the value of a data line.
	Data []byte
	// Bare is set if the data line has no "data:" before it.
	Bare bool
	// Failed is set once for each "error:" field and each "event: error".
	Failed bool
	// Ends is the kind of line that the piece ends.
	Ends Line
}

// A Splitter is a place in a stream. The zero value is its start.
type Splitter struct {
	line    Line // Unfinished until the field's name has been read
	afterCR bool
	bare    bool
	word    [8]byte // the start of the field's name, then of an event's name
	wordLen int
}

// Next returns the piece that p starts with, and its length. p must not be empty.
// inDocument says that the data so far is unfinished JSON, which a line with no
// field name may then continue.
func (s *Splitter) Next(p []byte, inDocument bool) (piece Piece, n int) {
	endsCRLF := s.afterCR && p[0] == '\n'
	if s.afterCR = false; endsCRLF {
		return Piece{Ends: LineFeed}, 1
	}
	n = lineLength(p)
	text := p[:n]
	for s.line == Unfinished && len(text) > 0 {
		text, piece.Failed = s.readName(text, inDocument)
	}
	switch s.line {
	case Data:
		piece.Data, piece.Bare = text, s.bare
	case eventName:
		for _, c := range text {
			if c != ' ' {
				s.addToWord(c)
			}
		}
	}
	if n == len(p) {
		return piece, n
	}

	switch piece.Ends = s.line; {
	case s.line == eventName:
		piece.Ends, piece.Failed = Other, string(s.word[:s.wordLen]) == "error"
	case s.line == Unfinished && s.wordLen == 0:
		piece.Ends = Blank
	case s.line == Unfinished:
		piece.Ends = Other
	}
	*s = Splitter{afterCR: p[n] == '\r'}
	return piece, n + 1
}

// readName reads on in a field's name, and sets s.line at its end.
func (s *Splitter) readName(text []byte, inDocument bool) (rest []byte, failed bool) {
	c := text[0]
	if s.wordLen == 0 {
		switch {
		case bytes.HasPrefix(text, []byte("data:")):
			s.line = Data
			return text[len("data:"):], false
		case InByteOrderMark(c):
			return text[1:], false
		case c == '{', inDocument && c != ':' && (c < 'a' || c > 'z'):
			s.line, s.bare = Data, true // Gemini sends a bare, indented error object in place of an event
			return text, false
		}
	}
	if c != ':' {
		s.addToWord(c)
		return text[1:], false
	}
	switch name := s.word[:s.wordLen]; string(name) {
	case "":
		s.line = Comment
	case "data":
		s.line = Data
	case "event":
		s.line = eventName
	default:
		s.line, failed = Other, string(name) == "error" // as older llama.cpp sends it
	}
	s.wordLen = 0
	return text[1:], failed
}

func (s *Splitter) addToWord(c byte) {
	if s.wordLen < len(s.word) {
		s.word[s.wordLen] = c
		s.wordLen++
	}
}

// InByteOrderMark reports whether c is one of the three bytes of UTF-8's mark.
func InByteOrderMark(c byte) bool { return c == 0xef || c == 0xbb || c == 0xbf }

func lineLength(p []byte) int {
	if p[0] == '\n' { // every other line is blank
		return 0
	}
	if i := bytes.IndexByte(p, '\n'); i >= 0 {
		p = p[:i]
	}
	if i := bytes.IndexByte(p, '\r'); i >= 0 {
		return i
	}
	return len(p)
}
