package wire

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// A Dialect is one API's way of writing replies.
type Dialect struct {
	// Endpoint is the dialect's name in records.
	Endpoint string
	// Generates is false where a reply has no output tokens.
	Generates bool
	// StreamsByDefault is true where a request must opt out of a stream.
	StreamsByDefault bool
	// Choose is set, in place of a schema, on a route that serves several APIs. It
	// returns the dialect of a complete request, or nil for one that has none.
	Choose func(*Request) *Dialect

	schema *jsonscan.Schema[document]
}

type (
	field  = jsonscan.Field[document]
	fields = jsonscan.Fields[document]
	value  = jsonscan.Value
)

// compile builds a dialect's schema. settle runs at the end of each document,
// when every field is known whatever their order, and completes the event.
func compile(settle func(*document), sets ...fields) *jsonscan.Schema[document] {
	all := fields{
		"": {Close: func(d *document) { settle(d); d.emit() }},
	}
	for _, set := range append(sets, errorObject) {
		for path, f := range set {
			all[path] = f
		}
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

// document is the event being read, and what a dialect needs to complete it.
type document struct {
	Event
	reply *Reply
	scratch
}

// scratch are facts that mean something only once the whole document is known.
type scratch struct {
	delta       Delta
	errorSource errorSource
	// reasoningField is the first of two synonyms that held reasoning.
	reasoningField uint8
	kind           kind
	// Counts and times that dialects fold into Usage.
	total, cacheWrites, evaluated, decoded, cacheHits Count
}

// kind is what a dialect with typed events makes of an event's type.
type kind uint8

const (
	otherKind kind = iota
	answerKind
	reasoningKind
	openingKind
	closingKind
	summaryKind // says why the reply ended, or should
)

func (d *document) emit() {
	d.Rejected = d.Failed && d.errorSource == requestError
	d.reply.deliver(&d.Event)
	d.clear()
}

func (d *document) clear() {
	d.Event, d.scratch = Event{Deltas: d.Deltas[:0]}, scratch{}
}

// endDelta adds the choice that was being read to the event.
func (d *document) endDelta() {
	if len(d.Deltas) < MaxChoices && d.delta.Index < MaxChoices {
		d.Deltas = append(d.Deltas, d.delta)
	} else {
		d.reply.fail(errTooManyChoices)
	}
	d.delta, d.reasoningField = Delta{}, 0
}

// text samples a piece of output and returns its length.
func (d *document) text(raw []byte) int {
	d.reply.Sample.Add(raw)
	return d.delta.Text.Add(raw)
}

func (d *document) finish(reason string) {
	d.delta.Finished, d.delta.Aborted = true, reason == "abort" || reason == "cancelled"
	if d.reply.FinishReason == "" {
		d.reply.FinishReason = clip(reason, maxReasonBytes)
	}
}

// Bounds on the server's words that are kept, and on its numbers.
const (
	maxNameBytes   = 256
	maxReasonBytes = 64
	maxCount       = 1 << 40
	maxDuration    = 1000 * time.Hour
)

func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for !utf8.RuneStart(s[limit]) {
		limit--
	}
	return strings.Clone(s[:limit])
}

// Fields that several dialects have.
var (
	answer       = field{Text: func(d *document, raw []byte) { d.delta.Answer += d.text(raw) }}
	answerOrJSON = field{Text: answer.Text, Source: true}
	reasoning    = field{Text: func(d *document, raw []byte) { d.delta.Reasoning += d.text(raw) }}
	tokenID      = field{Value: func(d *document, _ value) { d.delta.TokenIDs++ }}

	// answerOrEmpty is for the field that an engine sends empty when a token has
	// no text to show yet.
	answerOrEmpty = field{Text: answer.Text, Value: func(d *document, v value) { d.delta.HasText = v.Kind == jsonscan.String }}
	toolName      = field{Value: func(d *document, v value) {
		if v.Kind == jsonscan.String && len(v.Raw) > 0 {
			d.delta.ToolCalls++
			answer.Text(d, v.Raw)
		}
	}}

	choiceIndex = field{Value: func(d *document, v value) {
		n, _ := v.Uint()
		d.delta.Index = int(min(n, MaxChoices))
	}}
	finishReason = field{Value: func(d *document, v value) {
		if v.Kind == jsonscan.String && len(v.Raw) > 0 { // TGI sends "" until the end
			d.finish(v.Str())
		}
	}}

	identity = fields{
		"id":    firstName(func(r *Reply) *string { return &r.ID }),
		"model": firstName(func(r *Reply) *string { return &r.Model }),
	}

	inputTokens     = count(func(d *document) *Count { return &d.Usage.Input })
	cachedTokens    = count(func(d *document) *Count { return &d.Usage.Cached })
	outputTokens    = count(func(d *document) *Count { return &d.Usage.Output })
	reasoningTokens = count(func(d *document) *Count { return &d.Usage.Reasoning })
)

func firstName(place func(*Reply) *string) field {
	return field{Once: true, Value: func(d *document, v value) {
		if name := place(d.reply); *name == "" {
			*name = clip(v.Str(), maxNameBytes)
		}
	}}
}

func count(place func(*document) *Count) field {
	return field{Value: func(d *document, v value) {
		if n, ok := v.Uint(); ok && n <= maxCount {
			*place(d) = Count{int(n), true}
		}
	}}
}

func duration(unit time.Duration, place func(*Usage) *time.Duration) field {
	return field{Value: func(d *document, v value) {
		if n, ok := v.Float(); ok && n > 0 && n*float64(unit) < float64(maxDuration) {
			*place(&d.Usage) = time.Duration(n * float64(unit))
		}
	}}
}

func prefillTime(u *Usage) *time.Duration { return &u.Prefill }
func decodeTime(u *Usage) *time.Duration  { return &u.Decode }
func loadTime(u *Usage) *time.Duration    { return &u.Load }
