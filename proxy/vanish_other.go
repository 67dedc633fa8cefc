//go:build !linux

package proxy

import "net"

// An ackWatch needs Linux's TCP_INFO. Here the system's own limit on
// retransmissions ends a connection with unacknowledged data.
type ackWatch struct{}

func (*ackWatch) init(net.Conn, *dialer)  {}
func (*ackWatch) beginWrite()             {}
func (*ackWatch) endWrite()               {}
func (*ackWatch) stop()                   {}
func (*ackWatch) explain(err error) error { return err }
