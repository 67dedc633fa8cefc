package askusage

import (
	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/internal/common/sse"
)

// maxHeld is more than any usage event. An unfinished event that outgrows it is
// passed on.
const maxHeld = 16 << 10

// A usageFilter takes the usage event out of a stream of server-sent events. An event
// passes as soon as its JSON has ended; only the start of one is held.
type usageFilter struct {
	lines     sse.Splitter
	held, out []byte
	// tooLong is set once the current event has outgrown maxHeld.
	tooLong bool
	// droppedLine is set if the last line was dropped. dropBlank is set after the
	// usage event's data, whose blank line must go too.
	droppedLine, dropBlank bool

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
			f.scan.Scan(piece.Data)
		}
		switch piece.Ends {
		case sse.Unfinished:
		case sse.LineFeed: // it goes where its CR went
			if f.droppedLine {
				f.drop()
			} else if len(f.held) == 1 {
				f.release()
			}
		default:
			f.endLine(piece.Ends)
		}
	}
	if f.tooLong = f.tooLong || len(f.held) > maxHeld; f.tooLong || last {
		f.release()
	}
	return f.out
}

// endLine decides whether the held lines are dropped, released or held on.
func (f *usageFilter) endLine(line sse.Line) {
	dropBlank := f.dropBlank
	f.droppedLine, f.dropBlank = false, false
	switch status := f.scan.Status(); {
	case line == sse.Blank && dropBlank:
		f.drop()
	case status == jsonscan.Complete && f.fields == eventFields{usage: true}:
		f.drop()
		f.dropBlank = true
	case line == sse.Blank:
		f.tooLong = false
		f.release()
	case f.tooLong, status == jsonscan.Complete, status == jsonscan.Malformed:
		f.release()
	case status == jsonscan.Empty && line == sse.Comment: // a ping
		f.release()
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
	f.held, f.fields = f.held[:0], eventFields{}
	f.scan.Reset()
}
