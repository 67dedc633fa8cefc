package listener

import (
	"bytes"
	"container/list"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

// The phases of a connection.
const (
	unused  int32 = iota // net/http has read nothing from it
	waiting              // for the first byte of an HTTP/1 request
	reading              // the headers of an HTTP/1 request
	serving              // a handler has the request, or its reply is being finished
	http2                // for good
	failed               // it gives and takes no more bytes
)

// lastRead is how long a connection that is about to be closed for idleness is given
// to show a request. One may have arrived while this process was not running.
const lastRead = 5 * time.Millisecond

// A conn is a client's connection as net/http sees it, which is inside any TLS. It
// follows the requests on it, since net/http tells neither when one starts to arrive
// nor when it refuses one.
type conn struct {
	net.Conn
	socket   net.Conn
	server   *Server
	tlsState *tls.ConnectionState
	phase    atomic.Int32
	asked    atomic.Bool // a handler has had a request from it
	onSpare  bool        // it took a spare descriptor, so it is never admitted
	unread   []byte      // what net/http had read ahead when the connection was detached

	since        time.Time     // when it was accepted, or last fell idle
	expired      time.Time     // when a drain last told it to close
	idle, excess *list.Element // its places in the server's lists
}

// Read looks at the phase again when it wakes. net/http starts the read that watches for
// a client's leaving just before the handler, and ends it with a deadline.
func (c *conn) Read(p []byte) (int, error) {
	switch c.phase.Load() {
	case unused:
		if !c.open() {
			return 0, io.EOF
		}
		if c.asked.Load() {
			return c.readResumed(p)
		}
		return c.readFirst(p)
	case waiting:
		return c.readFirst(p)
	case reading:
		n, err := c.read(p)
		if errors.Is(err, os.ErrDeadlineExceeded) && c.phase.Load() == reading {
			c.fail(http.StatusRequestTimeout, "the headers took too long")
		}
		return n, err
	case http2:
		return c.readFrames(p)
	case failed:
		return 0, io.EOF
	}
	return c.read(p)
}

func (c *conn) read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// readFrames ends the connection when a drain finds it idle, unless a request has arrived.
// Only a drain gives it a deadline.
func (c *conn) readFrames(p []byte) (int, error) {
	for {
		n, err := c.read(p)
		if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		_ = c.SetReadDeadline(time.Now().Add(lastRead))
		n, _ = c.Conn.Read(p) // any other error comes again
		_ = c.SetReadDeadline(time.Time{})
		if n > 0 {
			return n, nil
		}
		c.server.mu.Lock()
		idle := c.idle != nil && c.since.Before(c.expired)
		c.server.mu.Unlock()
		if idle {
			return 0, io.EOF
		}
	}
}

// open makes the connection ready for its first request. Pools keep spare connections,
// so it may wait for that as long as for a later one.
func (c *conn) open() bool {
	// Here and below, a deadline is refused only by a closed connection, whose next read fails.
	if secure, ok := c.Conn.(*tls.Conn); ok {
		_ = c.SetDeadline(time.Now().Add(c.server.cfg.HeaderTimeout))
		if err := secure.Handshake(); err != nil {
			c.failHandshake(err)
			return false
		}
		c.tlsState = new(secure.ConnectionState())
		_ = c.SetWriteDeadline(time.Time{})
	}
	_ = c.SetReadDeadline(time.Now().Add(idleTimeout))
	c.phase.Store(waiting)
	return true
}

func (c *conn) failHandshake(err error) {
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && header.Conn != nil {
		_, _ = io.WriteString(header.Conn, "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks HTTPS.\n") // it closes either way
	}
	// A load balancer's check connects and leaves.
	if network, ok := errors.AsType[*net.OpError](err); errors.Is(err, io.EOF) || ok && network.Op == "read" {
		c.phase.Store(failed)
		return
	}
	c.fail(http.StatusBadRequest, "TLS: "+err.Error())
}

func (c *conn) fail(status int, reason string) {
	c.phase.Store(failed)
	c.server.refused(status, reason)
}

// readFirst reads the start of a request, from which its headers' time runs.
func (c *conn) readFirst(p []byte) (int, error) {
	n, err := c.read(p)
	if n == 0 && errors.Is(err, os.ErrDeadlineExceeded) && c.phase.Load() == waiting {
		_ = c.SetReadDeadline(time.Now().Add(lastRead))
		n, err = c.Conn.Read(p)
	}
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	switch {
	case c.phase.Load() != waiting:
	case len(bytes.TrimLeft(p[:n], "\r\n")) > 0: // some clients end a body with a blank line
		c.setIdle(false)
		c.phase.Store(reading)
		_ = c.SetReadDeadline(time.Now().Add(c.server.cfg.HeaderTimeout))
	case err != nil:
		c.phase.Store(failed)
	}
	return n, err
}

// Write takes a reply that no handler is behind for a refusal by net/http.
func (c *conn) Write(p []byte) (int, error) {
	switch c.phase.Load() {
	case failed:
		return 0, net.ErrClosed
	case waiting, reading:
		if line, _, _ := bytes.Cut(p, []byte("\r\n")); bytes.HasPrefix(line, []byte("HTTP/1.")) {
			_, reason, _ := bytes.Cut(line, []byte(" "))
			code, _, _ := bytes.Cut(reason, []byte(" "))
			if status, err := strconv.Atoi(string(code)); err == nil {
				c.server.refused(status, string(reason))
			}
		}
	}
	return c.Conn.Write(p)
}

// beginRequest reports whether the connection is within the limit.
func (c *conn) beginRequest() bool {
	s := c.server
	c.asked.Store(true)
	s.mu.Lock()
	if c.phase.Load() != http2 {
		c.setIdle(false)
		c.phase.Store(serving)
	}
	excess := c.excess != nil
	s.mu.Unlock()
	return !excess || !c.onSpare && s.admitSoon(c)
}

func (c *conn) noteState(state http.ConnState) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	switch phase := c.phase.Load(); {
	case state == http.StateIdle && phase == serving:
		c.phase.Store(waiting)
		c.setIdle(true)
	case state == http.StateIdle && phase != failed: // only HTTP/2 falls idle without a handler's reply
		c.phase.Store(http2)
		c.setIdle(true)
	case state == http.StateActive:
		c.setIdle(false)
	}
}

// setIdle must be called with the server's lock held.
func (c *conn) setIdle(idle bool) {
	s := c.server
	if c.idle != nil {
		s.idle.Remove(c.idle)
		c.idle = nil
	}
	if _, open := s.conns[c]; idle && open && c.excess == nil {
		c.since, c.idle = time.Now(), s.idle.PushBack(c)
	}
}

// NetConn returns the connection underneath, as [tls.Conn] does.
func (c *conn) NetConn() net.Conn { return c.Conn }

// CloseWrite lets a reply end before its request does, and a tunnel pass on a half-close.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c *conn) Close() error {
	err := c.Conn.Close()
	c.server.forget(c)
	return err
}

// drop closes the connection at once, where closing TLS would first write to it.
func (c *conn) drop() {
	_ = c.socket.Close() // it may be closed already
	c.server.forget(c)
}
