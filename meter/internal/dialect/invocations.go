package dialect

import "slices"

// invocations is SageMaker's one route, on which vLLM serves whichever API the
// request's body fits. A request that fails before its body is read counts as chat.
var invocations = &Dialect{
	Endpoint: chat.Endpoint,
	paths:    []string{"/invocations"}, chosenByBody: true,
	request: compileRequest(openAIRequest, chatPrompt, completionPrompt, requestFields{
		"input":    {Value: selects(embeddings)},
		"prompt":   {Value: selects(completions), Text: promptText.Text},
		"messages": {Value: selects(chatInvocation)},
	}),
}

// selects makes a member choose the dialect. If a body has several such members,
// "messages" wins over "prompt", and "prompt" over "input".
func selects(d *Dialect) func(*Request, value) {
	rank := []*Dialect{embeddings, completions, chatInvocation}
	return func(r *Request, v value) {
		if !v.IsWord("null") && slices.Index(rank, d) > slices.Index(rank, r.Dialect) {
			r.Dialect = d
		}
	}
}

// chatInvocation allows for an embedding model, which takes messages too.
var chatInvocation = &Dialect{
	Endpoint: chat.Endpoint, UsageFormat: openAIUsage,
	reply: compileReply(afterChatDocument, slices.Concat(chatReply, []fields{
		{"data": {Value: func(d *document, _ value) { d.reply.Dialect = embeddings }}},
	})...),
}
