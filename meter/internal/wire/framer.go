package wire

import (
	"errors"
	"fmt"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/internal/common/sse"
)

var (
	// ErrTooManyChoices is the one failure after which a reply is still read,
	// since its usage may yet come.
	ErrTooManyChoices = fmt.Errorf("it has over %d choices", MaxChoices)
	// ErrNotJSON is the one failure that shows the reply to be no API's.
	ErrNotJSON = errors.New("it is not JSON")
)

// A Parser reads one JSON document at a time, as a [jsonscan.Scanner] does, and
// gives what each says to [Framer.Emit].
type Parser interface {
	Scan(p []byte) int
	Status() jsonscan.Status
	Unclosed() bool
	Reset()
}

// A Framer finds the JSON documents in the body of one successful reply. The body
// alone decides how it is framed, since servers and intermediaries get the content
// type wrong. It must not be copied.
type Framer struct {
	// ExpectStream holds until the body shows what it is.
	ExpectStream bool
	// AllowText makes any body that does not start as a JSON object a whole reply
	// in plain text, which is not read. With AskedForStream, one that starts as events
	// do is still read.
	AllowText, AskedForStream bool

	parser  Parser
	onEvent func(*Event)

	inflater     *Pipe
	isStream     bool
	isText       bool
	serverSent   bool // else it is whole JSON, or NDJSON
	lines        sse.Splitter
	skippingLine bool // the rest of a malformed line of NDJSON
	// documents and events count what was read, and sawOther is set by what was
	// neither JSON nor a part of the framing.
	documents, events int
	sawOther          bool
	err               error
}

// Open prepares f to call onEvent for each event, which it may not keep.
func (f *Framer) Open(parser Parser, contentEncoding string, onEvent func(*Event)) {
	f.parser, f.onEvent = parser, onEvent
	f.inflater, f.err = NewInflater(contentEncoding, f.frame)
}

// Write reads the next piece of the body.
func (f *Framer) Write(p []byte) {
	switch {
	case f.inflater != nil:
		f.Fail(f.inflater.Push(p))
	case f.err == nil || errors.Is(f.err, ErrTooManyChoices):
		f.frame(p)
	}
}

// Close releases the decompressor, if there is one. clean says that the body came
// to its proper end.
func (f *Framer) Close(clean bool) {
	f.inflater.Close()
	if clean && f.AllowText && f.err == nil {
		f.isText, f.documents = true, 1
	}
	if clean && f.documents > 0 {
		f.ExpectStream = false
	}
}

// Err says why the reply's output cannot be known, if so.
func (f *Framer) Err() error {
	if f.err == nil && f.events == 0 && f.sawOther {
		return ErrNotJSON
	}
	return f.err
}

// Streamed reports whether the reply is a stream: it has a data line or a second
// document, or it is expected to be one and may still prove so.
func (f *Framer) Streamed() bool { return f.isStream || f.ExpectStream }

// MarkStreamed is for a dialect that has another way to stream.
func (f *Framer) MarkStreamed() { f.isStream = true }

// Whole reports whether an unstreamed reply has been read to its end.
func (f *Framer) Whole() bool {
	return !f.Streamed() && (f.documents > 0 || f.events > 0 && f.parser.Status() == jsonscan.Complete)
}

// HasContent reports whether the body has had more than white space and comments.
func (f *Framer) HasContent() bool { return f.documents > 0 || f.sawOther }

// IsText reports whether the reply is the plain text that AllowText allows.
func (f *Framer) IsText() bool { return f.isText }

// Fail sets the error that Err returns, unless there is one already.
func (f *Framer) Fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

// Emit passes an event to the function given to Open.
func (f *Framer) Emit(e *Event) {
	f.events++
	if !f.isStream && (e.Done || e.Failed || e.HasFinish()) {
		f.ExpectStream = false // the first document is the whole reply
	}
	f.onEvent(e)
}

func (f *Framer) frame(p []byte) {
	if !f.serverSent && !f.isText {
		p = f.frameDocuments(p)
	}
	if f.serverSent {
		f.frameSSE(p)
	}
}

// frameDocuments reads bare JSON. If it comes to a line of server-sent events, it
// returns the rest.
func (f *Framer) frameDocuments(p []byte) (rest []byte) {
	for len(p) > 0 {
		if f.skippingLine {
			f.skippingLine, p = p[0] != '\n', p[1:]
			continue
		}
		if f.parser.Status() == jsonscan.Empty {
			switch c := p[0]; {
			case c <= ' ' || sse.InByteOrderMark(c):
				p = p[1:]
				continue
			case f.AllowText && c != '{' && (!f.AskedForStream || c != 'd' && c != 'e' && c != ':'):
				f.isText = true
				return nil
			case c == ':' || 'a' <= c && c <= 'z': // a comment, or a field's name
				f.serverSent, f.AllowText = true, false
				return p
			case c == '{':
				f.beginBareDocument()
			}
		}
		p = p[f.parser.Scan(p):]
		if status := f.parser.Status(); status != jsonscan.Partial {
			f.skippingLine = status == jsonscan.Malformed
			f.closeDocument()
		}
	}
	return nil
}

func (f *Framer) beginBareDocument() { f.isStream, f.AllowText = f.isStream || f.documents > 0, false }

var lineFeed = []byte{'\n'}

func (f *Framer) frameSSE(p []byte) {
	for len(p) > 0 {
		status := f.parser.Status()
		piece, n := f.lines.Next(p, status == jsonscan.Partial)
		if p = p[n:]; len(piece.Data) > 0 {
			if !piece.Bare {
				f.isStream = true
			} else if status == jsonscan.Empty {
				f.beginBareDocument()
			}
			f.parser.Scan(piece.Data)
		}
		switch {
		case piece.Failed:
			f.Emit(&Event{Failed: true})
		case piece.Ends == sse.Blank:
			f.closeDocument()
		case piece.Ends == sse.Data && f.parser.Status() == jsonscan.Complete:
			f.closeDocument() // some servers leave out the blank line
		case piece.Ends == sse.Data:
			f.parser.Scan(lineFeed)
		case piece.Ends == sse.Other && !f.Streamed():
			f.sawOther = true
		}
	}
}

// closeDocument drops whatever is left of the current document.
func (f *Framer) closeDocument() {
	switch f.parser.Status() {
	case jsonscan.Empty:
		return
	case jsonscan.Complete:
		f.documents++
	default:
		if f.sawOther = true; f.parser.Unclosed() {
			f.onEvent(&Event{Unread: true})
		}
	}
	f.parser.Reset()
}
