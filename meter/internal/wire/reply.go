package wire

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

var (
	errTooManyChoices = fmt.Errorf("the reply has over %d choices", MaxChoices)
	errNotJSON        = errors.New("the reply is not JSON")
)

type framing uint8

const (
	undecided framing = iota
	documents         // whole JSON, or NDJSON
	serverSent
)

// A Reply reads one successful reply's body. It must not be copied.
type Reply struct {
	// ID, Model and FinishReason are the first that the reply gave.
	ID, Model, FinishReason string
	Endpoint                string
	// Streamed is what the content type said, until the body shows otherwise.
	Streamed bool
	// Sample is taken from the output's text.
	Sample Sample

	onEvent func(*Event)
	doc     document
	json    jsonscan.Scanner[document]
	prompt  promptParts

	inflater          *inflater
	framing           framing
	sse               sseState
	toLineEnd         bool // skipping the rest of a malformed line of NDJSON
	parsed, malformed int  // documents
	err               error
}

// Open prepares r to call onEvent for each event, which it may not keep.
func (r *Reply) Open(d *Dialect, contentType, contentEncoding string, onEvent func(*Event)) {
	r.Endpoint, r.onEvent, r.doc.reply = d.Endpoint, onEvent, r
	r.json.Init(d.schema, &r.doc)

	mediaType, _, _ := strings.Cut(contentType, ";")
	switch strings.ToLower(strings.TrimSpace(mediaType)) {
	case "text/event-stream":
		r.framing, r.Streamed = serverSent, true
	case "application/x-ndjson", "application/ndjson", "application/jsonl":
		r.framing, r.Streamed = documents, true
	}
	r.inflater, r.err = newInflater(contentEncoding, r.frame)
}

// Write reads the next piece of the body.
func (r *Reply) Write(p []byte) {
	switch {
	case r.inflater != nil:
		r.fail(r.inflater.write(p))
	case r.err == nil || errors.Is(r.err, errTooManyChoices): // usage may still come
		r.frame(p)
	}
}

// Close releases r.
func (r *Reply) Close() {
	if r.inflater != nil {
		r.inflater.close()
	}
}

// Err says why the reply's output cannot be known, if so.
func (r *Reply) Err() error {
	if r.err == nil && r.parsed == 0 && r.malformed > 0 {
		return errNotJSON
	}
	return r.err
}

// Whole reports whether an unstreamed reply has been read to its end.
func (r *Reply) Whole() bool {
	return !r.Streamed && r.parsed > 0 && r.json.Status() == jsonscan.Empty
}

func (r *Reply) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *Reply) deliver(e *Event) {
	r.parsed++
	r.onEvent(e)
}

func (r *Reply) frame(p []byte) {
	for r.framing == undecided && len(p) > 0 {
		// Servers and hops do get the content type wrong.
		switch c := p[0]; {
		case c == 'd' || c == 'e' || c == ':':
			r.framing, r.Streamed = serverSent, true
		case c <= ' ' || inByteOrderMark(c):
			p = p[1:]
		default:
			r.framing = documents
		}
	}
	if r.framing == serverSent {
		r.frameSSE(p)
	} else {
		r.frameDocuments(p)
	}
}

func inByteOrderMark(c byte) bool { return c == 0xef || c == 0xbb || c == 0xbf }

func (r *Reply) frameDocuments(p []byte) {
	for len(p) > 0 {
		if r.toLineEnd {
			r.toLineEnd, p = p[0] != '\n', p[1:]
			continue
		}
		if r.json.Status() == jsonscan.Empty {
			if p[0] <= ' ' || inByteOrderMark(p[0]) {
				p = p[1:]
				continue
			}
			// A second document makes it a stream, whatever the type said.
			r.Streamed = r.Streamed || r.parsed > 0 && p[0] == '{'
		}
		p = p[r.json.Scan(p):]
		if status := r.json.Status(); status != jsonscan.Partial {
			r.toLineEnd = status == jsonscan.Malformed
			r.endDocument()
		}
	}
}

// endDocument drops whatever is left of the current document.
func (r *Reply) endDocument() {
	if status := r.json.Status(); status == jsonscan.Partial || status == jsonscan.Malformed {
		r.malformed++
		r.doc.clear()
	}
	r.json.Reset()
}
