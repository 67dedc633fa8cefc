package dialect

import "slices"

// invocations is SageMaker's one route, on which an engine serves whichever API the
// request's body fits.
var invocations = &Dialect{
	Endpoint:    chat.Endpoint,
	sharedPaths: []string{"/invocations"}, chosenByBody: true,
	request: compileRequest(openAIRequest, chatPrompt, completionPrompt, tgiPrompt, requestFields{
		"input":    {Value: selects(embeddings)},
		"query":    {Value: selects(rerank)},
		"queries":  {Value: selects(rerank)},
		"text_1":   {Value: selects(rerank)},
		"prompt":   {Value: selects(completions), Text: promptText.Text},
		"messages": {Value: selects(chatInvocation)},
	}),
}

// selects makes a member choose the dialect. If a body has several such members,
// the one for the later dialect in this list wins.
func selects(d *Dialect) func(*Request, value) {
	rank := []*Dialect{embeddings, rerank, sglang, tgi, completions, chatInvocation}
	return func(r *Request, v value) {
		if !v.IsWord("null") && slices.Index(rank, d) > slices.Index(rank, r.Dialect) {
			r.Dialect = d
		}
	}
}

// chatInvocation allows for an embedding model, which takes messages too.
var chatInvocation = &Dialect{
	Endpoint: chat.Endpoint, UsageFormat: openAIUsage,
	reply: compileReply(afterOpenAIDocument, openAIReply, fields{
		"data": {Value: func(d *document, _ value) { d.reply.Dialect = embeddings }},
	}),
}
