package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/quickconn"
)

// A POST that meets a closing connection cannot be sent again, because the
// engine may have started on it. So a connection is reused only at times when
// no engine closes it.
const (
	// Engines close an idle connection after 5 s.
	idleLimit = 3 * time.Second
	// A connection past idleLimit is closed within this, so before the engine does.
	expiryInterval = time.Second

	maxIdle = 1024
)

// A pool sends requests over HTTP/1.1 connections to one upstream.
// [http.Transport] cannot keep a connection out of use for a while, and it replays requests.
type pool struct {
	dialer *dialer
	now    func() time.Time

	open    atomic.Int64 // being dialled, in use, idle or a tunnel
	maxOpen int64        // 0 for no limit

	mu          sync.Mutex // guards the rest
	ready       []*conn    // oldest first
	coolingDown []*conn    // oldest first
	expiryTimer *time.Timer
	closed      bool

	afterStream    afterStream
	lastEarlyClose time.Time
}

func newPool(upstream *url.URL, secure *tls.Config, maxOpen int) *pool {
	return &pool{dialer: newDialer(upstream, secure), now: time.Now, maxOpen: int64(maxOpen)}
}

// roundTrip is as [http.RoundTripper] has it. Before it sends r, it stores in head
// where the raw headers of any 1xx replies will be.
func (p *pool) roundTrip(r *http.Request, head *atomic.Pointer[rawHead]) (*http.Response, error) {
	for c := p.take(); ; c = nil {
		if c == nil {
			var err error
			if c, err = p.connect(r.Context()); err != nil {
				return nil, err
			}
		}
		head.Store(&c.socket.head)
		reused, before := !c.idleSince.IsZero(), c.socket.written.Load()
		reply, err := p.send(c, r)
		if err == nil || !reused || r.Context().Err() != nil {
			return reply, err
		}
		p.noteFailedReuse(c)
		// net/http writes the headers before it reads the body, so if nothing
		// was written the request is untouched and nobody has seen it.
		if c.socket.written.Load() != before {
			return nil, err
		}
	}
}

func (p *pool) send(c *conn, r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		// A body that net/http knows to be in memory is read before any write.
		r.Body = opaqueBody{r.Body}
	}
	if r.ContentLength > 0 && r.Header["Expect"] == nil {
		quickconn.JoinNextWrite(c.socket.Conn) // the headers, with the start of the body
	}
	c.socket.head.expect()
	reply, err := c.RoundTrip(r)
	if err != nil {
		c.discard()
		return nil, err
	}
	if reply.Close {
		c.socket.head.restore(reply.Header, false)
	}
	if _, tunnel := reply.Body.(io.Writer); !tunnel {
		c.streamed = isStream(reply) && !reply.Close
		c.idleLimit = keepAliveLimit(reply.Header.Get("Keep-Alive"))
		reply.Body = &replyBody{body: reply.Body, pool: p, conn: c, ctx: r.Context()}
	}
	return reply, nil
}

func isStream(reply *http.Response) bool {
	return reply.ContentLength < 0 || strings.HasPrefix(reply.Header.Get("Content-Type"), "text/event-stream")
}

type opaqueBody struct{ io.ReadCloser }

// keepAliveLimit is idleLimit, or half of a shorter time that the server names.
func keepAliveLimit(keepAlive string) time.Duration {
	_, rest, _ := strings.Cut(keepAlive, "timeout=")
	digits, _, _ := strings.Cut(rest, ",")
	if digits != "" {
		if seconds, err := strconv.Atoi(strings.TrimSpace(digits)); err == nil && seconds < 5 {
			return time.Duration(seconds) * time.Second / 2
		}
	}
	return idleLimit
}

// take returns the most recently used connection that is safe, or nil.
func (p *pool) take() *conn {
	for {
		now := p.now()
		p.mu.Lock()
		c := p.takeCooled(now)
		if last := len(p.ready) - 1; c == nil && last >= 0 {
			c, p.ready[last], p.ready = p.ready[last], nil, p.ready[:last]
		} else if c == nil {
			c = p.takeEarly(now)
		}
		p.mu.Unlock()
		if c == nil || !c.stale(now) && c.Reserve() == nil {
			return c
		}
		c.discard()
	}
}

// shift removes the first of a list of idle connections. It must be called with
// the pool's lock held.
func shift(list *[]*conn) *conn {
	c := (*list)[0]
	(*list)[0], *list, c.cooling = nil, (*list)[1:], false
	return c
}

func (p *pool) put(c *conn) {
	now := p.now()
	p.mu.Lock()
	c.idleSince, c.cooling = now, c.streamed
	if c.cooling && c.socket.peerClosed.Load() { // too early for notePeerClose
		p.afterStream, p.lastEarlyClose = closes, now
	}
	keep := !p.closed && len(p.ready)+len(p.coolingDown) < maxIdle && c.Available() > 0
	if keep {
		if c.streamed {
			p.coolingDown = append(p.coolingDown, c)
		} else {
			p.ready = append(p.ready, c)
		}
		if p.expiryTimer == nil {
			p.expiryTimer = time.AfterFunc(expiryInterval, p.closeExpired)
		}
	}
	p.mu.Unlock()
	if !keep {
		c.discard()
	}
}

// closeExpired closes the connections that will not be used again.
func (p *pool) closeExpired() {
	now := p.now()
	var expired []*conn
	p.mu.Lock()
	isExpired := func(c *conn) bool {
		if p.closed || c.stale(now) {
			c.socket.uncount() // now, or a request could find it neither idle nor closed
			expired = append(expired, c)
			return true
		}
		return false
	}
	p.ready, p.coolingDown = slices.DeleteFunc(p.ready, isExpired), slices.DeleteFunc(p.coolingDown, isExpired)
	if len(p.ready)+len(p.coolingDown) > 0 {
		p.expiryTimer.Reset(expiryInterval)
	} else if p.expiryTimer != nil {
		p.expiryTimer.Stop()
		p.expiryTimer = nil
	}
	p.mu.Unlock()
	for _, c := range expired {
		c.discard()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.closeExpired()
}

// replyBody returns its connection to the pool when it has been read.
type replyBody struct {
	body io.ReadCloser
	pool *pool
	conn *conn // nil once it has been given up
	ctx  context.Context
}

func (b *replyBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil && b.conn != nil && errors.Is(err, io.EOF) && b.ctx.Err() == nil {
		b.pool.put(b.conn)
		b.conn = nil
	}
	return n, err
}

func (b *replyBody) Close() error {
	if b.conn != nil {
		b.conn.discard()
		b.conn = nil
	}
	return b.body.Close()
}

// bodyHasArrived reports whether a reply's body can be read without waiting, so
// that its headers need no write of their own.
func bodyHasArrived(reply *http.Response) bool {
	b, ok := reply.Body.(*replyBody)
	return ok && reply.ContentLength > 0 && b.body != http.NoBody && b.conn.socket.pastHeaders.Load()
}
