package dialect

import (
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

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
	reply: compileReply(afterOllamaDocument, identity, fields{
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
	}),
}

func afterOllamaDocument(d *document) {
	d.delta.Finished = d.Done
	d.endDelta()
	dropPlaceholderUsage(d)
}

// dropPlaceholderUsage drops the usage of all zeros that Ollama puts on a choice's
// events until it has the real one. The dialects that Ollama imitates call it too.
func dropPlaceholderUsage(d *document) {
	if d.Usage.AllZero() && len(d.Deltas) == 1 && !d.Deltas[0].Finished {
		d.Usage = wire.Usage{}
	}
}
