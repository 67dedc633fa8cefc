package askusage

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/jsonscan"
)

// maxHeld is more than any usage event. An unfinished event that outgrows it is
// passed on.
const maxHeld = 16 << 10

// A hider takes the usage event out of a stream of server-sent events. Whole
// events pass at once; only the start of an unfinished one is held.
type hider struct {
	held, out []byte
	passing   bool // the current event has been found too long to hold
	inLine    bool
	afterCR   bool
	// between is set from the end of an event to the start of the next, where
	// the LF of a CRLF may yet come, and hidden says where that LF belongs.
	between, hidden bool

	scan  jsonscan.Scanner[shape]
	shape shape
}

type shape struct{ usage, choices, failed bool }

var shapeSchema = jsonscan.Compile(jsonscan.Fields[shape]{
	"usage":     {Value: func(s *shape, v jsonscan.Value) { s.usage = v.Kind == jsonscan.Object }},
	"choices[]": {Value: func(s *shape, _ jsonscan.Value) { s.choices = true }},
	"error":     {Value: func(s *shape, v jsonscan.Value) { s.failed = !v.IsWord("null") }},
})

func newHider() *hider {
	h := new(hider)
	h.scan.Init(shapeSchema, &h.shape)
	return h
}

func (h *hider) filter(piece []byte, last bool) []byte {
	h.out = h.out[:0]
	from := 0
	for i, c := range piece {
		secondHalf := c == '\n' && h.afterCR
		h.afterCR = c == '\r'
		switch {
		case secondHalf && h.between:
			if from = i + 1; !h.hidden {
				h.out = append(h.out, c)
			}
		case secondHalf:
		case c != '\n' && c != '\r':
			h.inLine, h.between = true, false
		case h.inLine:
			h.inLine = false
		default:
			h.endEvent(piece[from : i+1])
			from = i + 1
		}
	}
	h.held = append(h.held, piece[from:]...)
	// A comment is a ping, which must not wait for an event that may never end.
	if last || h.passing || len(h.held) > maxHeld || !h.inLine && isComment(h.held) {
		h.passing = h.passing || len(h.held) > maxHeld
		h.out, h.held = append(h.out, h.held...), h.held[:0]
	}
	return h.out
}

func isComment(lines []byte) bool {
	return bytes.HasPrefix(lines, []byte(":")) && !bytes.Contains(lines, []byte("data:"))
}

func (h *hider) endEvent(tail []byte) {
	event := tail
	if len(h.held) > 0 {
		h.held = append(h.held, tail...)
		event = h.held
	}
	if h.hidden = !h.passing && h.isUsage(event); !h.hidden {
		h.out = append(h.out, event...)
	}
	h.held, h.passing, h.between = h.held[:0], false, true
}

func (h *hider) isUsage(event []byte) bool {
	if !bytes.Contains(event, []byte(`"usage"`)) {
		return false
	}
	h.shape = shape{}
	h.scan.Reset()
	for line := range bytes.FieldsFuncSeq(event, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			h.scan.Scan(data)
		}
	}
	return h.scan.Status() == jsonscan.Complete && h.shape == shape{usage: true}
}
