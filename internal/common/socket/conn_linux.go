//go:build amd64 || arm64

package socket

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// longRun is how many bytes may pass one way with no wait before the monitor is woken.
const longRun = 1 << 20

// A Conn behaves as the connection that it wraps does.
type Conn struct {
	net.Conn
	raw     syscall.RawConn
	in, out transfer
	clock   Clock
}

// A transfer is the call in progress in one direction. Its state is here, and not in a
// closure, so that a call allocates nothing.
type transfer struct {
	mu    sync.Mutex
	try   func(fd uintptr) (done bool)
	p     []byte
	n     int
	flags int
	errno unix.Errno
	run   int // bytes since the last wait
}

// done reports whether the last system call needs no wait.
func (t *transfer) done() bool {
	if t.errno == unix.EAGAIN {
		t.run = 0
	}
	return t.errno != unix.EAGAIN
}

// Wrap returns a [*Conn], or c if that is no plain socket.
func Wrap(c net.Conn) net.Conn {
	plain, ok := c.(syscall.Conn)
	if !ok {
		return c
	}
	s := &Conn{Conn: c, clock: newClock(now())}
	s.raw, _ = plain.SyscallConn() // it fails only for a nil connection
	s.in.try, s.out.try = s.tryRead, s.tryWrite
	return s
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	c.in.p, c.in.n = p, 0
	n, err := c.finish(&c.in, "read", c.raw.Read(c.in.try))
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (c *Conn) tryRead(fd uintptr) bool {
	t := &c.in
	t.n, t.errno = Receive(int(fd), t.p, &c.clock)
	return t.done()
}

func (c *Conn) Write(p []byte) (int, error) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.p, c.out.n = p, 0
	return c.finish(&c.out, "write", c.raw.Write(c.out.try))
}

func (c *Conn) tryWrite(fd uintptr) bool {
	t := &c.out
	for t.errno = 0; t.n < len(t.p) && t.errno == 0; {
		var n int
		n, t.errno = Send(int(fd), t.p[t.n:], t.flags)
		t.n += n
	}
	return t.done()
}

// finish returns what package net would have.
func (c *Conn) finish(t *transfer, op string, err error) (int, error) {
	if t.p, t.flags, t.run = nil, 0, t.run+t.n; t.run >= longRun {
		t.run = 0
		WakeMonitor()
	}
	if err == nil && t.errno == 0 {
		return t.n, nil
	}
	if waiting, ok := errors.AsType[*net.OpError](err); ok {
		err = waiting.Err
	}
	return t.n, &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: cmp.Or(err, os.NewSyscallError(op, t.errno))}
}

// JoinNextWrite lets the kernel hold c's next write for the one after it, so that the two
// leave together. If none comes, it leaves after 200 ms.
func JoinNextWrite(c io.Writer) {
	if c, ok := c.(*Conn); ok {
		c.out.mu.Lock()
		defer c.out.mu.Unlock()
		c.out.flags = unix.MSG_MORE
	}
}

// Clock must not be called during a read.
func (c *Conn) Clock() Clock { return c.clock }

// SyscallConn implements [syscall.Conn].
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return c.raw, nil }

// NetConn returns the connection underneath.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// CloseWrite closes the sending half.
func (c *Conn) CloseWrite() error {
	return Control(c.raw, func(fd int) error { return os.NewSyscallError("shutdown", unix.Shutdown(fd, unix.SHUT_WR)) })
}

// Control calls f unless the socket is closed, and keeps it open meanwhile.
func Control(socket syscall.RawConn, f func(fd int) error) (err error) {
	closed := socket.Control(func(fd uintptr) { err = f(int(fd)) })
	return cmp.Or(closed, err)
}
