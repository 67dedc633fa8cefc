//go:build !unix

package listener

import (
	"net"
	"time"
)

// peerLeft cannot tell without reading.
func peerLeft(net.Conn) bool { return false }

// awaitConnection cannot tell without accepting.
func awaitConnection(net.Listener, time.Duration) bool { return true }
