package records

import "io"

// A readAhead reads and decompresses in a goroutine of its own, at most three buffers
// ahead, so that the parser has its core to itself.
type readAhead struct {
	full    chan readResult
	empty   chan []byte
	current readResult
}

// A readResult is what one call of Read gave. Of buffer, rest has not been passed on yet.
type readResult struct {
	buffer, rest []byte
	err          error
}

func newReadAhead(source io.Reader) *readAhead {
	const buffers = 3
	r := &readAhead{full: make(chan readResult, buffers), empty: make(chan []byte, buffers)}
	for range buffers {
		r.empty <- make([]byte, bufferSize)
	}
	go r.fill(source)
	return r
}

func (r *readAhead) fill(source io.Reader) {
	defer close(r.full)
	for buffer := range r.empty {
		n, err := 0, error(nil)
		for more := 0; n < len(buffer) && err == nil; n += more { // io.ReadFull would hide a cut gzip file
			more, err = source.Read(buffer[n:])
		}
		if r.full <- (readResult{buffer, buffer[:n], err}); err != nil {
			return
		}
	}
}

func (r *readAhead) Read(p []byte) (int, error) {
	for len(r.current.rest) == 0 {
		if r.current.err != nil {
			return 0, r.current.err
		}
		if r.current.buffer != nil {
			r.empty <- r.current.buffer
		}
		r.current = <-r.full
	}
	n := copy(p, r.current.rest)
	r.current.rest = r.current.rest[n:]
	return n, nil
}

// Close returns once the source is no longer being read.
func (r *readAhead) Close() {
	close(r.empty)
	for range r.full {
		continue
	}
}
