package dialect

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// responses is OpenAI's Responses API. In a stream only deltas are output:
// the ".done" events and the last event repeat it.
var responses = &Dialect{
	Endpoint: "responses",
	paths:    []string{"/v1/responses"}, sharedPaths: []string{"/responses"},
	request: compileRequest(requestFields{
		"stream":                 streamFlag,
		"stop":                   stopString, // vLLM
		"stop[]":                 stopString,
		"instructions":           promptText,
		"input":                  {Text: promptText.Text, Value: inputIsOneTurn},
		"input[]":                endOfTurn,
		"input[].content":        promptText,
		"input[].content[].text": promptText,
		"input[].content[].type": textType,
		"input[].output":         promptText,
		"tools":                  toolDefinitions,
		"previous_response_id":   notText,
		"conversation":           notText,
	}),
	reply: compileReply(afterResponsesDocument,
		identity, under("response", identity),
		responseSummary, under("response", responseSummary),
		vllmMetrics, under("response", vllmMetrics), timings,
		responsesOutput, under("response", errorObject), fields{"code": errorStatus},
	),
}

func inputIsOneTurn(r *Request, v value) {
	if v.Kind == jsonscan.String {
		r.Turns++
	}
}

var responsesOutput = fields{
	"type": {Value: responsesType},
	"delta": {Source: true, Value: markHasText, Text: func(d *document, raw []byte) {
		d.Unread = true // unless its type proves to be known
		d.addProse(raw)
	}},
	// The start of a shell command comes in an event of its own.
	"command":             answer,
	"item.content[].text": itemText,
	"item.summary[].text": itemText,
	"item.name": {Value: func(d *document, v value) {
		// Two events repeat the name, so it is kept out of the sample.
		if v.Kind == jsonscan.String && len(v.Raw) > 0 {
			d.delta.ToolCalls++
			d.delta.Answer += d.delta.Text.Add(v.Raw)
		}
	}},

	"output[].content[].text":    answer,
	"output[].content[].refusal": answer,
	"output[].summary[].text":    reasoning,
	"output[].name":              toolName,
	"output[].arguments":         answer,
	"output[].input":             answer,
	"output": {Value: func(d *document, v value) {
		if v.Kind == jsonscan.Array {
			stateOf[responsesState](d).kind = answerKind
		}
	}},
}

// itemText repeats an item's deltas. If there have been none, it was made at a time
// that is not known.
var itemText = field{Text: func(d *document, _ []byte) { d.Unread = d.Unread || !stateOf[responsesState](d).sawOutput }}

var responseSummary = fields{
	"status": {Value: func(d *document, v value) {
		switch {
		case v.IsString("failed"):
			d.Failed = true
		case v.IsString("queued"), v.IsString("in_progress"):
			stateOf[responsesState](d).running = true
		default:
			reason.Value(d, v)
		}
	}},
	"background": {Value: func(d *document, v value) { stateOf[responsesState](d).background = v.IsWord("true") }},
	// Its word is kept only if it means a failure. Otherwise the status says more.
	"incomplete_details.reason": {Value: func(d *document, v value) {
		if d.readReason(v).finish > wire.Succeeded {
			reason.Value(d, v)
		}
	}},
	"usage.input_tokens":                           inputTokens,
	"usage.input_tokens_details.cached_tokens":     cachedTokens,
	"usage.output_tokens":                          outputTokens,
	"usage.output_tokens_details.reasoning_tokens": reasoningTokens,
}

// A responseKind is what an event's type makes of its text.
type responseKind uint8

const (
	// An event of unknownKind has no output, unless it is a delta or has one.
	unknownKind responseKind = iota
	toolResultKind
	answerKind
	reasoningKind
	closingKind
)

type responsesState struct {
	kind                responseKind
	running, background bool
	// sawOutput alone holds for the whole reply.
	sawOutput bool
}

func (s *responsesState) endDocument() { *s = responsesState{sawOutput: s.sawOutput} }

var responseKinds = map[string]responseKind{
	"response.output_text.delta":                     answerKind,
	"response.refusal.delta":                         answerKind,
	"response.function_call_arguments.delta":         answerKind,
	"response.custom_tool_call_input.delta":          answerKind,
	"response.mcp_call_arguments.delta":              answerKind,
	"response.code_interpreter_call_code.delta":      answerKind,
	"response.shell_call_command.added":              answerKind,
	"response.shell_call_command.delta":              answerKind,
	"response.apply_patch_call_operation_diff.delta": answerKind,
	"response.output_item.added":                     answerKind, // for a tool's name
	"response.reasoning_text.delta":                  reasoningKind,
	"response.reasoning_summary_text.delta":          reasoningKind,
	"response.reasoning.delta":                       reasoningKind,
	"response.shell_call_output_content.delta":       toolResultKind,
	"response.mcp_call_output.delta":                 toolResultKind,
	"response.done":                                  closingKind, // xAI
	"response.completed":                             closingKind,
	"response.incomplete":                            closingKind,
}

func responsesType(d *document, v value) {
	if v.Kind != jsonscan.String {
		return
	}
	var buf [64]byte
	name := jsonscan.Unescape(buf[:0], v.Raw)
	stateOf[responsesState](d).kind = responseKinds[string(name)]
	d.Unread = d.Unread || bytes.HasSuffix(name, []byte("delta"))
	d.Failed = d.Failed || string(name) == "error" || string(name) == "response.failed"
}

func afterResponsesDocument(d *document) {
	s, c := stateOf[responsesState](d), &d.delta
	d.Unread = d.Unread && s.kind == unknownKind
	switch s.kind {
	case answerKind:
	case reasoningKind:
		c.Reasoning, c.Answer = c.Reasoning+c.Answer, 0
	case closingKind:
		d.succeed()
		d.Done = true
	default:
		c.Answer, c.Reasoning, c.HasText = 0, 0, false // such as the repeat of a tool's name
	}
	if s.background && s.running && !d.reply.Streamed() {
		d.succeed() // the client asked only to have the work started
	}
	s.sawOutput = s.sawOutput || c.HasOutput()
	addUncountedCache(&d.Usage, 0)
	addUncountedReasoning(&d.Usage)
	useTimings(d)
	d.endDelta()
}
