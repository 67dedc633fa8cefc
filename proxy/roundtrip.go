package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
)

// roundTrip is as [http.RoundTripper] has it, and reads the reply in the caller's goroutine.
// It sends a request again only if a connection that had been idle took none of it.
func (p *pool) roundTrip(r *http.Request, onInterim func(*http.Response)) (*http.Response, error) {
	ctx := r.Context()
	for c := p.take(); ; c = nil {
		if c == nil {
			var err error
			if c, err = p.connect(ctx); err != nil {
				closeBody(r)
				return nil, err
			}
		}
		t := &trip{pool: p, conn: c, ctx: ctx, receiver: newReceiver(c), stopContext: context.AfterFunc(ctx, c.discard)}
		t.sender.start(c, r)
		reply, err := t.readReply(r, onInterim)
		if err == nil {
			return reply, nil
		}
		err = cmp.Or(context.Cause(ctx), t.sender.failure(), err)
		_ = t.Close()
		retry := !c.idleSince.IsZero() && ctx.Err() == nil
		if retry {
			p.noteFailedReuse(c)
		}
		if !t.sender.untouched() {
			return nil, err
		}
		if !retry {
			closeBody(r)
			return nil, err
		}
	}
}

// A trip is one request on a connection. It is also the body of the reply, and returns
// the connection to the pool when that has been read.
type trip struct {
	pool        *pool
	conn        *conn
	ctx         context.Context
	sender      sender
	receiver    *receiver // nil once the body has been read
	stopContext func() bool

	body              io.Reader
	chunked, reusable bool
	// released is set once the connection has been given up.
	released atomic.Bool
}

func (t *trip) readReply(r *http.Request, onInterim func(*http.Response)) (*http.Response, error) {
	for {
		reply, err := t.receiver.readHead(r)
		if err != nil {
			return nil, err
		}
		status := reply.StatusCode
		if status/100 != 1 || status == http.StatusSwitchingProtocols {
			t.sender.decide(!reply.Close)
			t.takeBody(reply)
			return reply, nil
		}
		if status == http.StatusContinue {
			t.sender.decide(true)
		}
		onInterim(reply)
	}
}

func (t *trip) takeBody(reply *http.Response) {
	if reply.StatusCode == http.StatusSwitchingProtocols && connectionNames(reply.Header, "Upgrade") {
		reply.Body = tunnel{t}
		return
	}
	t.conn.streamed = isStream(reply) && !reply.Close
	t.conn.idleLimit = keepAliveLimit(reply.Header.Get("Keep-Alive"))
	t.chunked = len(reply.TransferEncoding) > 0 && reply.Body != http.NoBody
	t.reusable = !reply.Close && !reply.Request.Close && reply.StatusCode >= http.StatusOK
	if t.body, reply.Body = reply.Body, t; t.body == http.NoBody {
		t.putBack() // before the client has the head, and so can ask again
	}
}

func isStream(reply *http.Response) bool {
	return reply.ContentLength < 0 || strings.HasPrefix(reply.Header.Get("Content-Type"), "text/event-stream")
}

// awaitChunk returns when a chunked body has more to read, or has failed.
func (t *trip) awaitChunk() {
	if t.chunked {
		_, _ = t.receiver.buffered.Peek(1) // the next read gets any error
	}
}

// bodyHasArrived reports whether a body of known length can be read without waiting.
func (t *trip) bodyHasArrived() bool {
	return t.body != http.NoBody && t.receiver.buffered.Buffered() > 0
}

func (t *trip) Read(p []byte) (int, error) {
	n, err := t.body.Read(p)
	if errors.Is(err, io.EOF) {
		t.putBack()
	} else if err != nil {
		err = cmp.Or(context.Cause(t.ctx), err)
	}
	return n, err
}

// putBack follows the end of the reply. It closes a connection that cannot be used again.
func (t *trip) putBack() {
	if t.reusable && !t.released.Load() && t.receiver.buffered.Buffered() == 0 && t.sender.finished() && t.release() {
		t.pool.put(t.conn)
	}
	_ = t.Close()
}

// release takes the connection from the trip, unless it has been closed.
func (t *trip) release() bool {
	if !t.stopContext() || t.released.Swap(true) {
		return false
	}
	t.receiver.recycle()
	t.receiver, t.body, t.chunked = nil, http.NoBody, false
	return true
}

// Close closes the connection, unless the body has been read.
func (t *trip) Close() error {
	if !t.released.Swap(true) {
		t.stopContext()
		t.conn.discard()
		t.sender.decide(false)
	}
	return nil
}

// A tunnel is a connection that has switched to another protocol.
type tunnel struct{ trip *trip }

func (t tunnel) Read(p []byte) (int, error)  { return t.trip.receiver.buffered.Read(p) }
func (t tunnel) Write(p []byte) (int, error) { return t.trip.sender.Write(p) }
func (t tunnel) CloseWrite() error           { return t.trip.conn.CloseWrite() }
func (t tunnel) Close() error                { return t.trip.Close() }
