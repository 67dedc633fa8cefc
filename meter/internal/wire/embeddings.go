package wire

import "time"

// embeddings is OpenAI's embeddings, and the native forms of Ollama and
// llama.cpp. The vectors are skipped unread.
var embeddings = &Dialect{Endpoint: "embeddings", schema: compile(
	func(d *document) { d.Usage.Input = d.Usage.Input.Or(d.total) },
	identity,
	fields{
		"usage.prompt_tokens":                       inputTokens,
		"usage.prompt_tokens_details.cached_tokens": cachedTokens,
		"usage.total_tokens":                        count(func(d *document) *Count { return &d.total }),
		"prompt_eval_count":                         inputTokens,
		"load_duration":                             duration(time.Nanosecond, loadTime),
	},
)}
