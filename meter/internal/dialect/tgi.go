package dialect

import (
	"net/http"
	"strconv"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// tgi is the native API of Hugging Face's Text Generation Inference. An event is one
// token, and its "index" counts events, not choices. No reply names a model.
var tgi = &Dialect{Endpoint: "tgi", usageInHeader: tgiHeader, reply: tgiSchema}

var tgiStream = &Dialect{
	Endpoint: tgi.Endpoint,
	paths:    []string{"/generate_stream"}, exceptPath: tritonModels, streamsByDefault: true,
	request: compileRequest(requestFields{"inputs": promptText}),
	reply:   tgiSchema,
}

// tgiRoot is POST /, which streams if the request says so.
var tgiRoot = &Dialect{
	sharedPaths: []string{""}, chosenByBody: true,
	request: compileRequest(tgiPrompt, requestFields{"stream": streamFlag}),
}

var tgiPrompt = requestFields{"inputs": {Value: selects(tgi), Text: promptText.Text}}

var tgiSchema = compileReply(func(d *document) {
	if !d.Failed {
		d.endDelta()
	}
}, fields{
	"token.id":   tokenID,
	"token.text": prose,
	// It comes at the end. After a token it repeats the reply.
	"generated_text": {
		Text: func(d *document, raw []byte) {
			if !d.reply.Streamed() {
				answer.Text(d, raw)
			}
		},
		Value: func(d *document, v value) {
			if v.Kind == jsonscan.String {
				d.succeed()
			}
		},
	},
	"details.finish_reason":    reason,
	"details.generated_tokens": outputTokens,
	"details.input_length":     inputTokens,

	"error_type": {Value: func(d *document, v value) {
		if v.IsString("validation") {
			d.errorSource = max(d.errorSource, requestError)
		}
	}},
})

// tgiHeader reads the counts of a whole reply. The times beside them are not read,
// since they include the prefill.
func tgiHeader(h http.Header) wire.Usage {
	read := func(name string) wire.Count {
		if n, err := strconv.ParseUint(h.Get(name), 10, 31); err == nil {
			return wire.Count{N: int(n), Known: true}
		}
		return wire.Count{}
	}
	return wire.Usage{Input: read("X-Prompt-Tokens"), Output: read("X-Generated-Tokens")}
}
