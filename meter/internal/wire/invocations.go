package wire

// invocations is SageMaker's one route, on which vLLM serves whichever API the
// request's body fits. A request that fails before its body is read counts as chat.
var invocations = &Dialect{Endpoint: chat.Endpoint, Generates: true, Choose: func(r *Request) *Dialect {
	switch r.promptMember {
	case messagesMember:
		return chatInvocation
	case promptMember:
		return completions
	case inputMember:
		return embeddings
	}
	return nil
}}

// chatInvocation allows for an embedding model, which takes messages too.
var chatInvocation = &Dialect{Endpoint: chat.Endpoint, Generates: true, schema: compile(settleOpenAI,
	append([]fields{{"data": {Value: func(d *document, _ value) { d.reply.Endpoint = embeddings.Endpoint }}}}, chatFields...)...,
)}
