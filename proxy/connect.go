package proxy

import (
	"context"
	"fmt"

	"github.com/tpsproxy/tpsproxy/internal/common/overload"
)

// maxFreed is how many idle connections one request closes to end a shortage.
const maxFreed = 8

// connect is for a request that found no connection ready. Its error wraps
// [overload.Err] if the failure is the proxy's own.
func (p *pool) connect(ctx context.Context) (*conn, error) {
	for freed := 0; ; freed++ {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if !p.claimPlace() {
			return nil, fmt.Errorf("%w: all %d connections allowed to %s are in use", overload.Err, p.maxOpen, p.dialer.address)
		}
		c, err := p.dial(ctx)
		if err == nil || ctx.Err() != nil {
			return c, err
		}
		shortage := shortageBehind(err)
		if shortage == nil {
			return nil, err
		}
		if freed == maxFreed {
			return nil, fmt.Errorf("%w: %w", overload.Err, shortage)
		}
		if c = p.takeOldest(); c == nil {
			return nil, fmt.Errorf("%w: %w", overload.Err, shortage)
		}
		// Reuse comes first, because a port stays taken for a minute after a close.
		if p.awaitShortCooldown(ctx, c) && !c.stale(p.now()) && c.reserve() {
			return c, nil
		}
		c.discard()
	}
}

// claimPlace counts one more connection as open, and closes idle ones to stay
// within the limit. It returns false if all are in use.
func (p *pool) claimPlace() bool {
	for {
		if open := p.open.Load(); p.maxOpen == 0 || open < p.maxOpen {
			if p.open.CompareAndSwap(open, open+1) {
				return true
			}
		} else if c := p.takeOldest(); c != nil {
			c.discard()
		} else if p.open.Load() >= p.maxOpen {
			return false
		}
	}
}

// dial follows claimPlace. The place is given back when the socket closes,
// which for a tunnel is long after the pool has last seen it.
func (p *pool) dial(ctx context.Context) (*conn, error) {
	c := p.newConn()
	if err := p.dialer.dial(ctx, c); err != nil {
		c.uncount()
		return nil, err
	}
	return c, nil
}

// takeOldest returns the connection that has been idle the longest, or nil.
func (p *pool) takeOldest() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.ready) > 0 && (len(p.coolingDown) == 0 || p.ready[0].idleSince.Before(p.coolingDown[0].idleSince)):
		return shift(&p.ready)
	case len(p.coolingDown) > 0:
		return shift(&p.coolingDown)
	}
	return nil
}
