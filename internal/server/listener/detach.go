package listener

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"slices"
	"syscall"

	"github.com/tpsproxy/tpsproxy/internal/common/detach"
)

// Socket implements [detach.Writer].
func (w *closingWriter) Socket() syscall.RawConn {
	plain, ok := w.conn.Conn.(syscall.Conn)
	if !ok || !w.server.cfg.Detach || w.request.ProtoMajor != 1 {
		return nil
	}
	raw, _ := plain.SyscallConn() // it fails only for a nil connection
	return raw
}

// Detach implements [detach.Writer]. net/http forgets the connection, with its goroutines
// and buffers, and later takes it as a new one.
func (w *closingWriter) Detach() (detach.Conn, error) {
	c, keep := w.conn, !w.request.Close && w.Header().Get("Connection") != "close"
	_, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		c.drop()
		return nil, err
	}
	ahead, _ := buffered.Peek(buffered.Reader.Buffered())
	c.unread = slices.Concat(ahead, c.unread)
	w.server.count(1)
	return &detached{c, keep}, nil
}

type detached struct {
	*conn
	keep bool
}

func (d *detached) Context() context.Context { return d.server.cfg.Context }

func (d *detached) Release(whole bool) {
	s := d.server
	defer s.count(-1)
	if !whole || !d.keep {
		_ = d.Close() // the reply is over either way
		return
	}
	s.mu.Lock()
	d.phase.Store(unused)
	d.setIdle(true)
	s.mu.Unlock()
	next := &oneConn{Listener: s.socket, conn: d.conn}
	if _ = s.http.Serve(next); next.conn != nil { // it returns at once, with Accept's error
		_ = d.Close()
	}
}

// A oneConn is a listener that has one connection to give.
type oneConn struct {
	net.Listener
	conn *conn
}

func (l *oneConn) Accept() (net.Conn, error) {
	c := l.conn
	if l.conn = nil; c == nil {
		return nil, net.ErrClosed
	}
	return c, nil
}

func (*oneConn) Close() error { return nil }

// readResumed is the first read after a release. It drops a blank line that ended the last
// body, as net/http does on a connection that it knows.
func (c *conn) readResumed(p []byte) (int, error) {
	for {
		n, err := c.readFirst(p)
		if n = copy(p, bytes.TrimLeft(p[:n], "\r\n")); n > 0 || err != nil {
			return n, err
		}
	}
}
