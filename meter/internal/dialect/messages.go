package dialect

import "github.com/tpsproxy/tpsproxy/meter/internal/wire"

// messages is Anthropic's Messages API.
var messages = &Dialect{
	Endpoint: "messages",
	paths:    []string{"/messages"}, exceptPath: "/threads/", // OpenAI's Assistants API
	request: compileRequest(requestFields{
		"stream":                    streamFlag,
		"stop_sequences[]":          stopString,
		"system":                    promptText,
		"system[].text":             promptText,
		"messages[]":                endOfTurn,
		"messages[].content":        promptText,
		"messages[].content[].text": promptText,
		"messages[].content[].type": textType,
		"tools":                     toolDefinitions,
	}),
	reply: compileReply(afterMessagesDocument,
		identity, under("message", identity),
		messagesUsage, under("message", messagesUsage),
		timings,
		under("content[]", contentBlock), under("content_block", contentBlock),
		fields{
			"type":               {Value: messagesType},
			"content[].input":    answerOrJSON,
			"delta.text":         answer,
			"delta.thinking":     reasoning,
			"delta.partial_json": answer,
			"delta.stop_reason":  finishReason,
			"stop_reason":        finishReason,
		},
	),
}

var contentBlock = fields{"text": answer, "thinking": reasoning, "name": toolName}

var messagesUsage = fields{
	"usage.input_tokens":                          inputTokens,
	"usage.cache_read_input_tokens":               cachedTokens,
	"usage.cache_creation_input_tokens":           count(func(d *document) *wire.Count { return &stateOf[messagesState](d).newCacheWrites }),
	"usage.output_tokens":                         outputTokens,
	"usage.output_tokens_details.thinking_tokens": reasoningTokens,
}

type messagesState struct {
	// The input is the sum of these three. A later event replaces those that it has
	// and leaves the rest.
	uncached, cacheReads, cacheWrites wire.Count

	// Of the current document.
	newCacheWrites      wire.Count
	expectsFinishReason bool
}

func (s *messagesState) endDocument() { s.newCacheWrites, s.expectsFinishReason = wire.Count{}, false }

func messagesType(d *document, v value) {
	switch {
	case v.IsString("message_start"):
		d.delta.Opens = true
	case v.IsString("message_delta"), v.IsString("message"):
		stateOf[messagesState](d).expectsFinishReason = true
	case v.IsString("message_stop"):
		d.Done = true
	case v.IsString("error"):
		d.Failed = true
	}
}

func afterMessagesDocument(d *document) {
	u, s := &d.Usage, stateOf[messagesState](d)
	if u.Input.Known || u.Cached.Known || s.newCacheWrites.Known {
		s.uncached, s.cacheReads, s.cacheWrites = u.Input.Or(s.uncached), u.Cached.Or(s.cacheReads), s.newCacheWrites.Or(s.cacheWrites)
		u.Input, u.Cached = s.uncached.Plus(s.cacheReads).Plus(s.cacheWrites), s.cacheReads
	}
	if d.delta.Opens {
		u.Output = wire.Count{} // a placeholder, not a count of what has been sent
	}
	if s.expectsFinishReason && !d.delta.Finished {
		d.delta.Aborted = true // the API has no stop reason for an abort, so vLLM gives none
	}
	useTimings(d)
	d.endDelta()
	dropPlaceholderUsage(d)
}
