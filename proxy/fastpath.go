package proxy

import (
	"bytes"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/detach"
	"github.com/tpsproxy/tpsproxy/proxy/internal/relay"
)

// prepareFastPath returns nil if the reply must take the portable path.
func (x *exchange) prepareFastPath(reply *http.Response) *relay.Stream {
	client, detachable := x.client.(detach.Writer)
	t, unedited := reply.Body.(*trip)
	// Measuring a compressed piece can take long enough to hold up other streams.
	if !detachable || !unedited || !t.chunked || reply.Header["Content-Encoding"] != nil || x.upload.pending() {
		return nil
	}
	if bytes.HasSuffix(t.receiver.unread(), []byte("\r\n"+lastChunk+"\r\n")) {
		return nil // it is over already
	}
	to := client.Socket()
	if to == nil || !t.sender.finished() {
		return nil
	}
	stream, _ := relay.Prepare(t.conn.socket, to) // the portable path needs nothing that could be lacking
	return stream
}

// takeFastPath follows the header, and leaves the body to the stream.
func (x *exchange) takeFastPath(stream *relay.Stream, reply *http.Response) {
	t := reply.Body.(*trip)
	f := &fastReply{
		proxy: x.proxy, tap: x.tap, chunked: x.in.ProtoAtLeast(1, 1),
		reusable: t.reusable, idleLimit: t.conn.idleLimit,
	}
	start := bytes.Clone(t.receiver.unread())
	var err error
	if t.release() {
		f.client, err = x.client.(detach.Writer).Detach()
	}
	if f.client == nil || err != nil {
		stream.Discard()
		t.conn.discard()
		x.tap.end(cutShort(x.in.Context()), time.Now())
		x.abortReply()
	}
	x.tap = new(guardedTap) // the stream has the real one
	t.conn.uncounted.Store(true)
	t.conn.acks.stop()
	stream.Start(relay.Reply{Start: start, Unchunked: !f.chunked, Filter: x.filter, Observer: f, Context: f.client.Context()})
}

// A fastReply is all that stays of an exchange on the fast path. It has the place of the
// upstream's connection in the pool's count.
type fastReply struct {
	proxy             *Proxy
	tap               *guardedTap
	client            detach.Conn
	chunked, reusable bool
	idleLimit         time.Duration
}

// Piece counts no time for the write, so that the proxy's own delay is never the client's.
func (f *fastReply) Piece(data []byte, arrived time.Time) {
	f.tap.call(func(t Tap) {
		t.ReplyBody(data, arrived)
		t.Delivered(arrived)
	})
}

// Blocked shows the tap an empty piece, whose write lasts until Unblocked.
func (f *fastReply) Blocked(at time.Time) { f.tap.call(func(t Tap) { t.ReplyBody(nil, at) }) }

func (f *fastReply) Unblocked(at time.Time) { f.tap.call(func(t Tap) { t.Delivered(at) }) }

// End frees the upstream's connection and ends the tap before the client can ask again.
func (f *fastReply) End(result relay.Result) {
	f.returnUpstream(result.Upstream)
	cause := result.Err
	switch {
	case cause == nil:
	case errors.Is(cause, relay.ErrClientGone), f.client.Context().Err() != nil:
		cause = cutShort(f.client.Context())
	default:
		cause = f.proxy.blameUpstream(cause)
	}
	f.tap.end(cause, result.At)

	whole := cause == nil
	if whole && f.chunked {
		_, err := f.client.Write(endOfChunks(result.Trailer))
		whole = err == nil
	} else if !whole && !f.chunked {
		reset(f.client)
	}
	f.client.Release(whole && f.chunked)
}

func (f *fastReply) returnUpstream(socket net.Conn) {
	pool := f.proxy.conns
	c := pool.newConn()
	if socket == nil {
		c.uncount()
		return
	}
	c.socket, c.streamed, c.idleLimit = socket, true, f.idleLimit
	if c.acks.init(socket, pool.dialer); f.reusable {
		pool.put(c)
	} else {
		c.discard()
	}
}
