package dialect

import "time"

// embeddings is OpenAI's embeddings, and the native forms of Ollama and
// llama.cpp. The vectors are skipped unread.
var embeddings = &Dialect{
	Endpoint: "embeddings", InputOnly: true,
	paths:   []string{"/embeddings", "/embedding", "/api/embed"},
	request: compileRequest(),
	reply: compileReply(func(*document) {}, identity, fields{
		"usage.prompt_tokens":                       inputTokens,
		"usage.prompt_tokens_details.cached_tokens": cachedTokens,
		"prompt_eval_count":                         inputTokens,
		"load_duration":                             duration(time.Nanosecond, loadTime),
		"usage.total_tokens": {Value: func(d *document, v value) {
			if !d.Usage.Input.Known { // some servers give only the total
				inputTokens.Value(d, v)
			}
		}},
	}),
}
