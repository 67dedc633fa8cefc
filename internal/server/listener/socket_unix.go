//go:build unix

package listener

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// peerLeft reports whether the other end has gone, without reading what it sent.
func peerLeft(socket net.Conn) (left bool) {
	control(socket.(syscall.Conn), func(fd uintptr) {
		_, err := unix.Getpeername(int(fd))
		left = err != nil || poll(fd, pollPeerClosed, 0)
	})
	return left
}

// awaitConnection reports whether a connection is waiting, or comes in time.
func awaitConnection(socket net.Listener, timeout time.Duration) (waiting bool) {
	control(socket.(syscall.Conn), func(fd uintptr) { waiting = poll(fd, unix.POLLIN, timeout) })
	return waiting
}

// control does nothing with a socket that is closed.
func control(socket syscall.Conn, f func(fd uintptr)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(f)
	}
}

func poll(fd uintptr, events int16, timeout time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, int(timeout.Milliseconds()))
	return n > 0
}
