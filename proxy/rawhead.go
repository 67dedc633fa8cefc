package proxy

import (
	"bytes"
	"net/http"
	"sync"
	"sync/atomic"
)

// maxConnectionHeader bounds what is kept of a reply's Connection headers.
const maxConnectionHeader = 4 << 10

// A rawHead reads the Connection headers of a reply as the socket receives them.
// net/http deletes those that hold "close", with any header names beside it.
type rawHead struct {
	reading atomic.Bool // false in a body, which therefore costs nothing

	mu      sync.Mutex // guards the rest
	partial []byte     // the start of a line that a read has cut
	started bool       // the status line has been read
	interim bool       // it was a 1xx that another reply follows
	inValue bool       // the last line was part of a Connection header
	// The options of all the interim replies, and of the final one, each after a comma.
	ofInterim, ofFinal []byte
}

// expect is called before each request is sent.
func (h *rawHead) expect() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ofInterim, h.ofFinal, h.started = h.ofInterim[:0], h.ofFinal[:0], false
	h.reading.Store(true)
}

func (h *rawHead) read(p []byte) {
	if !h.reading.Load() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.reading.Load() {
		line, rest, whole := bytes.Cut(p, []byte("\n"))
		if !whole || len(h.partial) > 0 {
			h.partial = appendBounded(h.partial, line)
			line = h.partial
		}
		if !whole {
			return
		}
		h.readLine(bytes.TrimSuffix(line, []byte("\r")))
		p, h.partial = rest, nil
	}
}

func (h *rawHead) readLine(line []byte) {
	switch {
	case !h.started:
		_, status, _ := bytes.Cut(line, []byte(" "))
		status = bytes.TrimLeft(status, " ")
		h.started, h.inValue = true, false
		h.interim = bytes.HasPrefix(status, []byte("1")) && !bytes.HasPrefix(status, []byte("101"))
		return
	case len(line) == 0:
		h.started = false
		h.reading.Store(h.interim)
		return
	case line[0] != ' ' && line[0] != '\t': // or it continues the last line
		var name []byte
		name, line, _ = bytes.Cut(line, []byte(":"))
		h.inValue = bytes.EqualFold(name, []byte("Connection"))
	}
	if h.inValue {
		options := h.options(h.interim)
		*options = appendBounded(appendBounded(*options, []byte(",")), line)
	}
}

func (h *rawHead) options(interim bool) *[]byte {
	if interim {
		return &h.ofInterim
	}
	return &h.ofFinal
}

func appendBounded(to, p []byte) []byte {
	return append(to, p[:min(len(p), maxConnectionHeader-len(to))]...)
}

// restore gives a reply back its Connection header, if that named more than "close".
func (h *rawHead) restore(header http.Header, interim bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if options := *h.options(interim); header["Connection"] == nil && bytes.Count(options, []byte(",")) > 1 {
		header["Connection"] = []string{string(options[1:])}
	}
}
