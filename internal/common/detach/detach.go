// Package detach is how the proxy takes a client's connection from the command's own
// server for the rest of a reply. Any other server keeps its connections.
package detach

import (
	"context"
	"net"
	"syscall"
)

// A Writer is an [net/http.ResponseWriter] whose connection can be taken.
type Writer interface {
	// Socket returns the client's socket, or nil if it cannot be detached.
	Socket() syscall.RawConn
	// Detach sends the header that has been written, and takes the connection from
	// net/http. The request's body must have been read. After an error the connection
	// is lost.
	Detach() (Conn, error)
}

// A Conn is a detached connection. Its request counts as running until Release, although
// the handler may return.
type Conn interface {
	net.Conn
	// Context ends when the server cuts its requests short.
	Context() context.Context
	// Release gives the connection back. If the reply was whole and promised to keep it,
	// the server reads the next request. Otherwise it is closed.
	Release(whole bool)
}
