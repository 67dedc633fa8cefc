package proxy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"
)

// forwardInterim leaves "100 Continue" to net/http, which sends it when the body is first
// read. Passing the upstream's on as well would send it twice. HTTP/1.0 has no 1xx replies.
func (x *exchange) forwardInterim(reply *http.Response) {
	if !x.in.ProtoAtLeast(1, 1) || reply.StatusCode == http.StatusContinue {
		return
	}
	dropHopByHop(reply.Header)
	h := x.client.Header()
	final := maps.Clone(h) // what the server has set for the final reply
	clear(h)
	maps.Copy(h, reply.Header)
	x.client.WriteHeader(reply.StatusCode)
	clear(h)
	maps.Copy(h, final)
}

// askedProtocol returns the protocol that the client wants to switch to, if it can.
func (x *exchange) askedProtocol() string {
	if !x.in.ProtoAtLeast(1, 1) || !connectionNames(x.in.Header, "Upgrade") {
		return ""
	}
	return x.in.Header.Get("Upgrade")
}

// runTunnel passes on a 101, and then bytes both ways until both sides have closed or one
// has failed. After an error the client has been sent nothing.
func (x *exchange) runTunnel(reply *http.Response) error {
	defer reply.Body.Close()
	asked, got := x.askedProtocol(), reply.Header.Get("Upgrade")
	if asked == "" {
		return errors.New("it answered 101 to a request for no other protocol")
	}
	upstream, switched := reply.Body.(io.ReadWriter)
	if !switched || !strings.EqualFold(got, asked) {
		return fmt.Errorf("it answered 101 without switching to %.64q", asked)
	}
	h := x.client.Header().Clone()
	client, buffered, err := http.NewResponseController(x.client).Hijack()
	if err != nil {
		return fmt.Errorf("it answered 101, and the server cannot switch: %w", err)
	}
	defer client.Close()
	dropHopByHop(h)
	dropHopByHop(reply.Header)
	maps.Copy(h, reply.Header)
	h["Connection"], h["Upgrade"] = []string{"Upgrade"}, []string{got}
	x.tap.call(func(t Tap) { t.ReplyHeader(reply.StatusCode, h, time.Now()) })

	// If these fail the client has gone, which the copies find.
	fmt.Fprintf(buffered, "HTTP/1.1 %s\r\n", reply.Status)
	_ = h.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	_ = buffered.Flush()

	// A read through net/http's buffer would take a half-close for the client's leaving.
	fromClient := io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), client)
	halfClosed := make(chan bool, 2)
	go func() { halfClosed <- copyAndCloseWrite(upstream, fromClient) }()
	go func() { halfClosed <- copyAndCloseWrite(client, upstream) }()
	if <-halfClosed {
		<-halfClosed
	}
	return nil
}

type halfCloser interface{ CloseWrite() error }

func copyAndCloseWrite(to io.Writer, from io.Reader) (ok bool) {
	_, err := io.Copy(to, from)
	half, can := to.(halfCloser)
	return err == nil && can && half.CloseWrite() == nil
}
