package wire

import "time"

// ollama is Ollama's native /api/chat and /api/generate.
var ollama = &Dialect{Endpoint: "ollama", Generates: true, StreamsByDefault: true, schema: compile(settleOllama,
	identity,
	fields{
		"response":                           answer,
		"thinking":                           reasoning,
		"message.content":                    answer,
		"message.thinking":                   reasoning,
		"message.tool_calls[].function.name": toolName,
		"message.tool_calls[].function.arguments": answerOrJSON,

		"done":        {Value: func(d *document, v value) { d.Done = v.IsWord("true") }},
		"done_reason": finishReason,

		"prompt_eval_count":    inputTokens,
		"eval_count":           outputTokens,
		"prompt_eval_duration": duration(time.Nanosecond, prefillTime),
		"eval_duration":        duration(time.Nanosecond, decodeTime),
		"load_duration":        duration(time.Nanosecond, loadTime),
	},
)}

func settleOllama(d *document) {
	d.delta.Finished = d.Done
	d.endDelta()
}
