package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A conn carries one request at a time to the upstream.
type conn struct {
	*http.ClientConn
	socket *socket

	streamed  bool // the last reply was a stream, and announced no close
	idleLimit time.Duration

	// These change only under the pool's lock.
	cooling   bool
	idleSince time.Time // zero until the first reply is over
}

func (c *conn) stale(now time.Time) bool {
	return now.Sub(c.idleSince) >= c.idleLimit || c.Err() != nil
}

func (c *conn) discard() { _ = c.Close() } // it never fails

// A socket is a connection to the upstream that tells the pool what net/http
// does not.
type socket struct {
	net.Conn
	written atomic.Int64
	// pastHeaders is false while the last read ended with a line, as a block of
	// headers does.
	pastHeaders atomic.Bool
	head        rawHead
	acks        ackWatch

	open        *atomic.Int64 // the pool's count, which includes this socket until uncount
	uncounted   atomic.Bool
	closed      atomic.Bool // by this side
	peerClosed  atomic.Bool
	onPeerClose func()

	readOver chan struct{}
	once     sync.Once
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.head.read(p[:n])
	if err != nil {
		if !s.closed.Load() && !s.peerClosed.Swap(true) {
			s.onPeerClose()
		}
		s.endReading()
		err = s.acks.explain(err)
	} else {
		s.pastHeaders.Store(n > 0 && p[n-1] != '\n')
	}
	return n, err
}

// Write holds an error back until reading is over too. An upstream that
// refuses an upload answers and closes, and net/http would drop the answer if
// it learnt of the close first.
func (s *socket) Write(p []byte) (int, error) {
	s.acks.beginWrite()
	n, err := s.Conn.Write(p)
	s.acks.endWrite()
	s.written.Add(int64(n))
	if err != nil {
		<-s.readOver
		err = s.acks.explain(err)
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
	defer s.uncount()
	defer s.acks.stop()
	s.closed.Store(true)
	s.endReading()
	return s.Conn.Close()
}

func (s *socket) uncount() {
	if !s.uncounted.Swap(true) {
		s.open.Add(-1)
	}
}

func (s *socket) endReading() { s.once.Do(func() { close(s.readOver) }) }
