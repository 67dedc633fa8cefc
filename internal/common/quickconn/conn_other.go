//go:build !linux || !(amd64 || arm64)

package quickconn

import "net"

// Wrap returns c.
func Wrap(c net.Conn) net.Conn { return c }
