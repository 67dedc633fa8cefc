// Package dialect knows the inference APIs. Each has one file, which holds its
// paths, the fields of its requests and replies, its servers' quirks and any
// state that reading it takes.
//
// [RouteOf] finds a request's dialect. A [Request] then reads the request's body,
// and a [Reply] turns the reply's into the events of package wire, which are the
// same for every API. Nothing here knows of time or of formulas.
package dialect

import (
	"net/http"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A Dialect is one API's way of writing requests and replies.
type Dialect struct {
	// Endpoint is the dialect's name in records. Where the body chooses the dialect,
	// it is for a request that the upstream failed before reading, and may be empty.
	Endpoint string
	// InputOnly is set where a reply has no output tokens, as with embeddings.
	InputOnly bool
	// UsageFormat names the usage object, if several endpoints share it. A server
	// that reports its cache on one of them does so on all.
	UsageFormat string

	// paths are the endings of the paths that are posted to, and sharedPaths those
	// that other services use too. A path that contains exceptPath belongs to
	// another API.
	paths, sharedPaths []string
	exceptPath         string
	takesPUT           bool
	// modelInPath is set where the request's path names its model.
	modelInPath func(path string) string
	// streamsByDefault is set where a request need not ask for a stream.
	streamsByDefault bool
	// chosenByBody is set on a route that serves several APIs. Its request fields
	// set [Request.Dialect], which reads the reply.
	chosenByBody bool

	// takesForm allows a multipart request, and repliesInText a reply that is no JSON.
	takesForm, repliesInText bool
	// streamsArray is set where a JSON array is a stream of its elements.
	streamsArray bool
	// usageInHeader is set where a reply's header may have its counts.
	usageInHeader func(http.Header) wire.Usage

	request *jsonscan.Schema[Request]
	reply   *jsonscan.Schema[document]
}

var all = []*Dialect{
	chat, chatBatch, completions, completionsOrLlamacpp, vllmTokens, responses, messages, embeddings, rerank, transcriptions,
	llamacpp, ollama, sglangOrTGI, tgiStream, tgiRoot, gemini, geminiStream, invocations,
}

// A Route is what a request's method and path say of it.
type Route struct {
	// Dialect is nil on a path that is not measured.
	*Dialect
	// Shared means that other services have such a path too, so the request and its
	// reply must each show something of the API.
	Shared bool
}

// RouteOf finds a request's route. Any prefix works, since only the path's ending
// is compared. The longest match wins, and an empty ending is the root alone.
func RouteOf(method, path string) (found Route) {
	if method != http.MethodPost && method != http.MethodPut {
		return Route{}
	}
	path, longest := strings.TrimRight(path, "/"), -1
	match := func(route Route, endings []string) {
		for _, ending := range endings {
			if len(ending) > longest && strings.HasSuffix(path, ending) && (ending != "" || path == "") {
				found, longest = route, len(ending)
			}
		}
	}
	for _, d := range all {
		if d.exceptPath == "" || !strings.Contains(path, d.exceptPath) {
			match(Route{d, false}, d.paths)
			match(Route{d, true}, d.sharedPaths)
		}
	}
	if method == http.MethodPut && found.Dialect != nil && !found.takesPUT {
		return Route{}
	}
	return found
}

// InputOnly reports whether an endpoint's replies have no output tokens.
func InputOnly(endpoint string) bool {
	return slices.ContainsFunc(all, func(d *Dialect) bool { return d.InputOnly && d.Endpoint == endpoint })
}
