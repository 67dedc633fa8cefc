package dialect

import (
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// embeddings is OpenAI's embeddings, and the native forms of other servers. The
// vectors are skipped unread.
var embeddings = &Dialect{
	Endpoint: "embeddings", InputOnly: true,
	paths:       []string{"/embeddings", "/embedding", "/api/embed", "/v2/embed"},
	sharedPaths: []string{"/pooling", "/encode"},
	request:     compileRequest(requestFields{"input": {}, "text": {}, "input_ids": {}, "messages": {}}),
	reply:       inputOnlySchema,
}

// inputOnlySchema finds the input count in any reply that has no output.
var inputOnlySchema = compileReply(afterInputOnlyDocument, identity, fields{
	"usage.prompt_tokens":                       inputTokens,
	"usage.prompt_tokens_details.cached_tokens": cachedTokens,
	"prompt_eval_count":                         inputTokens, // Ollama
	"load_duration":                             duration(time.Nanosecond, loadTime),
	"meta_info.prompt_tokens":                   inputTokens, // SGLang
	"meta.tokens.input_tokens":                  inputTokens, // Cohere
	"meta.billed_units.input_tokens":            inputTokens,

	// Some servers give only the total.
	"usage.total_tokens": count(func(d *document) *wire.Count { return &stateOf[inputOnlyState](d).total }),
})

type inputOnlyState struct {
	total wire.Count // of the current document
	// sum adds the documents up. SGLang answers with an array of one for each text.
	sum wire.Count
}

func (s *inputOnlyState) endDocument() { s.total = wire.Count{} }

func afterInputOnlyDocument(d *document) {
	s := stateOf[inputOnlyState](d)
	s.sum = s.sum.Plus(s.total.Updated(d.Usage.Input))
	d.Usage.Input = s.sum
}
