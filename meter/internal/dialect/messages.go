package dialect

import "github.com/tpsproxy/tpsproxy/meter/internal/wire"

// messages is Anthropic's Messages API.
var messages = &Dialect{
	Endpoint: "messages",
	paths:    []string{"/v1/messages"}, sharedPaths: []string{"/messages"}, exceptPath: "/threads/", // OpenAI's Assistants API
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
		under("delta", notOutput("type", "signature", "citation", "stop_sequence", "stop_details", "container")),
		fields{
			"type":               {Value: messagesType},
			"content[].input":    answerOrJSON,
			"delta.text":         prose,
			"delta.thinking":     reasoning,
			"delta.partial_json": answer,
			"delta.*":            unread,
			"delta.stop_reason":  reason,
			"stop_reason":        reason,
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
	input messagesInput
	// newCacheWrites is the current document's.
	newCacheWrites wire.Count
}

func (s *messagesState) endDocument() { s.newCacheWrites = wire.Count{} }

// messagesInput is the three counts whose sum is the input.
type messagesInput struct{ uncached, cacheReads, cacheWrites wire.Count }

func (in messagesInput) sum() wire.Count { return in.uncached.Plus(in.cacheReads).Plus(in.cacheWrites) }

// updated takes the counts that a later event has, and keeps the rest. Tokens may move
// from one count to another, but a zero that lowers the sum is a placeholder.
func (in messagesInput) updated(newer messagesInput) messagesInput {
	moved := messagesInput{newer.uncached.Or(in.uncached), newer.cacheReads.Or(in.cacheReads), newer.cacheWrites.Or(in.cacheWrites)}
	if moved.sum().N >= in.sum().N {
		return moved
	}
	return messagesInput{in.uncached.Updated(newer.uncached), in.cacheReads.Updated(newer.cacheReads), in.cacheWrites.Updated(newer.cacheWrites)}
}

func messagesType(d *document, v value) {
	switch {
	case v.IsString("message_start"):
		d.delta.Opens = true
	case v.IsString("message_stop"):
		d.Done = true
	case v.IsString("error"):
		d.Failed = true
	}
}

func afterMessagesDocument(d *document) {
	u, s := &d.Usage, stateOf[messagesState](d)
	if newer := (messagesInput{u.Input, u.Cached, s.newCacheWrites}); newer.sum().Known {
		s.input = s.input.updated(newer)
		u.Input, u.Cached = s.input.sum(), s.input.cacheReads
	}
	if d.delta.Opens {
		u.Output = wire.Count{} // a placeholder, not a count of what has been sent
	}
	useTimings(d)
	d.endDelta()
}
