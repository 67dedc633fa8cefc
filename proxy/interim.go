package proxy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
)

// An interimWriter is the client as ReverseProxy sees it, which writes only 1xx
// replies. Those have headers of their own: ReverseProxy clears the map after
// each, and would lose what the server has set for the final reply.
type interimWriter struct {
	client  http.ResponseWriter
	allowed bool // HTTP/1.0 has no 1xx replies
	header  http.Header
}

func (w *interimWriter) Header() http.Header {
	if w.header == nil {
		w.header = make(http.Header)
	}
	return w.header
}

// WriteHeader leaves "100 Continue" to net/http, which sends it when the body
// is first read. Passing the upstream's on as well would send it twice.
func (w *interimWriter) WriteHeader(status int) {
	if !w.allowed || status == http.StatusContinue {
		return
	}
	dropHopByHop(w.header)
	h := w.client.Header()
	final := maps.Clone(h)
	clear(h)
	maps.Copy(h, w.header)
	w.client.WriteHeader(status)
	clear(h)
	maps.Copy(h, final)
}

func (*interimWriter) Write([]byte) (int, error) { return 0, http.ErrBodyNotAllowed }

func (w *interimWriter) Unwrap() http.ResponseWriter { return w.client }

// acceptSwitch checks a 101 against the request, and readies its headers for the client.
func (x *exchange) acceptSwitch(reply *http.Response) error {
	asked, got := x.in.Header.Get("Upgrade"), reply.Header.Get("Upgrade")
	if asked == "" || !x.interim.allowed || !connectionNames(x.in.Header, "Upgrade") {
		return errors.New("it answered 101 to a request for no other protocol")
	}
	if _, switched := reply.Body.(io.Writer); !switched || !strings.EqualFold(got, asked) {
		return fmt.Errorf("it answered 101 without switching to %.64q", asked)
	}
	dropHopByHop(reply.Header)
	reply.Header.Set("Connection", "Upgrade")
	reply.Header.Set("Upgrade", got)

	x.interim.header = x.client.Header().Clone() // this reply is the final one
	dropHopByHop(x.interim.header)
	return nil
}
