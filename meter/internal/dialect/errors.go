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

// errorObject is the "error" member that every dialect has.
var errorObject = func() fields {
	all := under("error", errorDetails)
	all["error"], all["error.http_status_code"] = failure, errorStatus // the latter is TGI's
	return all
}()

// failure is a member that is there only when the reply has failed.
var failure = field{Value: func(d *document, v value) {
	d.Failed = d.Failed || v.Kind == jsonscan.Object || v.Kind == jsonscan.String && len(v.Raw) > 0
}}

// errorStatus is an HTTP status. LiteLLM sends it as a string.
var errorStatus = field{Value: func(d *document, v value) {
	if v.Kind == jsonscan.String {
		v.Kind = jsonscan.Word
	}
	switch status, _ := v.Uint(); {
	case status/100 == 5, status == http.StatusRequestTimeout: // the request was in by then
		d.errorSource = engineError
	case status/100 == 4:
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
