//go:build !linux || !(amd64 || arm64)

package relay

import (
	"errors"
	"net"
	"syscall"
)

// A Socket needs Linux on amd64 or arm64. Here there is none.
type Socket struct{ net.Conn }

// NewSocket returns nil.
func NewSocket(net.Conn) *Socket { return nil }

// JoinNextWrite is never called.
func (*Socket) JoinNextWrite() {}

// A Stream needs a Socket.
type Stream struct{}

// Prepare fails.
func Prepare(*Socket, syscall.RawConn) (*Stream, error) { return nil, errors.ErrUnsupported }

// Start is never called.
func (*Stream) Start(Reply) {}

// Discard is never called.
func (*Stream) Discard() {}
