package dialect

import "github.com/tpsproxy/tpsproxy/internal/common/jsonscan"

// responses is OpenAI's Responses API. In a stream only deltas are output:
// the ".done" events and the last event repeat it.
var responses = &Dialect{
	Endpoint: "responses",
	paths:    []string{"/responses"},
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
		responsesOutput,
	),
}

func inputIsOneTurn(r *Request, v value) {
	if v.Kind == jsonscan.String {
		r.Turns++
	}
}

var responsesOutput = fields{
	"type":  {Value: responsesType},
	"delta": answerOrEmpty,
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

var responseSummary = fields{
	"status": {Value: func(d *document, v value) {
		switch {
		case v.IsString("failed"):
			d.Failed = true
		case v.IsString("completed"), v.IsString("incomplete"), v.IsString("cancelled"):
			d.finishChoice(v.Str())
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
	ignoredKind responseKind = iota
	answerKind
	reasoningKind
	closingKind
)

type responsesState struct{ kind responseKind }

func (s *responsesState) endDocument() { s.kind = ignoredKind }

var responseKinds = map[string]responseKind{
	"response.output_text.delta":                answerKind,
	"response.refusal.delta":                    answerKind,
	"response.function_call_arguments.delta":    answerKind,
	"response.custom_tool_call_input.delta":     answerKind,
	"response.mcp_call_arguments.delta":         answerKind,
	"response.code_interpreter_call_code.delta": answerKind,
	"response.output_item.added":                answerKind, // for a tool's name
	"response.reasoning_text.delta":             reasoningKind,
	"response.reasoning_summary_text.delta":     reasoningKind,
	"response.completed":                        closingKind,
	"response.incomplete":                       closingKind,
}

func responsesType(d *document, v value) {
	if v.Kind != jsonscan.String {
		return
	}
	var buf [64]byte
	name := jsonscan.Unescape(buf[:0], v.Raw)
	stateOf[responsesState](d).kind = responseKinds[string(name)]
	d.Failed = d.Failed || string(name) == "error" || string(name) == "response.failed"
}

func afterResponsesDocument(d *document) {
	c := &d.delta
	switch stateOf[responsesState](d).kind {
	case answerKind:
	case reasoningKind:
		c.Reasoning, c.Answer = c.Answer, 0
	case closingKind:
		c.Finished, d.Done = true, true
	default:
		c.Answer, c.HasText = 0, false // audio, or the repeat of a tool's name
	}
	useTimings(d)
	d.endDelta()
	dropPlaceholderUsage(d)
}
