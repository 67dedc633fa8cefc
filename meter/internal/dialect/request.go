package dialect

import (
	"net/http"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A Request reads what the meter needs from a request's body, in any dialect.
// Its fields are final once Complete reports true. It must not be copied.
type Request struct {
	// Dialect is the route's. On a route that serves several APIs, it is nil until
	// the body shows which one is meant. On a shared route, it becomes nil if the body
	// proves to be another service's.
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

	shared bool
	// recognised says that the body has one of the API's members.
	recognised bool
	// over says that no more of the body is wanted, and complete that all was read.
	over, complete bool
	inflater, form *wire.Pipe
	json           jsonscan.Scanner[Request]
}

// Open prepares r for a request's body. It must be closed.
func (r *Request) Open(route Route, path string, header http.Header) {
	if r.Stream, r.shared = route.streamsByDefault, route.Shared; !route.chosenByBody {
		r.Dialect = route.Dialect
	}
	if route.modelInPath != nil {
		r.Model = clip(route.modelInPath(path), maxNameBytes)
	}
	r.json.Init(route.request, r)
	if route.takesForm {
		r.form = r.newFormReader(header.Get("Content-Type"))
	}
	if encoding := header.Get("Content-Encoding"); encoding != "" {
		var err error
		r.inflater, err = wire.NewInflater(encoding, r.read)
		r.over = err != nil
	}
}

// Write reads the next piece of the body.
func (r *Request) Write(p []byte) {
	if r.inflater == nil {
		r.read(p)
	} else if r.inflater.Push(p) != nil {
		r.over = true
	}
	if r.over {
		r.Close()
	}
}

func (r *Request) read(p []byte) {
	switch {
	case r.over:
	case r.form != nil:
		r.over = r.form.Push(p) != nil || r.complete
	default:
		r.json.Scan(p)
		r.complete = r.json.Status() == jsonscan.Complete
		r.over = r.complete || r.json.Status() == jsonscan.Malformed
		if r.over && r.shared && !r.recognised {
			r.Dialect = nil
		}
	}
}

// Close releases what reading the body takes.
func (r *Request) Close() {
	r.over = true
	r.inflater.Close()
	r.form.Close()
	r.inflater, r.form = nil, nil
}

// Complete reports whether the whole body has been read.
func (r *Request) Complete() bool { return r.complete }

// Over reports whether the body is complete, or has proved unreadable.
func (r *Request) Over() bool { return r.over }

// Choices is how many texts were asked for.
func (r *Request) Choices() int { return max(r.N, 1) * max(r.Prompts, 1) }

func (r *Request) asksForOneChoice() bool { return r.complete && r.Choices() == 1 }

type (
	requestField  = jsonscan.Field[Request]
	requestFields = jsonscan.Fields[Request]
)

// compileRequest builds the schema of a dialect's requests. A later set replaces
// the fields of an earlier one.
func compileRequest(sets ...requestFields) *jsonscan.Schema[Request] {
	all := merged(requestFields{"model": {Value: func(r *Request, v value) { r.Model = clip(v.Str(), maxNameBytes) }}}, merged(sets...))
	members := requestFields{}
	for path := range all {
		name := path[:strings.IndexAny(path+".", ".[")]
		members[name] = recognising(all[name])
	}
	return jsonscan.Compile(merged(all, members))
}

func recognising(f requestField) requestField {
	read := f.Value
	f.Value = func(r *Request, v value) {
		if r.recognised = true; read != nil {
			read(r, v)
		}
	}
	return f
}

var turnSeparator = []byte{'\n'}

// Ways to read a request's fields, from which each dialect builds its table.
var (
	streamFlag = requestField{Value: func(r *Request, v value) {
		if !v.IsWord("null") {
			r.Stream = v.IsWord("true")
		}
	}}
	choiceCount = requestField{Value: func(r *Request, v value) {
		n, _ := v.Uint()
		r.N = int(min(n, wire.MaxChoices))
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
