package dialect

import (
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// chat is OpenAI's chat completions. A stream has a delta where a whole reply
// has a message.
var chat = &Dialect{
	Endpoint: "chat", UsageFormat: openAIUsage,
	paths:   []string{"/chat/completions"},
	request: compileRequest(openAIRequest, chatPrompt),
	reply:   compileReply(afterChatDocument, chatReply...),
}

var chatPrompt = requestFields{
	"messages[]":                endOfTurn,
	"messages[].content":        promptText,
	"messages[].content[].text": promptText,
	"messages[].content[].type": textType,
	"messages[].tool_calls":     promptJSON,
	"tools":                     toolDefinitions,
	"functions":                 toolDefinitions,
}

var chatReply = []fields{
	identity, openAIReply, timings, vllmMetrics,
	under("choices[].delta", chatMessage),
	under("choices[].message", chatMessage),
	{
		"choices[].logprobs.content[]": logprob,
		"usage.total_tokens":           count(func(d *document) *wire.Count { return &stateOf[chatState](d).totalTokens }),
	},
}

var chatMessage = fields{
	"role": {Value: func(d *document, v value) { d.delta.Opens = v.Kind == jsonscan.String }},

	"content":                         answerOrEmpty,
	"content[].text":                  answer,
	"refusal":                         answer,
	"tool_calls[].function.name":      toolName,
	"tool_calls[].function.arguments": answerOrJSON,
	"function_call.name":              toolName,
	"function_call.arguments":         answer,
	"reasoning":                       reasoningSynonym(1),
	"reasoning_content":               reasoningSynonym(2),
}

type chatState struct {
	totalTokens wire.Count
	// reasoningField is the synonym that the current delta's reasoning came in.
	reasoningField int
	isGemini       bool
}

func (s *chatState) endDocument() { s.totalTokens = wire.Count{} }

// reasoningSynonym counts a field only if its synonym has not been counted:
// some versions of vLLM send the same text in both.
func reasoningSynonym(which int) field {
	return field{Text: func(d *document, raw []byte) {
		if s := stateOf[chatState](d); d.delta.Reasoning == 0 || s.reasoningField == which {
			s.reasoningField = which
			reasoning.Text(d, raw)
		}
	}}
}

func afterChatDocument(d *document) {
	if u := &d.Usage; u.Input.N > 0 && u.Output.Known {
		addGeminiThinking(d, stateOf[chatState](d))
	}
	afterOpenAIDocument(d)
}

// addGeminiThinking adds the thinking that Gemini leaves out of completion_tokens
// but not out of total_tokens. Other servers have other things in the total, such
// as cached input, so the reply must show that the excess is thinking. It does so
// by its model's name, by such a total beside streamed text, which is where Gemini
// puts its usage, or by a reasoning count of just that size.
func addGeminiThinking(d *document, s *chatState) {
	u := &d.Usage
	excess := s.totalTokens.N - u.Input.N - u.Output.N
	if excess <= 0 {
		return
	}
	midStream := d.reply.Streamed && len(d.Deltas) > 0 && d.Deltas[0].HasOutput() && !d.Deltas[0].Finished
	s.isGemini = s.isGemini || midStream || strings.Contains(strings.ToLower(d.reply.Model), "gemini")
	if s.isGemini || u.Reasoning.N == excess {
		u.Output.N += excess
		u.Reasoning = wire.Count{N: max(u.Reasoning.N, excess), Known: true}
	}
}
