package proxy

import (
	"context"
	"time"
)

// llama.cpp closes a connection straight after a stream, although it promises
// not to. So such a connection cools down before it is used again.
const (
	cooldownAfterStream = time.Second
	// shortCooldown is for when connections are scarce and the upstream has been seen to
	// keep them, or none can be made and it has not been seen to close them.
	shortCooldown = 20 * time.Millisecond
	// closeMemory is the least time for which the upstream is known to, once it has.
	closeMemory = 10 * time.Second
	// manyCooling connections make them scarce. Thousands of streams a second
	// would each need a new one, and a port stays taken for a minute after a close.
	manyCooling = 64
)

// What the upstream has been seen to do with a connection after a stream.
type afterStream int

const (
	notSeen afterStream = iota
	keepsOpen
	closes
)

// takeCooled returns a connection whose cooldown is over, or nil. It must be
// called with mu held.
func (p *pool) takeCooled(now time.Time) *conn {
	if len(p.coolingDown) == 0 || now.Sub(p.coolingDown[0].idleSince) < cooldownAfterStream {
		return nil
	}
	c := shift(&p.coolingDown)
	// Time alone is not enough: llama.cpp that has had no requests is still llama.cpp.
	if !c.peerClosed.Load() && c.idleSince.Sub(p.lastEarlyClose) >= closeMemory {
		p.afterStream = keepsOpen
	}
	return c
}

// takeEarly returns a connection after the short cooldown, if that applies, or
// nil. It must be called with mu held.
func (p *pool) takeEarly(now time.Time) *conn {
	if len(p.coolingDown) < manyCooling || p.afterStream != keepsOpen || now.Sub(p.coolingDown[0].idleSince) < shortCooldown {
		return nil
	}
	return shift(&p.coolingDown)
}

// notePeerClose is called when the upstream has closed c.
func (p *pool) notePeerClose(c *conn) {
	now := p.now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.cooling && now.Sub(c.idleSince) < cooldownAfterStream {
		p.afterStream, p.lastEarlyClose = closes, now
	}
}

// noteFailedReuse is called when a request got no reply on c, which had been idle.
func (p *pool) noteFailedReuse(c *conn) {
	now := p.now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.streamed && now.Sub(c.idleSince) < cooldownAfterStream {
		p.afterStream, p.lastEarlyClose = closes, now
	}
}

// awaitShortCooldown reports whether c, which was idle, may be used before its
// full cooldown is over.
func (p *pool) awaitShortCooldown(ctx context.Context, c *conn) bool {
	if !c.streamed {
		return true
	}
	trusted := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.afterStream != closes
	}
	return trusted() && sleep(ctx, shortCooldown-p.now().Sub(c.idleSince)) && trusted()
}
