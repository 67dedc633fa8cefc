package wire

import "github.com/tpsproxy/tpsproxy/internal/common/jsonscan"

// chat is OpenAI's chat completions. A stream has a delta where a whole reply
// has a message.
var chat = &Dialect{Endpoint: "chat", Generates: true, schema: compile(settleOpenAI, chatFields...)}

var chatFields = []fields{
	identity, openAI, timings, vllmMetrics,
	under("choices[].delta", chatMessage),
	under("choices[].message", chatMessage),
	{"choices[].logprobs.content[]": logprob},
}

var chatMessage = fields{
	"role": {Value: func(d *document, v value) { d.delta.Opens = v.Kind == jsonscan.String }},

	"content":                         answerOrEmpty,
	"content[].text":                  answer,
	"refusal":                         answer,
	"tool_calls[].function.name":      toolName,
	"tool_calls[].function.arguments": answerOrJSON,
	"function_call.name":              toolName,
	"function_call.arguments":         answer,
	"reasoning":                       reasoningSynonym(1),
	"reasoning_content":               reasoningSynonym(2),
}

// reasoningSynonym counts a field only if its synonym has not been counted:
// some versions of vLLM send the same text in both.
func reasoningSynonym(which uint8) field {
	return field{Text: func(d *document, raw []byte) {
		if d.reasoningField == 0 || d.reasoningField == which {
			d.reasoningField = which
			reasoning.Text(d, raw)
		}
	}}
}
