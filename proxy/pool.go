package proxy

import (
	"crypto/tls"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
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
// [net/http.Transport] cannot keep a connection out of use for a while, and it replays requests.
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
		if c == nil || !c.stale(now) && c.reserve() {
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
	keep := !p.closed && len(p.ready)+len(p.coolingDown) < maxIdle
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
		return
	}
	go func() {
		if c.watch() {
			p.notePeerClose(c)
			c.discard()
		}
	}()
}

// closeExpired closes the connections that will not be used again.
func (p *pool) closeExpired() {
	now := p.now()
	var expired []*conn
	p.mu.Lock()
	isExpired := func(c *conn) bool {
		if p.closed || c.stale(now) {
			c.uncount() // now, or a request could find it neither idle nor closed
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
