// Package dialect knows the inference APIs. Each has one file, which holds its
// paths, the fields of its requests and replies, its servers' quirks and any
// state that reading it takes.
//
// [Route] finds a request's dialect. A [Request] then reads the request's body,
// and a [Reply] turns the reply's into the events of package wire, which are the
// same for every API. Nothing here knows of time or of formulas.
package dialect

import (
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// A Dialect is one API's way of writing requests and replies.
type Dialect struct {
	// Endpoint is the dialect's name in records.
	Endpoint string
	// InputOnly is set where a reply has no output tokens, as with embeddings.
	InputOnly bool
	// UsageFormat names the usage object, if several endpoints share it. A server
	// that reports its cache on one of them does so on all.
	UsageFormat string

	// paths are the endings of the paths that are posted to. A path that contains
	// exceptPath belongs to another API.
	paths      []string
	exceptPath string
	// streamsByDefault is set where a request must opt out of a stream.
	streamsByDefault bool
	// chosenByBody is set on a route that serves several APIs. Its request fields
	// set [Request.Dialect].
	chosenByBody bool

	request *jsonscan.Schema[Request]
	reply   *jsonscan.Schema[document]
}

var all = []*Dialect{chat, completions, completionsOrLlamacpp, responses, messages, embeddings, llamacpp, ollama, invocations}

// Route returns the dialect that is spoken when path is posted to, or nil. Any
// prefix works, since only the ending is compared. The longest match wins.
func Route(path string) (found *Dialect) {
	path, longest := strings.TrimRight(path, "/"), 0
	for _, d := range all {
		for _, ending := range d.paths {
			if len(ending) > longest && strings.HasSuffix(path, ending) && (d.exceptPath == "" || !strings.Contains(path, d.exceptPath)) {
				found, longest = d, len(ending)
			}
		}
	}
	return found
}

// InputOnly reports whether an endpoint's replies have no output tokens.
func InputOnly(endpoint string) bool {
	return slices.ContainsFunc(all, func(d *Dialect) bool { return d.InputOnly && d.Endpoint == endpoint })
}
