// Package relay carries chunked replies from one socket to another on Linux, with one
// read and one write for each event, and times them by the kernel's clock.
//
// A stream has no goroutine and no buffer of its own. Its sockets belong to a loop, which
// waits for many streams in epoll. Loops start as streams come, and end with their last.
package relay

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"
)

// ErrClientGone ends a stream whose client has closed its connection or its sending half.
var ErrClientGone = errors.New("the client has gone")

// A Reply is what a stream needs beside its sockets.
type Reply struct {
	// Start is the part of the body that was read with the head. The stream may change it.
	Start []byte
	// Unchunked sends the client the data without its framing.
	Unchunked bool
	// Filter, if set, returns what the client should get of each piece of data.
	Filter   func(piece []byte, last bool) []byte
	Observer Observer
	// Context cuts the stream short when it ends.
	Context context.Context
}

// An Observer follows one stream. Its methods are never called concurrently, and their
// times never go back. All but End hold up other streams, so they must be quick.
type Observer interface {
	// Piece shows the data of one read, and when the last of it reached this machine.
	Piece(data []byte, arrived time.Time)
	// Blocked and Unblocked bound a time in which the client could take no more. Nothing
	// is read meanwhile.
	Blocked(at time.Time)
	Unblocked(at time.Time)
	// End is called once, on a goroutine of its own, which then has the client's socket.
	End(Result)
}

// A Result is how a stream ended.
type Result struct {
	// Err is nil if the client has all of the data. It has not been sent the last chunk.
	// Otherwise Err is [ErrClientGone], the cause of the context's end, or a fault of the upstream.
	Err     error
	Trailer http.Header
	// At is the present, and not an arrival, since the client has waited until now.
	At time.Time
	// Upstream is the connection, if it can carry another request. Otherwise it is closed.
	Upstream net.Conn
}
