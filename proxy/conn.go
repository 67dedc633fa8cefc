package proxy

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// A conn carries one request at a time to the upstream. It has a goroutine only while it is idle.
type conn struct {
	socket net.Conn
	acks   ackWatch

	open      *atomic.Int64 // the pool's count, which includes this connection until uncount
	uncounted atomic.Bool

	// peerClosed is set when the upstream closes it while it is idle, or sends what nobody asked for.
	peerClosed atomic.Bool
	watched    chan struct{} // gets a value when the watch for that is over

	streamed  bool // the last reply was a stream, and announced no close
	idleLimit time.Duration

	// These change only under the pool's lock.
	cooling   bool
	idleSince time.Time // zero until the first reply is over
}

func (p *pool) newConn() *conn { return &conn{open: &p.open, watched: make(chan struct{}, 1)} }

func (c *conn) stale(now time.Time) bool {
	return now.Sub(c.idleSince) >= c.idleLimit || c.peerClosed.Load()
}

// watch runs while c is idle, and reports whether the upstream closed it.
func (c *conn) watch() (peerClosed bool) {
	_, err := c.socket.Read(make([]byte, 1))
	peerClosed = !errors.Is(err, os.ErrDeadlineExceeded) && !c.uncounted.Load()
	c.peerClosed.Store(peerClosed)
	c.watched <- struct{}{}
	return peerClosed
}

// reserve ends the watch, and reports whether c can take a request.
func (c *conn) reserve() bool {
	if c.socket.SetReadDeadline(time.Unix(1, 0)) != nil {
		return false
	}
	<-c.watched
	return !c.peerClosed.Load() && c.socket.SetReadDeadline(time.Time{}) == nil
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	return n, c.acks.explain(err)
}

func (c *conn) Write(p []byte) (int, error) {
	c.acks.beginWrite()
	defer c.acks.endWrite()
	n, err := c.socket.Write(p)
	return n, c.acks.explain(err)
}

// CloseWrite lets a tunnel pass a half-close on.
func (c *conn) CloseWrite() error {
	if half, ok := c.socket.(halfCloser); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// discard closes c, and may be called more than once.
func (c *conn) discard() {
	c.uncount()
	_ = c.socket.Close() // all that matters has been read
	c.acks.stop()
}

func (c *conn) uncount() {
	if !c.uncounted.Swap(true) {
		c.open.Add(-1)
	}
}
