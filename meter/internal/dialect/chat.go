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
	under("delta", orUnread(merged(chatMessage, chatMetadata, fields{"content": answerSynonym(), "content[].text": prose}))),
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
	"reasoning":                                  reasoningSynonym(),
	"reasoning_content":                          reasoningSynonym(),
	"reasoning_details[].text":                   reasoningSynonym(),
	"reasoning_details[].summary":                reasoningSynonym(),
	"thinking_blocks[].thinking":                 reasoningRepeat(),
	"reasoning_items[].summary[].text":           reasoningRepeat(),
	"provider_specific_fields.reasoning_content": reasoningRepeat(),
	"reasoning_text":                             reasoningSynonym(),
	"thinking":                                   reasoningSynonym(),
	"content[].thinking":                         reasoningSynonym(),
	"content[].thinking[].text":                  reasoningSynonym(), // Mistral
	"content[].summary[].text":                   reasoningSynonym(), // Databricks
}

// Audio and images are not listed. They are output that has no text to time.
var chatMetadata = notOutput(
	"name", "model", "type", "channel", "tool_call_id", "metadata", "obfuscation", "hidden_states",
	"annotations", "context", "executed_tools", "extra_content", "provider_specific_fields.*",
	"content[].type", "content[].signature", "content[].reference_ids", "content[].citations",
	"content[].thinking[].type", "content[].summary[].type", "content[].summary[].signature",
	"reasoning_details[].type", "reasoning_details[].id", "reasoning_details[].format", "reasoning_details[].data", "reasoning_details[].signature",
	"thinking_blocks[].*", "reasoning_items[].*", "reasoning_items[].summary[].*",
	"tool_calls[].id", "tool_calls[].type", "tool_calls[].extra_content", "tool_calls[].provider_specific_fields",
)
