package wire

// completions is OpenAI's text completions.
var completions = &Dialect{Endpoint: "completions", Generates: true, schema: compile(settleOpenAI,
	identity, openAI, timings, vllmMetrics, completionText,
)}

var completionText = fields{"choices[].text": answerOrEmpty, "choices[].logprobs.tokens[]": logprob}

// completionsOrLlamacpp reads /completions without /v1, which is OpenAI's
// format on most servers and the native one on llama.cpp. Only the native one
// has a top-level "stop".
var completionsOrLlamacpp = &Dialect{Endpoint: completions.Endpoint, Generates: true, schema: compile(
	func(d *document) {
		if d.kind == otherKind {
			settleOpenAI(d)
			return
		}
		d.reply.Endpoint = llamacpp.Endpoint
		settleLlamacpp(d)
	},
	identity, openAI, timings, vllmMetrics, completionText, llamacppFields,
)}
