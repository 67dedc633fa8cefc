// Package askusage asks an upstream for token counts on behalf of clients that
// did not, and hides the event that carries them.
//
// It starts to ask only once the upstream has finished a stream with no count,
// so an engine that always counts is never asked. It stops for good if the
// upstream turns out to refuse the option.
package askusage

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/proxy"
)

// maxBody bounds the request that is held. A larger one passes unedited.
const maxBody = 4 << 20

// The states of an Asker.
const (
	unneeded int32 = iota
	asking
	refused
)

// An Asker edits the requests to one upstream. The zero value is ready for use.
type Asker struct {
	// OnRefusal is called once, if the upstream refuses the option.
	OnRefusal func()

	state atomic.Int32
}

// CanAsk reports whether requests to an endpoint have the option.
func CanAsk(endpoint string) bool {
	return endpoint == meter.EndpointChat || endpoint == meter.EndpointCompletions
}

// Uncounted starts the asking. It suits [meter.Observer].
func (a *Asker) Uncounted(endpoint string) {
	if CanAsk(endpoint) {
		a.state.CompareAndSwap(unneeded, asking)
	}
}

// Edit is a [proxy.Editor].
func (a *Asker) Edit(r *http.Request, upstream http.RoundTripper) (*http.Response, proxy.Filter, error) {
	sendUnedited := func(r *http.Request) (*http.Response, proxy.Filter, error) {
		reply, err := upstream.RoundTrip(r)
		return reply, nil, err
	}
	if a.state.Load() != asking || !editable(r) {
		return sendUnedited(r)
	}
	original, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	if err != nil {
		return nil, nil, err
	}
	unedited := withBody(r, io.MultiReader(bytes.NewReader(original), r.Body))
	if len(original) > maxBody {
		return sendUnedited(unedited)
	}
	body, ok := addOption(original)
	if !ok {
		return sendUnedited(unedited)
	}

	// A MultiReader lets go of what it has read, so a long stream keeps no body.
	edited := withBody(r, io.MultiReader(bytes.NewReader(body)))
	if r.ContentLength > 0 {
		edited.ContentLength = int64(len(body))
	}
	edited.Header = r.Header.Clone()
	edited.Header.Del("Accept-Encoding") // an event cannot be cut out of a compressed stream
	reply, err := upstream.RoundTrip(edited)
	switch {
	case err != nil:
		return nil, nil, err
	case reply.StatusCode == http.StatusBadRequest, reply.StatusCode == http.StatusUnprocessableEntity:
		// The engine refused it, so it has not started on it.
		_ = reply.Body.Close()
		reply, err = upstream.RoundTrip(unedited)
		if err == nil && reply.StatusCode/100 == 2 {
			a.stop()
		}
		return reply, nil, err
	case reply.StatusCode != http.StatusOK || !strings.HasPrefix(reply.Header.Get("Content-Type"), "text/event-stream"):
		return reply, nil, nil
	case isEncoded(reply.Header):
		a.stop()
		return reply, nil, nil
	}
	return reply, newUsageFilter().filter, nil
}

func (a *Asker) stop() {
	if a.state.CompareAndSwap(asking, refused) && a.OnRefusal != nil {
		a.OnRefusal()
	}
}

func editable(r *http.Request) bool {
	return CanAsk(meter.EndpointOf(r)) && r.Body != nil && r.ContentLength <= maxBody && !isEncoded(r.Header)
}

func isEncoded(h http.Header) bool {
	encoding := h.Get("Content-Encoding")
	return encoding != "" && !strings.EqualFold(encoding, "identity")
}

func withBody(r *http.Request, body io.Reader) *http.Request {
	clone := *r
	clone.Body = io.NopCloser(body)
	return &clone
}
