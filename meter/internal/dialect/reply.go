package dialect

import (
	"net/http"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A Reply reads one successful reply's body. It must not be copied.
type Reply struct {
	wire.Framer
	// Dialect is the one given to Open, unless the reply proves to be in another.
	Dialect *Dialect
	// ID and Model are the reply's own, not those of any filler before it.
	ID, Model string
	// Fingerprint is the server's word for its build.
	Fingerprint string
	// Sample is taken from the output's text.
	Sample wire.Sample

	request *Request
	parser  parser
}

// Open prepares r to call onEvent for each event, which it may not keep. It must
// be closed.
func (r *Reply) Open(d *Dialect, request *Request, header http.Header, onEvent func(*wire.Event)) {
	r.Dialect, r.request, r.parser.doc.reply = d, request, r
	r.ExpectStream = d.streamsArray || isStreamType(header.Get("Content-Type"))
	r.AllowText, r.AskedForStream = d.repliesInText && !r.ExpectStream, request.Stream
	if d.usageInHeader != nil {
		r.parser.doc.Usage = d.usageInHeader(header) // it goes out with the first event
	}
	r.parser.Init(d.reply, &r.parser.doc)
	r.Framer.Open(&r.parser, header.Get("Content-Encoding"), onEvent)
}

func isStreamType(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	switch strings.ToLower(strings.TrimSpace(mediaType)) {
	case "text/event-stream", "application/x-ndjson", "application/ndjson", "application/jsonl":
		return true
	}
	return false
}

// NeedsFinish reports whether a reply of this kind ends with a finish if it succeeds.
func (r *Reply) NeedsFinish() bool { return !r.Dialect.InputOnly && !r.IsText() }

// A parser is a [wire.Parser] that fills in a document.
type parser struct {
	jsonscan.Scanner[document]
	doc document
}

func (p *parser) Reset() {
	if status := p.Status(); status == jsonscan.Partial || status == jsonscan.Malformed {
		p.doc.clear()
	}
	p.Scanner.Reset()
}

// A document is the event that is being read from one JSON object.
type document struct {
	wire.Event
	scratch
	reply  *Reply
	states []state

	// What several dialects remember from one document to the next.
	names      chunkNames
	firstTags  thinkScanner // of choice 0
	otherTags  []thinkScanner
	lastReason finishReason
}

// scratch is what the fields that several dialects share have found so far.
type scratch struct {
	deltaInProgress
	errorFacts
	timings timingCounts
}

// A deltaInProgress is the delta that is being read, and which of the synonyms
// for its answer and its reasoning it was taken from.
type deltaInProgress struct {
	delta                         wire.Delta
	answerSource, reasoningSource *synonym
}

// A state is what one dialect remembers while it reads a reply.
type state interface {
	// endDocument forgets what held only for the current document.
	endDocument()
}

// stateOf returns the reply's state of a type, which is made at its first use.
func stateOf[S any, P interface {
	*S
	state
}](d *document) P {
	for _, s := range d.states {
		if found, ok := s.(P); ok {
			return found
		}
	}
	made := P(new(S))
	d.states = append(d.states, made)
	return made
}

type (
	field  = jsonscan.Field[document]
	fields = jsonscan.Fields[document]
	value  = jsonscan.Value
)

// compileReply builds the schema of a dialect's replies. JSON members come in
// any order, so whatever depends on two of them goes in afterDocument, which runs at the
// end of each document.
func compileReply(afterDocument func(*document), sets ...fields) *jsonscan.Schema[document] {
	all := merged(merged(sets...), errorObject, fields{"": {Close: func(d *document) { afterDocument(d); d.emit() }}})
	// A reply may be an array of documents, and [DONE] reads as an array too.
	inArray := under("[]", all)
	inArray["[]"] = field{Close: all[""].Close, Value: func(d *document, v value) {
		if v.IsWord("DONE") {
			d.Done = true
			d.emit()
		} else if d.reply.Dialect.streamsArray {
			d.reply.MarkStreamed()
		}
	}}
	return jsonscan.Compile(all, inArray)
}

// under moves a set of fields below a path.
func under(prefix string, set fields) fields {
	moved := fields{}
	for path, f := range set {
		moved[strings.TrimSuffix(prefix+"."+path, ".")] = f
	}
	return moved
}

func (d *document) emit() {
	d.Rejected = d.Failed && d.blamesRequest()
	d.reply.Emit(&d.Event)
	d.clear()
}

func (d *document) clear() {
	d.Event, d.scratch = wire.Event{Deltas: d.Deltas[:0]}, scratch{}
	for _, s := range d.states {
		s.endDocument()
	}
}

// endDelta adds the delta that was being read to the event.
func (d *document) endDelta() {
	if len(d.Deltas) < wire.MaxChoices && d.delta.Index < wire.MaxChoices {
		d.Deltas = append(d.Deltas, d.delta)
	} else {
		d.reply.Fail(wire.ErrTooManyChoices)
	}
	d.deltaInProgress = deltaInProgress{}
}

// addText samples a piece of output and returns its length.
func (d *document) addText(raw []byte) int {
	d.reply.Sample.Add(raw)
	return d.delta.Text.Add(raw)
}
