package proxy

import (
	"io"
	"net/http"
	"time"
)

// A reply may be over before its request is. Many clients read nothing until
// they have written everything, and would see a broken pipe in place of that
// reply, so the rest of the request is read and dropped, for lingerFor at most.
const lingerFor = 5 * time.Second

// lingerAfterRefusal is shorter, because connections are scarce then. It leaves
// time for the reply to arrive before a close resets the connection.
const lingerAfterRefusal = 500 * time.Millisecond

// drainUpload is for a client that already has all of its reply. The tap is
// shown the rest, and so learns what a request that failed had asked for.
func (x *exchange) drainUpload(limit time.Duration) {
	u := &x.upload
	if !u.pending() || http.NewResponseController(x.client).SetReadDeadline(time.Now().Add(limit)) != nil {
		return
	}
	if !u.begun.Load() && x.in.Header.Get("Expect") != "" {
		return // no body is coming, and the deadline ends net/http's own wait for one
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.detached = true
	_, _ = io.Copy(io.Discard, readerFunc(u.read)) // the connection closes either way
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// endReplyAndDrain is for a reply of unknown length. net/http would end that
// only once the handler has returned, so the connection is taken from it.
func (x *exchange) endReplyAndDrain(trailer http.Header) {
	client := http.NewResponseController(x.client)
	if client.SetReadDeadline(time.Now()) != nil { // ends a read in progress
		return
	}
	x.upload.mu.Lock()
	x.upload.detached = true
	x.upload.mu.Unlock()
	conn, _, err := client.Hijack()
	if err != nil {
		return
	}
	defer conn.Close()

	// Errors mean that the client has gone, and then the copy ends at once.
	_ = conn.SetDeadline(time.Now().Add(lingerFor))
	if x.in.ProtoAtLeast(1, 1) {
		_, _ = conn.Write(endOfChunks(trailer))
	}
	if half, ok := unwrap[halfCloser](conn); ok {
		_ = half.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, conn)
}
