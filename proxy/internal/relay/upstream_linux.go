//go:build amd64 || arm64

package relay

import (
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tpsproxy/tpsproxy/internal/common/socket"
)

// Wrap readies a new connection to the upstream, so that its replies can be relayed.
func Wrap(c net.Conn) net.Conn {
	c = socket.Wrap(c)
	_ = withDescriptor(c, func(fd int) error {
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1) // without stamps, reads are timed
	})
	return c
}

func withDescriptor(c net.Conn, f func(fd int) error) error {
	plain, ok := c.(*socket.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, _ := plain.SyscallConn()
	return socket.Control(raw, f)
}

var errUnacknowledged = errors.New("the request has not been acknowledged")

// duplicate returns a descriptor that outlives c. Closing c is the only way to take the
// socket from Go's poller, which would wake for each event.
func duplicate(c net.Conn) (copied int, err error) {
	err = withDescriptor(c, func(fd int) error {
		// TCP's keep-alive, which is all that notices a vanished upstream here, would not run.
		if queued, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQ); queued > 0 {
			return errUnacknowledged
		}
		copied, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return copied, err
}

// pollable gives a descriptor to Go's poller, or else closes it.
func pollable(fd int) (*os.File, error) {
	f := os.NewFile(uintptr(fd), "socket")
	if err := f.SetReadDeadline(time.Time{}); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// A fileConn is a socket that has come back from a loop. [net.FileConn] would need another
// descriptor, and would undo the socket's keep-alive settings.
type fileConn struct{ *os.File }

func (fileConn) LocalAddr() net.Addr  { return nil }
func (fileConn) RemoteAddr() net.Addr { return nil }
