//go:build amd64 || arm64

package quickconn

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Transfers from bulk bytes on take the usual way. They can keep a goroutine
// running for long, and it is the monitor thread that makes it give way.
const bulk = 2 << 10

// Wrap returns a connection that behaves as c does.
func Wrap(c net.Conn) net.Conn {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return c
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return c
	}
	quick := &conn{TCPConn: tcp, raw: raw}
	quick.in.try, quick.out.try = quick.in.receive, quick.out.send
	return quick
}

type conn struct {
	*net.TCPConn
	raw     syscall.RawConn
	in, out transfer
}

// A transfer is the call in progress in one direction. Its state is here, and
// not in a closure, so that a call allocates nothing.
type transfer struct {
	mu    sync.Mutex
	try   func(fd uintptr) (done bool)
	p     []byte
	n     int
	flags uintptr
	errno syscall.Errno
}

func (c *conn) Read(p []byte) (n int, err error) {
	t := &c.in
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.n >= bulk || len(p) == 0 {
		t.n, err = c.TCPConn.Read(p)
		return t.n, err
	}
	t.p, t.n, t.errno = p, 0, 0
	if err = c.finish(t, "read", c.raw.Read(t.try)); err == nil && t.n == 0 {
		err = io.EOF
	}
	return t.n, err
}

func (c *conn) Write(p []byte) (int, error) {
	t := &c.out
	t.mu.Lock()
	defer t.mu.Unlock()
	defer func() { t.flags = 0 }()
	if len(p) >= bulk || len(p) == 0 {
		return c.TCPConn.Write(p)
	}
	t.p, t.n, t.errno = p, 0, 0
	err := c.finish(t, "write", c.raw.Write(t.try))
	return t.n, err
}

func (c *conn) joinNextWrite() {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.flags = syscall.MSG_MORE
}

// finish returns the error that package net would have.
func (c *conn) finish(t *transfer, op string, err error) error {
	t.p = nil
	if t.errno != 0 {
		err = os.NewSyscallError(op, t.errno)
	} else if wrapped, ok := errors.AsType[*net.OpError](err); ok {
		wrapped.Op = op
		return wrapped
	}
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (t *transfer) receive(fd uintptr) bool { return t.call(syscall.SYS_RECVFROM, fd, 0) }

func (t *transfer) send(fd uintptr) bool {
	for t.n < len(t.p) && t.errno == 0 {
		if !t.call(syscall.SYS_SENDTO, fd, t.flags|syscall.MSG_NOSIGNAL) {
			return false
		}
	}
	return true
}

// call returns false if the socket is not ready.
func (t *transfer) call(trap, fd, flags uintptr) bool {
	for {
		n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&t.p[t.n])), uintptr(len(t.p)-t.n), flags, 0, 0)
		switch errno {
		case syscall.EINTR:
			continue
		case syscall.EAGAIN:
			return false
		case 0:
			t.n += int(n)
		}
		t.errno = errno
		return true
	}
}
