package dialect

// chatBatch is vLLM's chat for a list of conversations. It never streams, and its
// reply is one chat completion with a choice for each.
var chatBatch = &Dialect{
	Endpoint: chat.Endpoint, UsageFormat: openAIUsage,
	paths: []string{"/chat/completions/batch"},
	request: compileRequest(requestFields{
		"messages[]":                  {Value: func(r *Request, _ value) { r.Prompts++ }},
		"messages[][]":                endOfTurn,
		"messages[][].content":        promptText,
		"messages[][].content[].text": promptText,
		"messages[][].content[].type": textType,
	}),
	reply: openAISchema,
}
