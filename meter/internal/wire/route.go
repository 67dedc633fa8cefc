package wire

import "strings"

// Route returns the dialect that is spoken when path is posted to, or nil.
// Only the end of the path matters, so any prefix works.
func Route(path string) *Dialect {
	path = strings.TrimRight(path, "/")
	ends := func(suffix string) bool { return strings.HasSuffix(path, suffix) }
	switch {
	case ends("/chat/completions"):
		return chat
	case ends("/v1/completions"):
		return completions
	case ends("/completions"):
		return completionsOrLlamacpp
	case ends("/responses"):
		return responses
	case ends("/messages") && !strings.Contains(path, "/threads/"):
		return messages
	case ends("/embeddings"), ends("/embedding"), ends("/api/embed"):
		return embeddings
	case ends("/completion"), ends("/infill"):
		return llamacpp
	case ends("/api/chat"), ends("/api/generate"):
		return ollama
	case ends("/invocations"):
		return invocations
	}
	return nil
}
