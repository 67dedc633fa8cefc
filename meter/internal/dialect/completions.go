package dialect

import "github.com/tpsproxy/tpsproxy/internal/common/jsonscan"

// completions is OpenAI's text completions.
var completions = &Dialect{
	Endpoint: "completions", UsageFormat: openAIUsage,
	paths:   []string{"/v1/completions"},
	request: compileRequest(openAIRequest, completionPrompt, chatPrompt), // a gateway may take messages here too
	reply:   openAISchema,
}

var completionPrompt = requestFields{
	"prompt":   promptText,
	"prompt[]": {Text: promptText.Text, Value: batchedPrompt},
	"suffix":   promptText,
}

// batchedPrompt sees each element of a prompt that is an array: a batch of
// texts, a batch of token lists, or one list of tokens.
func batchedPrompt(r *Request, v value) {
	if v.Kind != jsonscan.Word {
		r.Prompts++
	}
	r.NotAllText = r.NotAllText || v.Kind != jsonscan.String
}

var completionChoice = fields{
	"text":              answerSynonym(), // Together sends it beside a delta
	"reasoning":         reasoningSynonym(),
	"logprobs.tokens[]": logprob,
}
