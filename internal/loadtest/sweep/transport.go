package sweep

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/meter"
)

// meteredTransport shows a client's exchanges to a meter, as the proxy does. A request
// that had a time to be sent begins then, however late it left.
type meteredTransport struct {
	meter *meter.Meter
	now   func() time.Time
	next  http.RoundTripper
}

func (t meteredTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	var sent []byte
	if r.GetBody != nil {
		if body, err := r.GetBody(); err == nil {
			sent, _ = io.ReadAll(body) // it is in memory
		}
	}
	began, scheduled := load.Due(r.Context())
	if !scheduled {
		began = t.now()
	}
	b := &meteredBody{ctx: r.Context(), now: t.now, exchange: t.meter.Begin(r, began)}
	b.exchange.RequestBody(sent, 0)
	reply, err := t.next.RoundTrip(r)
	if err != nil {
		b.end(err)
		return nil, err
	}
	b.exchange.ReplyHeader(reply.StatusCode, reply.Header, t.now())
	b.body, reply.Body = reply.Body, b
	return reply, nil
}

type meteredBody struct {
	body     io.ReadCloser
	ctx      context.Context
	now      func() time.Time
	exchange *meter.Exchange
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if b.exchange.ReplyBody(p[:n], b.now()); err != nil {
		b.end(err)
	}
	return n, err
}

func (b *meteredBody) Close() error {
	b.end(context.Canceled)
	return b.body.Close()
}

func (b *meteredBody) end(cause error) {
	if errors.Is(cause, io.EOF) {
		cause = nil
	} else if b.ctx.Err() != nil {
		cause = context.Canceled
	}
	b.exchange.End(cause, b.now())
}
