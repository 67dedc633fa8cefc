package wire

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/internal/common/sse"
)

var (
	// ErrTooManyChoices is the one failure after which a reply is still read,
	// since its usage may yet come.
	ErrTooManyChoices = fmt.Errorf("the reply has over %d choices", MaxChoices)
	errNotJSON        = errors.New("the reply is not JSON")
)

// A Parser reads one JSON document at a time, as a [jsonscan.Scanner] does, and
// gives what each says to [Framer.Emit].
type Parser interface {
	Scan(p []byte) int
	Status() jsonscan.Status
	Reset()
}

type framing uint8

const (
	undecided framing = iota
	documents         // whole JSON, or NDJSON
	serverSent
)

// A Framer finds the JSON documents in the body of one successful reply. It must
// not be copied.
type Framer struct {
	// Streamed is what the content type said, until the body shows otherwise.
	Streamed bool

	parser  Parser
	onEvent func(*Event)

	inflater          *inflater
	framing           framing
	lines             sse.Splitter
	skippingLine      bool // the rest of a malformed line of NDJSON
	events, malformed int
	err               error
}

// Open prepares f to call onEvent for each event, which it may not keep.
func (f *Framer) Open(parser Parser, contentType, contentEncoding string, onEvent func(*Event)) {
	f.parser, f.onEvent = parser, onEvent
	mediaType, _, _ := strings.Cut(contentType, ";")
	switch strings.ToLower(strings.TrimSpace(mediaType)) {
	case "text/event-stream":
		f.framing, f.Streamed = serverSent, true
	case "application/x-ndjson", "application/ndjson", "application/jsonl":
		f.framing, f.Streamed = documents, true
	}
	f.inflater, f.err = newInflater(contentEncoding, f.frame)
}

// Write reads the next piece of the body.
func (f *Framer) Write(p []byte) {
	switch {
	case f.inflater != nil:
		f.Fail(f.inflater.write(p))
	case f.err == nil || errors.Is(f.err, ErrTooManyChoices):
		f.frame(p)
	}
}

// Close releases the decompressor, if there is one.
func (f *Framer) Close() {
	if f.inflater != nil {
		f.inflater.close()
	}
}

// Err says why the reply's output cannot be known, if so.
func (f *Framer) Err() error {
	if f.err == nil && f.events == 0 && f.malformed > 0 {
		return errNotJSON
	}
	return f.err
}

// Whole reports whether an unstreamed reply has been read to its end.
func (f *Framer) Whole() bool {
	return !f.Streamed && f.events > 0 && f.parser.Status() == jsonscan.Empty
}

// Fail sets the error that Err returns, unless there is one already.
func (f *Framer) Fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

// Emit passes an event to the function given to Open.
func (f *Framer) Emit(e *Event) {
	f.events++
	f.onEvent(e)
}

func (f *Framer) frame(p []byte) {
	for f.framing == undecided && len(p) > 0 {
		// Servers and intermediaries do get the content type wrong.
		switch c := p[0]; {
		case c == 'd' || c == 'e' || c == ':':
			f.framing, f.Streamed = serverSent, true
		case isFiller(c):
			p = p[1:]
		default:
			f.framing = documents
		}
	}
	if f.framing == serverSent {
		f.frameSSE(p)
	} else {
		f.frameDocuments(p)
	}
}

func isFiller(c byte) bool { return c <= ' ' || sse.InByteOrderMark(c) }

var lineFeed = []byte{'\n'}

func (f *Framer) frameSSE(p []byte) {
	for len(p) > 0 {
		piece, n := f.lines.Next(p, f.parser.Status() == jsonscan.Partial)
		if p = p[n:]; len(piece.Data) > 0 {
			f.parser.Scan(piece.Data)
		}
		switch {
		case piece.Failed:
			f.Emit(&Event{Failed: true})
		case piece.Ends == sse.Blank:
			f.endDocument()
		case piece.Ends == sse.Data && f.parser.Status() == jsonscan.Complete:
			f.parser.Reset() // some servers leave out the blank line
		case piece.Ends == sse.Data:
			f.parser.Scan(lineFeed)
		}
	}
}

func (f *Framer) frameDocuments(p []byte) {
	for len(p) > 0 {
		if f.skippingLine {
			f.skippingLine, p = p[0] != '\n', p[1:]
			continue
		}
		if f.parser.Status() == jsonscan.Empty {
			if isFiller(p[0]) {
				p = p[1:]
				continue
			}
			// A second document makes it a stream, whatever the type said.
			f.Streamed = f.Streamed || f.events > 0 && p[0] == '{'
		}
		p = p[f.parser.Scan(p):]
		if status := f.parser.Status(); status != jsonscan.Partial {
			f.skippingLine = status == jsonscan.Malformed
			f.endDocument()
		}
	}
}

// endDocument drops whatever is left of the current document.
func (f *Framer) endDocument() {
	if status := f.parser.Status(); status == jsonscan.Partial || status == jsonscan.Malformed {
		f.malformed++
	}
	f.parser.Reset()
}
