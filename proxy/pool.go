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
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/quickconn"
)

// A POST that meets a closing connection cannot be sent again, because the
// engine may have started on it. So a connection is reused only at times when
// no engine closes it.
const (
	// Engines close an idle connection after 5 s.
	idleLimit = 3 * time.Second
	// llama.cpp closes straight after a stream, although it promises not to.
	cooldownAfterStream = time.Second
	// A connection past idleLimit is closed within this, so before the engine does.
	expiryInterval = time.Second

	maxIdle = 1024
)

// A pool is a [http.RoundTripper] over HTTP/1.1 connections to one upstream.
// [http.Transport] cannot keep a connection out of use for a while, and it replays requests.
type pool struct {
	dialer *dialer
	now    func() time.Time

	mu          sync.Mutex // guards the rest
	ready       []*conn    // oldest first
	coolingDown []*conn    // oldest first
	expiryTimer *time.Timer
	closed      bool
}

func newPool(upstream *url.URL, secure *tls.Config) *pool {
	return &pool{dialer: newDialer(upstream, secure), now: time.Now}
}

// RoundTrip implements [http.RoundTripper].
func (p *pool) RoundTrip(r *http.Request) (*http.Response, error) {
	if c := p.take(); c != nil {
		before := c.socket.written.Load()
		reply, err := p.send(c, r)
		// net/http writes the headers before it reads the body, so if nothing
		// was written the request is untouched and nobody has seen it.
		if err == nil || c.socket.written.Load() != before || r.Context().Err() != nil {
			return reply, err
		}
	}
	c, err := p.dialer.dial(r.Context())
	if err != nil {
		return nil, err
	}
	return p.send(c, r)
}

func (p *pool) send(c *conn, r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		// A body that net/http knows to be in memory is read before any write.
		r.Body = opaqueBody{r.Body}
	}
	if r.ContentLength > 0 && r.Header["Expect"] == nil {
		quickconn.JoinNextWrite(c.socket.Conn) // the headers, with the start of the body
	}
	reply, err := c.RoundTrip(r)
	if err != nil {
		c.discard()
		return nil, err
	}
	if reply.StatusCode != http.StatusSwitchingProtocols {
		c.streamed = reply.ContentLength < 0 || strings.HasPrefix(reply.Header.Get("Content-Type"), "text/event-stream")
		c.idleLimit = keepAliveLimit(reply.Header.Get("Keep-Alive"))
		reply.Body = &replyBody{body: reply.Body, pool: p, conn: c, ctx: r.Context()}
	}
	return reply, nil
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
		var c *conn
		p.mu.Lock()
		if len(p.coolingDown) > 0 && now.Sub(p.coolingDown[0].idleSince) >= cooldownAfterStream {
			c, p.coolingDown[0], p.coolingDown = p.coolingDown[0], nil, p.coolingDown[1:]
		} else if last := len(p.ready) - 1; last >= 0 {
			c, p.ready[last], p.ready = p.ready[last], nil, p.ready[:last]
		}
		p.mu.Unlock()
		if c == nil || !c.stale(now) && c.Reserve() == nil {
			return c
		}
		c.discard()
	}
}

func (p *pool) put(c *conn) {
	c.idleSince = p.now()
	p.mu.Lock()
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
