package dialect

import "time"

// ollama is Ollama's native API.
var ollama = &Dialect{
	Endpoint: "ollama",
	paths:    []string{"/api/chat", "/api/generate"}, streamsByDefault: true,
	request: compileRequest(requestFields{
		"stream":                streamFlag,
		"messages[]":            endOfTurn,
		"messages[].content":    promptText,
		"messages[].tool_calls": promptJSON,
		"messages[].images[]":   notText,
		"tools":                 toolDefinitions,
		"system":                promptText,
		"prompt":                promptText,
		"suffix":                promptText,
		"images[]":              notText,
		"context":               notText,
	}),
	reply: compileReply(afterOllamaDocument, chunkIdentity, notOutput("message.role", "message.tool_name"), fields{
		"response":                           prose,
		"thinking":                           reasoning,
		"message.content":                    prose,
		"message.thinking":                   reasoning,
		"message.tool_calls[].function.name": toolName,
		"message.tool_calls[].function.arguments": answerOrJSON,
		"message.*": unread,

		"done":        {Value: func(d *document, v value) { d.Done = v.IsWord("true") }},
		"done_reason": reason,

		"prompt_eval_count":        inputTokens,
		"prompt_eval_cached_count": cachedTokens,
		"eval_count":               outputTokens,
		"prompt_eval_duration":     duration(time.Nanosecond, prefillTime),
		"eval_duration":            duration(time.Nanosecond, decodeTime),
		"load_duration":            duration(time.Nanosecond, loadTime),
	}),
}

func afterOllamaDocument(d *document) {
	if d.Done {
		d.succeed()
	}
	d.delta.WholeTokens = true
	d.endDelta()
	screenFiller(d)
}
