package proxy

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"net/textproto"
	"sync"
)

// maxReplyHead bounds each head that the upstream sends.
const maxReplyHead = 10 << 20

var errLongHead = fmt.Errorf("the reply's headers are over %d bytes", maxReplyHead)

// A receiver reads one reply.
type receiver struct {
	buffered *bufio.Reader
	conn     *conn
	// err is kept because a socket reports a reset only once, and after that a clean end.
	err error
	// head has the bytes from the start of a head, while inHead is set.
	head   []byte
	inHead bool
}

var receivers = sync.Pool{New: func() any {
	r := new(receiver)
	r.buffered = bufio.NewReader(readerFunc(r.read))
	return r
}}

func newReceiver(c *conn) *receiver {
	r := receivers.Get().(*receiver)
	r.conn = c
	return r
}

// recycle is for a receiver that has met no error, and that nothing will read from again.
func (r *receiver) recycle() {
	_, _ = r.buffered.Discard(r.buffered.Buffered())
	if r.conn = nil; r.err == nil && cap(r.head) <= r.buffered.Size() {
		receivers.Put(r)
	}
}

func (r *receiver) read(p []byte) (n int, err error) {
	if r.err == nil {
		n, r.err = r.conn.Read(p)
	}
	if r.inHead {
		if r.head = append(r.head, p[:n]...); len(r.head) > maxReplyHead {
			r.err = errLongHead
		}
	}
	return n, r.err
}

// unread returns the bytes that have been received and not yet taken.
func (r *receiver) unread() []byte {
	p, _ := r.buffered.Peek(r.buffered.Buffered())
	return p
}

// readHead returns the next reply, which may be an interim one.
func (r *receiver) readHead(request *http.Request) (*http.Response, error) {
	r.head, r.inHead = append(r.head[:0], r.unread()...), true
	reply, err := http.ReadResponse(r.buffered, request)
	if r.inHead = false; err != nil {
		if r.err != nil {
			err = r.err // of which net/http makes a malformed or cut line
		}
		return nil, err
	}
	// net/http deletes a Connection header that holds "close", with any names beside it.
	if reply.Close && reply.Header["Connection"] == nil {
		_, lines, _ := bytes.Cut(r.head, []byte("\n"))
		if raw, _ := textproto.NewReader(bufio.NewReader(bytes.NewReader(lines))).ReadMIMEHeader(); raw["Connection"] != nil {
			reply.Header["Connection"] = raw["Connection"]
		}
	}
	return reply, nil
}
