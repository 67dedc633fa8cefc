package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/quickconn"
)

const (
	dialTimeout = 10 * time.Second
	// continueTimeout is how long a body waits for the upstream's 100 Continue.
	continueTimeout = time.Second
)

// A conn carries one request at a time to the upstream.
type conn struct {
	*http.ClientConn
	socket *socket

	streamed  bool // the last reply was a stream
	idleSince time.Time
	idleLimit time.Duration
}

func (c *conn) stale(now time.Time) bool {
	return now.Sub(c.idleSince) >= c.idleLimit || c.Err() != nil
}

func (c *conn) discard() { _ = c.Close() } // it never fails

type dialer struct {
	address    string
	dialSocket func(ctx context.Context, network, address string) (net.Conn, error)
	transport  *http.Transport
}

type socketKey struct{}

func newDialer(upstream *url.URL, secure *tls.Config) *dialer {
	plain := new(net.Dialer)
	d := &dialer{address: address(upstream), dialSocket: plain.DialContext}
	if upstream.Scheme == "https" {
		if secure = secure.Clone(); secure != nil {
			secure.NextProtos = nil
		}
		d.dialSocket = (&tls.Dialer{NetDialer: plain, Config: secure}).DialContext
	}
	d.transport = &http.Transport{
		DisableCompression:    true,
		ExpectContinueTimeout: continueTimeout,
		WriteBufferSize:       1 << 10, // bodies bypass it
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return ctx.Value(socketKey{}).(*socket), nil
		},
	}
	return d
}

func (d *dialer) dial(ctx context.Context) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := d.dialSocket(ctx, "tcp", d.address)
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: quickconn.Wrap(raw), readOver: make(chan struct{})}
	// The scheme is "http" because any TLS is inside the socket.
	client, err := d.transport.NewClientConn(context.WithValue(ctx, socketKey{}, s), "http", d.address)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return &conn{ClientConn: client, socket: s}, nil
}

// A socket is a connection to the upstream that tells the pool what net/http
// does not.
type socket struct {
	net.Conn
	written atomic.Int64
	// pastHeaders is false while the last read ended with a line, as a block of
	// headers does.
	pastHeaders atomic.Bool

	readOver chan struct{}
	once     sync.Once
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil {
		s.endReading()
	} else {
		s.pastHeaders.Store(n > 0 && p[n-1] != '\n')
	}
	return n, err
}

// Write holds an error back until reading is over too. An upstream that
// refuses an upload answers and closes, and net/http would drop the answer if
// it learnt of the close first.
func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.written.Add(int64(n))
	if err != nil {
		<-s.readOver
	}
	return n, err
}

// ReadFrom saves net/http from allocating a buffer for each request's body.
func (s *socket) ReadFrom(r io.Reader) (int64, error) {
	buf := copyBuffers.Get().(*[64 << 10]byte)
	defer copyBuffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{s}, r, buf[:])
}

// CloseWrite lets a tunnel pass a half-close on.
func (s *socket) CloseWrite() error {
	if half, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (s *socket) Close() error {
	s.endReading()
	return s.Conn.Close()
}

func (s *socket) endReading() { s.once.Do(func() { close(s.readOver) }) }
