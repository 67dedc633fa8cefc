package proxy

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/socket"
)

const (
	// continueTimeout is how long a body waits for the upstream's 100 Continue.
	continueTimeout = time.Second
	// lastWriteWait is how long the write of a body's last piece may outlast the reply
	// to it. Any longer, and the upstream has answered without reading it.
	lastWriteWait = 50 * time.Millisecond
)

// headWriters hold a request's head. Its body bypasses them.
var headWriters = sync.Pool{New: func() any { return bufio.NewWriter(nil) }}

// A sender writes one request. A body is written in the background, since the reply
// may start before it ends, or in its place.
type sender struct {
	conn *conn
	body io.Reader
	// proceed, if the request expects a 100 Continue, gets whether to send the body.
	proceed chan bool
	// bodyBegun and bodyRead are set at the first read of the body, and at its end.
	bodyBegun, bodyRead atomic.Bool

	mu      sync.Mutex // held over each write
	written bool

	done chan struct{}
	err  error // once done is closed
}

func (s *sender) start(c *conn, r *http.Request) {
	s.conn, s.done = c, make(chan struct{})
	if r.Body == nil || r.Body == http.NoBody {
		s.bodyRead.Store(true)
		s.send(r)
		return
	}
	if r.ProtoAtLeast(1, 1) && strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
		s.proceed = make(chan bool, 1)
	} else if r.ContentLength > 0 {
		socket.JoinNextWrite(c.socket) // the head, with the start of the body
	}
	withBody := *r
	s.body, withBody.Body = r.Body, io.NopCloser(readerFunc(s.readBody))
	go func() {
		growStack()
		if s.send(&withBody); !s.untouched() { // or it may be sent again
			closeBody(r)
		}
	}()
}

func closeBody(r *http.Request) {
	if r.Body != nil {
		_ = r.Body.Close() // it has only been read
	}
}

// growStack gives a new goroutine the stack that sending needs. Growing it later, with many
// frames to move, took a tenth of a short request's time.
//
//go:noinline
func growStack() {
	var frame [4 << 10]byte
	runtime.KeepAlive(&frame)
}

// send leaves a failed write for the reader of the reply to find, since an upstream that
// refuses an upload answers before it closes. Any other failure closes the connection.
func (s *sender) send(r *http.Request) {
	head := headWriters.Get().(*bufio.Writer)
	head.Reset(s)
	err := r.Write(head)
	if err == nil {
		err = head.Flush()
	}
	head.Reset(nil)
	headWriters.Put(head)
	writeErr := s.err
	s.err = cmp.Or(writeErr, err)
	switch close(s.done); {
	case err == nil, errors.Is(writeErr, errReplyOver):
	case writeErr != nil:
		_ = s.conn.CloseWrite() // if it is not broken, the upstream would wait for the rest
	default:
		s.conn.discard()
	}
}

func (s *sender) readBody(p []byte) (int, error) {
	if !s.bodyBegun.Swap(true) && s.proceed != nil {
		select {
		case send := <-s.proceed:
			if !send {
				s.err = errReplyOver
				return 0, s.err
			}
		case <-time.After(continueTimeout):
		}
	}
	n, err := s.body.Read(p)
	if err == io.EOF {
		s.bodyRead.Store(true)
	}
	return n, err
}

// decide tells a body that waits for a 100 Continue whether to go. Only the first call counts.
func (s *sender) decide(send bool) {
	select {
	case s.proceed <- send:
	default:
	}
}

func (s *sender) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.conn.Write(p)
	if s.written = s.written || n > 0; err != nil {
		s.err = err
	}
	return n, err
}

// ReadFrom has [bufio.Writer] pass each piece of the body on, where it would wait for a full buffer.
func (s *sender) ReadFrom(r io.Reader) (int64, error) {
	buf := copyBuffers.Get().(*[64 << 10]byte)
	defer copyBuffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{s}, r, buf[:])
}

// finished reports whether all of the request has been written.
func (s *sender) finished() bool {
	select {
	case <-s.done:
		return s.err == nil
	default:
	}
	if !s.bodyRead.Load() {
		return false
	}
	select {
	case <-s.done:
		return s.err == nil
	case <-time.After(lastWriteWait):
		return false
	}
}

// failure returns the error that sending has ended with, if it has.
func (s *sender) failure() error {
	select {
	case <-s.done:
		return s.err
	default:
		return nil
	}
}

// untouched reports whether nobody has seen the request, and its body is unread.
// Sending must be over, or the connection closed.
func (s *sender) untouched() bool {
	s.mu.Lock()
	written := s.written
	s.mu.Unlock()
	if written || s.bodyBegun.Load() {
		return false
	}
	<-s.done // the head comes before the body, and its write fails
	return !s.bodyBegun.Load()
}
