package wire

import "github.com/tpsproxy/tpsproxy/internal/common/jsonscan"

// A Request reads what the meter needs from a request's body, in any dialect.
// Its fields hold once Complete reports true. It must not be copied.
type Request struct {
	Model  string
	Stream bool
	// Echo means that the reply starts by repeating the prompt.
	Echo bool
	// Prompts is the size of a batch, or 0 if there is none.
	Prompts int
	// N is the choices asked for each prompt, or 0 if that is not said.
	N int
	// Sample is taken from the prompt's text.
	Sample Sample
	// NotAllText means that the prompt has parts that Sample cannot show:
	// images, token ids, or earlier turns that the server holds.
	NotAllText bool
	// Turns is the messages that a chat template will wrap.
	Turns int
	// ToolBytes is the length of the tools' definitions, which Sample includes.
	ToolBytes int
	// StopBytes is the length of the longest stop string, as it was escaped.
	StopBytes int

	promptMember member
	json         jsonscan.Scanner[Request]
}

// Open prepares r for a body in the given dialect.
func (r *Request) Open(d *Dialect) {
	r.Stream = d.StreamsByDefault
	r.json.Init(requestSchema, r)
}

// Write reads the next piece of the body.
func (r *Request) Write(p []byte) { r.json.Scan(p) }

// Complete reports whether a whole JSON body has been read.
func (r *Request) Complete() bool { return r.json.Status() == jsonscan.Complete }

// member is the part of a request that holds its prompt.
type member uint8

const (
	noMember member = iota
	inputMember
	promptMember
	messagesMember
)

func holdsPrompt(m member) func(*Request, value) {
	return func(r *Request, v value) {
		if !v.IsWord("null") {
			r.promptMember = max(r.promptMember, m)
		}
	}
}

type requestField = jsonscan.Field[Request]

var (
	promptText = requestField{Text: func(r *Request, raw []byte) { r.Sample.Add(raw) }}
	promptJSON = requestField{Text: promptText.Text, Source: true}
	notText    = requestField{Value: func(r *Request, v value) { r.NotAllText = r.NotAllText || !v.IsWord("null") }}
	textType   = requestField{Value: func(r *Request, v value) {
		r.NotAllText = r.NotAllText || !v.IsString("text") && !v.IsString("input_text") && !v.IsString("output_text")
	}}
	endOfTurn = requestField{Close: func(r *Request) {
		r.Turns++
		r.Sample.Add(lineFeed)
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

var requestSchema = jsonscan.Compile(jsonscan.Fields[Request]{
	"model": {Value: func(r *Request, v value) { r.Model = clip(v.Str(), maxNameBytes) }},
	"echo":  {Value: func(r *Request, v value) { r.Echo = v.IsWord("true") }},
	"n": {Value: func(r *Request, v value) {
		n, _ := v.Uint()
		r.N = int(min(n, MaxChoices))
	}},
	"stream": {Value: func(r *Request, v value) {
		if !v.IsWord("null") {
			r.Stream = v.IsWord("true")
		}
	}},

	"stop":             stopString,
	"stop[]":           stopString,
	"stop_sequences[]": stopString,

	"messages":                  {Value: holdsPrompt(messagesMember)},
	"messages[]":                endOfTurn,
	"messages[].content":        promptText,
	"messages[].content[].text": promptText,
	"messages[].content[].type": textType,
	"messages[].tool_calls":     promptJSON,
	"messages[].images[]":       notText,
	"tools":                     toolDefinitions,
	"functions":                 toolDefinitions,
	"system":                    promptText,
	"system[].text":             promptText,

	"prompt":   {Text: promptText.Text, Value: holdsPrompt(promptMember)},
	"prompt[]": {Text: promptText.Text, Value: batchedPrompt},
	"suffix":   promptText,
	"images[]": notText,
	"context":  notText,

	"instructions":           promptText,
	"input":                  {Text: promptText.Text, Value: input},
	"input[]":                endOfTurn,
	"input[].content":        promptText,
	"input[].content[].text": promptText,
	"input[].content[].type": textType,
	"input[].output":         promptText,
	"previous_response_id":   notText,
	"conversation":           notText,
})

// batchedPrompt sees each element of a prompt that is an array: a batch of
// texts, a batch of token lists, or one list of tokens.
func batchedPrompt(r *Request, v value) {
	if v.Kind != jsonscan.Word {
		r.Prompts++
	}
	r.NotAllText = r.NotAllText || v.Kind != jsonscan.String
}

// input is that of the Responses API, where a bare string is one turn.
func input(r *Request, v value) {
	holdsPrompt(inputMember)(r, v)
	if v.Kind == jsonscan.String {
		r.Turns++
	}
}
