package dialect

import "github.com/tpsproxy/tpsproxy/internal/common/jsonscan"

// chat is OpenAI's chat completions. A stream has a delta where a whole reply
// has a message.
var chat = &Dialect{
	Endpoint: "chat", UsageFormat: openAIUsage,
	paths:   []string{"/chat/completions"},
	request: compileRequest(openAIRequest, chatPrompt),
	reply:   openAISchema,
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

var chatChoice = merged(
	under("delta", merged(chatMessage, chatMetadata, fields{
		"content": answerSynonym(1), "content[].text": prose,
		"*": unread, "content[].*": unread, "tool_calls[].*": unread,
	})),
	under("message", asMessage(chatMessage)),
	fields{"logprobs.content[]": logprob},
)

var chatMessage = fields{
	"role": {Value: func(d *document, v value) { d.delta.Opens = v.Kind == jsonscan.String }},

	"content":                         answer,
	"content[].text":                  answer,
	"refusal":                         answer,
	"tool_calls[].function.name":      toolName,
	"tool_calls[].function.arguments": answerOrJSON,
	"tool_calls[].custom.name":        toolName,
	"tool_calls[].custom.input":       answer,
	"function_call.name":              toolName,
	"function_call.arguments":         answerOrJSON,

	// vLLM, OpenRouter and LiteLLM can each send the same text in two of these.
	"reasoning":                        reasoningSynonym(1),
	"reasoning_content":                reasoningSynonym(2),
	"reasoning_details[].text":         reasoningSynonym(3),
	"reasoning_details[].summary":      reasoningSynonym(3),
	"thinking_blocks[].thinking":       reasoningSynonym(4),
	"reasoning_items[].summary[].text": reasoningSynonym(5),
	"reasoning_text":                   reasoningSynonym(6),
	"thinking":                         reasoningSynonym(7),
	"content[].thinking":               reasoningSynonym(8),
	"content[].thinking[].text":        reasoningSynonym(8), // Mistral
	"content[].summary[].text":         reasoningSynonym(8), // Databricks
}

// Audio and images are not listed. They are output that has no text to time.
var chatMetadata = notOutput(
	"name", "model", "channel", "tool_call_id", "metadata", "obfuscation", "hidden_states",
	"annotations", "context", "executed_tools", "extra_content", "provider_specific_fields",
	"content[].type", "content[].signature", "content[].reference_ids", "content[].citations",
	"tool_calls[].id", "tool_calls[].type", "tool_calls[].extra_content", "tool_calls[].provider_specific_fields",
)
