package wire

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/jsonscan"
)

// blame is whose fault an error inside a 200 is, by its own account. A higher
// value overrules a lower one.
type blame uint8

const (
	blamesNobody blame = iota
	blamesRequest
	blamesEngine
)

// errorObject is the "error" member that every dialect has.
var errorObject = func() fields {
	all := under("error", errorDetails)
	all["error.type"] = field{Value: func(d *document, v value) {
		if v.IsString("invalid_request_error") || v.IsString("BadRequestError") {
			d.blame = max(d.blame, blamesRequest)
		}
	}}
	all["error"] = field{Value: func(d *document, v value) {
		d.Failed = d.Failed || v.Kind == jsonscan.Object || v.Kind == jsonscan.String && len(v.Raw) > 0
	}}
	return all
}()

var errorDetails = fields{
	"code": {Value: func(d *document, v value) {
		switch status, _ := v.Uint(); status / 100 {
		case 4:
			d.blame = max(d.blame, blamesRequest)
		case 5:
			d.blame = blamesEngine
		}
	}},
	// vLLM 0.10 gives every failure in a stream the code and type of a bad
	// request. Its engine's death names EngineCore, and a crash has no message.
	"message": {Value: func(d *document, v value) {
		if v.Kind == jsonscan.String && (len(v.Raw) == 0 || bytes.Contains(v.Raw, []byte("EngineCore"))) {
			d.blame = blamesEngine
		}
	}},
}
