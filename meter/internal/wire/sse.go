package wire

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// sseState is the place in a stream of server-sent events. No line is held:
// data goes straight to the JSON scanner.
type sseState struct {
	line    lineKind
	afterCR bool
	word    [8]byte // the start of the field's name, then of an event's name
	wordLen int
}

type lineKind uint8

const (
	fieldName lineKind = iota
	dataLine
	eventLine
	ignoredLine
)

func (r *Reply) frameSSE(p []byte) {
	s := &r.sse
	for len(p) > 0 {
		c := p[0]
		if c == '\n' || c == '\r' {
			if c == '\r' || !s.afterCR {
				r.endLine()
			}
			s.afterCR, p = c == '\r', p[1:]
			continue
		}
		s.afterCR = false
		switch s.line {
		case fieldName:
			p = r.readFieldName(p)
		case eventLine:
			if c != ' ' {
				s.addToWord(c)
			}
			p = p[1:]
		default:
			n := lineLength(p)
			if s.line == dataLine {
				r.json.Scan(p[:n])
			}
			p = p[n:]
		}
	}
}

func (r *Reply) readFieldName(p []byte) (rest []byte) {
	s := &r.sse
	if s.wordLen == 0 {
		switch {
		case bytes.HasPrefix(p, []byte("data:")):
			s.line = dataLine
			return p[len("data:"):]
		case inByteOrderMark(p[0]):
			return p[1:]
		case p[0] == '{', p[0] != ':' && (p[0] < 'a' || p[0] > 'z') && r.json.Status() == jsonscan.Partial:
			// Gemini sends a bare, indented error object in place of an event.
			s.line = dataLine
			return p
		}
	}
	if p[0] != ':' {
		s.addToWord(p[0])
		return p[1:]
	}
	switch string(s.word[:s.wordLen]) {
	case "data":
		s.line = dataLine
	case "event":
		s.line = eventLine
	case "error": // older llama.cpp
		s.line = ignoredLine
		r.deliver(&Event{Failed: true})
	default:
		s.line = ignoredLine
	}
	s.wordLen = 0
	return p[1:]
}

func (r *Reply) endLine() {
	s := &r.sse
	switch {
	case s.line == fieldName && s.wordLen == 0:
		r.endDocument()
	case s.line == dataLine && r.json.Status() == jsonscan.Complete:
		r.json.Reset() // some servers leave out the blank line
	case s.line == dataLine:
		r.json.Scan(lineFeed)
	case s.line == eventLine && string(s.word[:s.wordLen]) == "error":
		r.deliver(&Event{Failed: true})
	}
	s.line, s.wordLen = fieldName, 0
}

var lineFeed = []byte{'\n'}

func (s *sseState) addToWord(c byte) {
	if s.wordLen < len(s.word) {
		s.word[s.wordLen] = c
		s.wordLen++
	}
}

func lineLength(p []byte) int {
	if i := bytes.IndexByte(p, '\n'); i >= 0 {
		p = p[:i]
	}
	if i := bytes.IndexByte(p, '\r'); i >= 0 {
		return i
	}
	return len(p)
}
