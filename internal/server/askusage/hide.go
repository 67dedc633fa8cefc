package askusage

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// maxHeld is more than any usage event. An unfinished event that outgrows it is
// passed on.
const maxHeld = 16 << 10

// A usageFilter takes the usage event out of a stream of server-sent events. An event
// passes as soon as its JSON has ended; only the start of one is held.
type usageFilter struct {
	held, out []byte
	lineStart int  // in held
	passing   bool // the current event has been found too long to hold
	inLine    bool
	afterCR   bool
	// hidden says that the last line was dropped, and owed that the blank line
	// after it must be too.
	hidden, owed bool

	scan   jsonscan.Scanner[eventFields]
	fields eventFields
}

type eventFields struct{ usage, choices, failed bool }

var eventSchema = jsonscan.Compile(jsonscan.Fields[eventFields]{
	"usage":     {Value: func(s *eventFields, v jsonscan.Value) { s.usage = v.Kind == jsonscan.Object }},
	"choices[]": {Value: func(s *eventFields, _ jsonscan.Value) { s.choices = true }},
	"error":     {Value: func(s *eventFields, v jsonscan.Value) { s.failed = !v.IsWord("null") }},
})

func newUsageFilter() *usageFilter {
	h := new(usageFilter)
	h.scan.Init(eventSchema, &h.fields)
	return h
}

func (h *usageFilter) filter(piece []byte, last bool) []byte {
	h.out = h.out[:0]
	for len(piece) > 0 {
		if h.afterCR && piece[0] == '\n' { // the rest of a line's end goes where the line went
			if !h.hidden {
				h.held = append(h.held, '\n')
				h.lineStart++
			}
			if h.afterCR, piece = false, piece[1:]; len(h.held) == 1 {
				h.release()
			}
			continue
		}
		end := bytes.IndexAny(piece, "\r\n")
		if end < 0 {
			h.held, h.inLine, h.afterCR = append(h.held, piece...), true, false
			break
		}
		h.held, h.afterCR = append(h.held, piece[:end+1]...), piece[end] == '\r'
		h.endLine(end == 0 && !h.inLine)
		piece = piece[end+1:]
	}
	if h.passing = h.passing || len(h.held) > maxHeld; h.passing || last {
		h.release()
	}
	return h.out
}

func (h *usageFilter) endLine(blank bool) {
	line, owed := h.held[h.lineStart:], h.owed
	h.lineStart, h.inLine, h.hidden, h.owed = len(h.held), false, false, false
	if data, ok := bytes.CutPrefix(line, []byte("data:")); ok && !h.passing {
		h.scan.Scan(data)
	}
	switch status := h.scan.Status(); {
	case blank && owed:
		h.hide()
	case status == jsonscan.Complete && h.fields == eventFields{usage: true}:
		h.hide()
		h.owed = true
	case blank:
		h.passing = false
		h.release()
	case h.passing, status == jsonscan.Complete, status == jsonscan.Malformed:
		h.release()
	case status == jsonscan.Empty && line[0] == ':': // a ping
		h.release()
	}
}

func (h *usageFilter) release() {
	h.out = append(h.out, h.held...)
	h.forget()
}

func (h *usageFilter) hide() {
	h.hidden = true
	h.forget()
}

func (h *usageFilter) forget() {
	h.held, h.lineStart, h.fields = h.held[:0], 0, eventFields{}
	h.scan.Reset()
}
