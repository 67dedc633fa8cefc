package dialect

import (
	"maps"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A Request reads what the meter needs from a request's body, in any dialect.
// Its fields are final once Complete reports true. It must not be copied.
type Request struct {
	// Dialect is the route's. On a route that serves several APIs, it is nil until
	// the body shows which one is meant.
	Dialect *Dialect

	Model  string
	Stream bool
	// Echo means that the reply starts by repeating the prompt.
	Echo bool
	// Prompts is the size of a batch, or 0 if there is none.
	Prompts int
	// N is the choices asked for each prompt, or 0 if that is not said.
	N int
	// Sample is taken from the prompt's text.
	Sample wire.Sample
	// NotAllText means that the prompt has parts that Sample cannot show:
	// images, token ids, or earlier turns that the server holds.
	NotAllText bool
	// Turns is the messages that a chat template will wrap.
	Turns int
	// ToolBytes is the length of the tools' definitions, which Sample includes.
	ToolBytes int
	// StopBytes is the length of the longest stop string, as it was escaped.
	StopBytes int

	json jsonscan.Scanner[Request]
}

// Open prepares r for a body that is posted to a route.
func (r *Request) Open(route *Dialect) {
	if r.Stream = route.streamsByDefault; !route.chosenByBody {
		r.Dialect = route
	}
	r.json.Init(route.request, r)
}

// Write reads the next piece of the body.
func (r *Request) Write(p []byte) { r.json.Scan(p) }

// Complete reports whether a whole JSON body has been read.
func (r *Request) Complete() bool { return r.json.Status() == jsonscan.Complete }

type (
	requestField  = jsonscan.Field[Request]
	requestFields = jsonscan.Fields[Request]
)

// compileRequest builds the schema of a dialect's requests. A later set replaces
// the fields of an earlier one.
func compileRequest(sets ...requestFields) *jsonscan.Schema[Request] {
	all := requestFields{"model": {Value: func(r *Request, v value) { r.Model = clip(v.Str(), maxNameBytes) }}}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return jsonscan.Compile(all)
}

var turnSeparator = []byte{'\n'}

// Ways to read a request's fields, from which each dialect builds its table.
var (
	streamFlag = requestField{Value: func(r *Request, v value) {
		if !v.IsWord("null") {
			r.Stream = v.IsWord("true")
		}
	}}
	promptText = requestField{Text: func(r *Request, raw []byte) { r.Sample.Add(raw) }}
	promptJSON = requestField{Text: promptText.Text, Source: true}
	notText    = requestField{Value: func(r *Request, v value) { r.NotAllText = r.NotAllText || !v.IsWord("null") }}
	textType   = requestField{Value: func(r *Request, v value) {
		r.NotAllText = r.NotAllText || !v.IsString("text") && !v.IsString("input_text") && !v.IsString("output_text")
	}}
	endOfTurn = requestField{Close: func(r *Request) {
		r.Turns++
		r.Sample.Add(turnSeparator)
	}}
	toolDefinitions = requestField{Source: true, Text: func(r *Request, raw []byte) {
		r.ToolBytes += len(raw)
		r.Sample.Add(raw)
	}}
	stopString = requestField{Value: func(r *Request, v value) {
		if v.Kind == jsonscan.String {
			r.StopBytes = max(r.StopBytes, len(v.Raw))
		}
	}}
)
