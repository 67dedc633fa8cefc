package dialect

import (
	"net/http"
	"regexp"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// errorSource is whose fault an error inside a 200 says that it is. Where its
// members disagree, the higher value wins.
type errorSource uint8

const (
	unknownSource errorSource = iota
	requestError
	engineError
)

// errorFacts is what an error has said of itself.
type errorFacts struct {
	errorSource                  errorSource
	hasVLLMType, hasEmptyMessage bool
}

// blamesRequest allows for vLLM up to 0.10, which gives every failure in a stream the
// code and type of a bad request. Only the message tells its own apart, and a crash
// has none.
func (e *errorFacts) blamesRequest() bool {
	return e.errorSource == requestError && (!e.hasVLLMType || !e.hasEmptyMessage)
}

// errorObject is the "error" member that every dialect has. Some gateways send one
// with every reply, so it is a failure only if something is in it.
var errorObject = func() fields {
	all := fields{"error": failure}
	for name, f := range merged(errorDetails, fields{"http_status_code": errorStatus, "*": {}}) {
		all["error."+name] = field{Value: func(d *document, v value) {
			if failure.Value(d, v); f.Value != nil {
				f.Value(d, v)
			}
		}}
	}
	return all
}()

// failure is a member that has a value only when the reply has failed.
var failure = field{Value: func(d *document, v value) {
	d.Failed = d.Failed || len(v.Raw) > 0 && !v.IsWord("null") && !v.IsWord("false") && !v.IsWord("0")
}}

// errorStatus is an HTTP status, which LiteLLM sends as a string, or OpenAI's word for one.
var errorStatus = field{Value: func(d *document, v value) {
	badRequest := v.IsString("context_length_exceeded") || v.IsString("invalid_prompt")
	if v.Kind == jsonscan.String {
		v.Kind = jsonscan.Word
	}
	switch status, _ := v.Uint(); {
	case status/100 == 5, status == http.StatusRequestTimeout: // a timeout after a 200 is not the client's
		d.errorSource = engineError
	case status/100 == 4, badRequest:
		d.errorSource = max(d.errorSource, requestError)
	}
}}

var engineDeath = regexp.MustCompile(`EngineCore|Engine loop|Background loop`)

var errorDetails = fields{
	"code": errorStatus,
	"type": {Value: func(d *document, v value) {
		if d.hasVLLMType = v.IsString("BadRequestError"); d.hasVLLMType || v.IsString("invalid_request_error") {
			d.errorSource = max(d.errorSource, requestError)
		}
	}},
	"message": {Value: func(d *document, v value) {
		if d.hasEmptyMessage = v.IsString(""); v.Kind == jsonscan.String && engineDeath.Match(v.Raw) {
			d.errorSource = engineError
		}
	}},
}
