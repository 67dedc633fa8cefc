package askusage

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/internal/common/sse"
)

// maxHeld is more than any usage event. An unfinished event that outgrows it is
// passed on.
const maxHeld = 16 << 10

// A usageFilter takes the usage event out of a stream of server-sent events. An event
// passes as soon as its JSON has ended; only the start of one is held. The usage
// event's other lines go with it, up to its blank line or the next data or error.
type usageFilter struct {
	lines     sse.Splitter
	held, out []byte
	// tooLong is set once the current event has outgrown maxHeld.
	tooLong bool
	// holdsLine is set if held has a line that has ended, and droppedLine if the
	// last line was dropped.
	holdsLine, droppedLine bool
	// afterUsage is set from the usage event's data to the event's end.
	afterUsage bool
	// passedData is set if the client has had data since its last blank line, and so
	// needs the next one.
	passedData bool

	scan   jsonscan.Scanner[eventFields]
	fields eventFields
}

// eventFields is what an event holds. trailing is text after the end of its JSON.
type eventFields struct{ usage, choices, failed, trailing bool }

var eventSchema = jsonscan.Compile(jsonscan.Fields[eventFields]{
	"usage":     {Value: func(s *eventFields, v jsonscan.Value) { s.usage = v.Kind == jsonscan.Object }},
	"choices[]": {Value: func(s *eventFields, _ jsonscan.Value) { s.choices = true }},
	"error":     {Value: func(s *eventFields, v jsonscan.Value) { s.failed = s.failed || !v.IsWord("null") }},
})

func newUsageFilter() *usageFilter {
	f := new(usageFilter)
	f.scan.Init(eventSchema, &f.fields)
	return f
}

func (f *usageFilter) filter(p []byte, last bool) []byte {
	f.out = f.out[:0]
	for len(p) > 0 {
		piece, n := f.lines.Next(p, f.scan.Status() == jsonscan.Partial)
		f.held, p = append(f.held, p[:n]...), p[n:]
		if !f.tooLong {
			f.read(piece)
		}
		switch piece.Ends {
		case sse.Unfinished:
		case sse.LineFeed: // it goes where its CR went
			if f.droppedLine {
				f.drop()
			} else if !f.holdsLine {
				f.release()
			}
		default:
			f.endLine(piece.Ends)
		}
	}
	switch {
	case last && f.holdsUsage():
		f.drop()
	case last, f.tooLong, len(f.held) > maxHeld:
		f.tooLong, f.afterUsage = true, false
		f.release()
	}
	return f.out
}

func (f *usageFilter) read(piece sse.Piece) {
	if rest := piece.Data[f.scan.Scan(piece.Data):]; len(bytes.TrimSpace(rest)) > 0 {
		f.fields.trailing = true
	}
	f.fields.failed = f.fields.failed || piece.Failed
	// Some servers put no blank line between events.
	f.afterUsage = f.afterUsage && f.scan.Status() == jsonscan.Empty && !piece.Failed
}

// holdsUsage reports whether what is held belongs to the usage event.
func (f *usageFilter) holdsUsage() bool {
	return f.afterUsage || f.scan.Status() == jsonscan.Complete && f.fields == eventFields{usage: true}
}

// endLine decides whether the held lines are dropped, released or held on.
func (f *usageFilter) endLine(line sse.Line) {
	f.droppedLine = false
	switch status := f.scan.Status(); {
	case line == sse.Blank:
		if f.afterUsage && !f.passedData {
			f.drop()
		} else {
			f.release()
		}
		f.tooLong, f.afterUsage, f.passedData = false, false, false
	case f.holdsUsage():
		f.drop()
		f.afterUsage = true
	case f.tooLong, status == jsonscan.Complete, status == jsonscan.Malformed:
		f.passedData = true
		f.release()
	case line == sse.Comment && !f.holdsLine: // a ping
		f.release()
	default:
		f.holdsLine = true
	}
}

func (f *usageFilter) release() {
	f.out = append(f.out, f.held...)
	f.reset()
}

func (f *usageFilter) drop() {
	f.droppedLine = true
	f.reset()
}

func (f *usageFilter) reset() {
	f.held, f.holdsLine, f.fields = f.held[:0], false, eventFields{}
	f.scan.Reset()
}
