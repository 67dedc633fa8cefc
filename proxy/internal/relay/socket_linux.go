//go:build amd64 || arm64

package relay

import (
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// bulk is the size from which a transfer may be one of many in a row.
const bulk = 16 << 10

// A Socket is a connection to the upstream from which a reply can be relayed. It allows
// one read and one write at a time.
type Socket struct {
	file
	raw     syscall.RawConn
	in, out transfer
	clock   arrivals
	// cut says that the last read may have left bytes behind.
	cut bool
}

// A file is a descriptor that Go's poller waits for.
type file interface {
	io.Closer
	syscall.Conn
	SetReadDeadline(time.Time) error
}

// A transfer is the call in progress in one direction. Its state is here, and not in a
// closure, so that a call allocates nothing.
type transfer struct {
	try   func(fd uintptr) (done bool)
	p     []byte
	n     int
	flags int
	errno unix.Errno
}

// NewSocket takes c over. It returns nil, and leaves c alone, if c is no plain socket.
func NewSocket(c net.Conn) *Socket {
	f, ok := c.(file)
	if !ok {
		return nil
	}
	s := newSocket(f)
	_ = s.raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1) // without stamps, reads are timed
	})
	return s
}

func newSocket(f file) *Socket {
	s := &Socket{file: f, clock: newArrivals(now())}
	s.raw, _ = f.SyscallConn() // it fails only for a nil file
	s.in.try, s.out.try = s.tryRead, s.tryWrite
	return s
}

func (s *Socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := s.in.run(p, "read", s.raw.Read)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (s *Socket) tryRead(fd uintptr) bool {
	t := &s.in
	var stamp int64
	if t.n, stamp, t.errno = receive(int(fd), t.p); t.n > 0 {
		s.cut = t.n == len(t.p)
		s.clock.note(stamp, now(), !s.cut)
	}
	return t.errno != unix.EAGAIN
}

func (s *Socket) Write(p []byte) (int, error) {
	defer func() { s.out.flags = 0 }()
	return s.out.run(p, "write", s.raw.Write)
}

func (s *Socket) tryWrite(fd uintptr) bool {
	t := &s.out
	for t.errno = 0; t.n < len(t.p) && t.errno == 0; {
		var n int
		n, t.errno = send(int(fd), t.p[t.n:], t.flags)
		t.n += n
	}
	return t.errno != unix.EAGAIN
}

func (t *transfer) run(p []byte, op string, whenReady func(func(uintptr) bool) error) (int, error) {
	t.p, t.n = p, 0
	err := whenReady(t.try)
	if t.p = nil; err == nil && t.errno != 0 {
		err = os.NewSyscallError(op, t.errno)
	}
	if t.n >= bulk {
		yield()
	}
	return t.n, err
}

// JoinNextWrite lets the kernel hold the next write for the one after it, so that the two
// leave together. If none comes, it leaves after 200 ms.
func (s *Socket) JoinNextWrite() { s.out.flags = unix.MSG_MORE }

// CloseWrite closes the sending half.
func (s *Socket) CloseWrite() (err error) {
	if closed := s.raw.Control(func(fd uintptr) { err = unix.Shutdown(int(fd), unix.SHUT_WR) }); closed != nil {
		return closed
	}
	return os.NewSyscallError("shutdown", err)
}
