// Package askusage asks an upstream for token counts on behalf of clients that
// did not, and hides the event that carries them.
//
// It starts to ask only once the upstream has finished a stream with no count,
// so an engine that always counts is never asked. It stops for good if the
// upstream turns out to refuse the option.
package askusage

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/proxy"
)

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
	// OnOverBudget is called for each request that passes unedited because the
	// process holds too many bodies.
	OnOverBudget func()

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
	if a.state.Load() != asking || !editable(r) {
		return sendUnedited(r, upstream)
	}
	body := new(heldBody)
	err := body.fill(r.Body, r.ContentLength)
	if err == nil {
		if option, ok := addOption(body.chunks); ok {
			return a.ask(r, body, option, upstream)
		}
	}
	original := body.open(r.Context(), splice{})
	switch {
	case errors.Is(err, errOverBudget):
		if a.OnOverBudget != nil {
			a.OnOverBudget()
		}
	case err != nil && !errors.Is(err, errTooLarge):
		original.release()
		return nil, nil, err
	}
	return sendUnedited(withBody(r, io.MultiReader(original, r.Body)), upstream)
}

func sendUnedited(r *http.Request, upstream http.RoundTripper) (*http.Response, proxy.Filter, error) {
	reply, err := upstream.RoundTrip(r)
	return reply, nil, err
}

// ask sends the request with the option, and again without it if that is refused.
func (a *Asker) ask(r *http.Request, body *heldBody, option splice, upstream http.RoundTripper) (*http.Response, proxy.Filter, error) {
	withOption, original := body.open(r.Context(), option), body.open(r.Context(), splice{})
	edited := withBody(r, withOption)
	if r.ContentLength > 0 {
		edited.ContentLength += option.growth()
	}
	edited.Header = r.Header.Clone()
	edited.Header.Del("Accept-Encoding") // an event cannot be cut out of a compressed stream
	reply, err := upstream.RoundTrip(edited)
	if err == nil && (reply.StatusCode == http.StatusBadRequest || reply.StatusCode == http.StatusUnprocessableEntity) {
		// The engine refused it, so it has not started on it.
		_ = reply.Body.Close()
		withOption.release()
		reply, err = upstream.RoundTrip(withBody(r, original))
		if err == nil && reply.StatusCode/100 == 2 {
			a.stop()
		}
		return reply, nil, err
	}
	original.release()
	switch {
	case err != nil:
		withOption.release()
		return nil, nil, err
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
