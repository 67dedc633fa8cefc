package wire

// chat is OpenAI's chat completions. A stream has a delta where a whole reply
// has a message.
var chat = &Dialect{Endpoint: "chat", Generates: true, schema: compile(settleOpenAI,
	identity, openAI, timings,
	under("choices[].delta", chatMessage),
	under("choices[].message", chatMessage),
)}

var chatMessage = fields{
	"content":                         answer,
	"content[].text":                  answer,
	"refusal":                         answer,
	"tool_calls[].function.name":      answer,
	"tool_calls[].function.arguments": answerOrJSON,
	"function_call.name":              answer,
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
