package dialect

import (
	"maps"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A Reply reads one successful reply's body. It must not be copied.
type Reply struct {
	wire.Framer
	// Dialect is the one given to Open, unless the reply proves to be in another.
	Dialect *Dialect
	// ID, Model and FinishReason are the first that the reply gave.
	ID, Model, FinishReason string
	// Sample is taken from the output's text.
	Sample wire.Sample

	parser parser
}

// Open prepares r to call onEvent for each event, which it may not keep.
func (r *Reply) Open(d *Dialect, contentType, contentEncoding string, onEvent func(*wire.Event)) {
	r.Dialect, r.parser.doc.reply = d, r
	r.parser.Init(d.reply, &r.parser.doc)
	r.Framer.Open(&r.parser, contentType, contentEncoding, onEvent)
}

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
	reply *Reply
	state state
}

// scratch is what the fields that several dialects share have found so far.
type scratch struct {
	delta       wire.Delta
	errorSource errorSource
	timings     timingCounts
}

// A state is what one dialect remembers while it reads a reply.
type state interface {
	// endDocument forgets what held only for the current document.
	endDocument()
}

// stateOf returns the dialect's state, which is made at its first use. A dialect
// may have only one type of state.
func stateOf[S any, P interface {
	*S
	state
}](d *document) P {
	if d.state == nil {
		d.state = P(new(S))
	}
	return d.state.(P)
}

type (
	field  = jsonscan.Field[document]
	fields = jsonscan.Fields[document]
	value  = jsonscan.Value
)

// compileReply builds the schema of a dialect's replies. JSON members come in
// any order, so whatever depends on two of them goes in finish, which runs at the
// end of each document.
func compileReply(afterDocument func(*document), sets ...fields) *jsonscan.Schema[document] {
	all := fields{
		"": {Close: func(d *document) { afterDocument(d); d.emit() }},
	}
	for _, set := range append(sets, errorObject) {
		maps.Copy(all, set)
	}
	// A reply may be an array of documents, and [DONE] reads as an array too.
	inArray := under("[]", all)
	inArray["[]"] = field{Close: all[""].Close, Value: func(d *document, v value) {
		if v.IsWord("DONE") {
			d.Done = true
			d.emit()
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
	d.Rejected = d.Failed && d.errorSource == requestError
	d.reply.Emit(&d.Event)
	d.clear()
}

func (d *document) clear() {
	d.Event, d.scratch = wire.Event{Deltas: d.Deltas[:0]}, scratch{}
	if d.state != nil {
		d.state.endDocument()
	}
}

// endDelta adds the delta that was being read to the event.
func (d *document) endDelta() {
	if len(d.Deltas) < wire.MaxChoices && d.delta.Index < wire.MaxChoices {
		d.Deltas = append(d.Deltas, d.delta)
	} else {
		d.reply.Fail(wire.ErrTooManyChoices)
	}
	d.delta = wire.Delta{}
}

// addText samples a piece of output and returns its length.
func (d *document) addText(raw []byte) int {
	d.reply.Sample.Add(raw)
	return d.delta.Text.Add(raw)
}

func (d *document) finishChoice(reason string) {
	d.delta.Finished, d.delta.Aborted = true, reason == "abort" || reason == "cancelled"
	if d.reply.FinishReason == "" {
		d.reply.FinishReason = clip(reason, maxReasonBytes)
	}
}
