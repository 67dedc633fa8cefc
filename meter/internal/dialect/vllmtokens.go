package dialect

// vllmTokens is vLLM's token-in-token-out API. Its replies are text completions
// that list token ids, and only a whole one names its model.
var vllmTokens = &Dialect{
	Endpoint: completions.Endpoint, UsageFormat: openAIUsage,
	paths: []string{"/inference/v1/generate"},
	request: compileRequest(requestFields{
		"stream":            streamFlag,
		"token_ids":         notText,
		"sampling_params.n": choiceCount,
	}),
	reply: compileReply(afterOpenAIDocument, openAIReply, fields{"request_id": chunkIdentity["id"]}),
}
