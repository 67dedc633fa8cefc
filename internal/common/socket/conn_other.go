//go:build !linux || !(amd64 || arm64)

package socket

import (
	"io"
	"net"
)

// Wrap returns c.
func Wrap(c net.Conn) net.Conn { return c }

// JoinNextWrite does nothing.
func JoinNextWrite(io.Writer) {}
