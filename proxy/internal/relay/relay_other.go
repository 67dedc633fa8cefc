//go:build !linux || !(amd64 || arm64)

package relay

import (
	"errors"
	"net"
	"syscall"
)

// Wrap returns c.
func Wrap(c net.Conn) net.Conn { return c }

// A Stream needs Linux on amd64 or arm64.
type Stream struct{}

// Prepare fails.
func Prepare(net.Conn, syscall.RawConn) (*Stream, error) { return nil, errors.ErrUnsupported }

// Start is never called.
func (*Stream) Start(Reply) {}

// Discard is never called.
func (*Stream) Discard() {}
