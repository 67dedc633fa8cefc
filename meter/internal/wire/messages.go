package wire

// messages is Anthropic's Messages API.
var messages = &Dialect{Endpoint: "messages", Generates: true, schema: compile(settleMessages,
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
)}

var contentBlock = fields{"text": answer, "thinking": reasoning, "name": toolName}

var messagesUsage = fields{
	"usage.input_tokens":                          inputTokens,
	"usage.cache_read_input_tokens":               cachedTokens,
	"usage.cache_creation_input_tokens":           count(func(d *document) *Count { return &d.cacheWrites }),
	"usage.output_tokens":                         outputTokens,
	"usage.output_tokens_details.thinking_tokens": reasoningTokens,
}

func messagesType(d *document, v value) {
	switch {
	case v.IsString("message_start"):
		d.kind = openingKind
	case v.IsString("message_delta"), v.IsString("message"):
		d.kind = summaryKind
	case v.IsString("message_stop"):
		d.Done = true
	case v.IsString("error"):
		d.Failed = true
	}
}

// promptParts are the three numbers whose sum is a Messages prompt. A later
// event replaces those that it has and leaves the rest.
type promptParts struct{ uncached, cacheReads, cacheWrites Count }

func settleMessages(d *document) {
	u, p := &d.Usage, &d.reply.prompt
	if u.Input.Known || u.Cached.Known || d.cacheWrites.Known {
		*p = promptParts{u.Input.Or(p.uncached), u.Cached.Or(p.cacheReads), d.cacheWrites.Or(p.cacheWrites)}
		u.Input, u.Cached = p.uncached.Plus(p.cacheReads).Plus(p.cacheWrites), p.cacheReads
	}
	switch d.kind {
	case openingKind:
		u.Output = Count{} // a placeholder, not a count of what has been sent
		d.delta.Opens = true
	case summaryKind:
		// The API has no stop reason for an abort, so vLLM gives none.
		d.delta.Aborted = d.delta.Aborted || !d.delta.Finished
	}
	settleTimings(d)
	d.endDelta()
}
