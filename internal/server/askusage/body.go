package askusage

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
)

// A body of unknown length is held in chunks that double from minChunk to maxChunk.
const minChunk, maxChunk = 4 << 10, 256 << 10

var (
	errTooLarge   = errors.New("the body is too large to hold")
	errOverBudget = errors.New("other bodies hold too much memory")
	errReleased   = errors.New("the body is no longer held")
)

// A heldBody is the only copy of a request's body, or of its start. Its memory
// counts against the budget until the last of its readers is released.
type heldBody struct {
	size int64

	mu       sync.Mutex // guards the rest, and the readers, once one is open
	chunks   [][]byte
	reserved int64
	readers  int
}

// fill reads a body of the given length, which is not positive if it is unknown.
// After an error b has the start, and the rest is still in source.
func (b *heldBody) fill(source io.Reader, length int64) error {
	for {
		// A spare byte lets the read that finds the end use the same chunk.
		n := min(max(b.size, minChunk), maxChunk, maxBody+1-b.size)
		if b.size < length {
			n = length + 1
		}
		if !reserve(b.reserved, n) {
			return errOverBudget
		}
		b.reserved += n
		chunk, err := readChunk(source, n)
		b.chunks, b.size = append(b.chunks, chunk), b.size+int64(len(chunk))
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case b.size > maxBody:
			return errTooLarge
		}
	}
}

// readChunk differs from [io.ReadFull] in telling a body's end from a cut one.
func readChunk(source io.Reader, size int64) (chunk []byte, err error) {
	chunk = make([]byte, 0, size)
	for len(chunk) < cap(chunk) && err == nil {
		var n int
		n, err = source.Read(chunk[len(chunk):cap(chunk)])
		chunk = chunk[:len(chunk)+n]
	}
	return chunk, err
}

// section returns the bytes between two offsets, without copying them.
func (b *heldBody) section(from, to int64) (pieces [][]byte) {
	for _, chunk := range b.chunks {
		n := int64(len(chunk))
		if start, end := max(from, 0), min(to, n); start < end {
			pieces = append(pieces, chunk[start:end])
		}
		from, to = from-n, to-n
	}
	return pieces
}

// A splice puts text in place of the bytes between two offsets. The zero value
// changes nothing.
type splice struct {
	from, to int64
	text     string
}

// growth is what the splice adds to a body's length.
func (s splice) growth() int64 { return int64(len(s.text)) - (s.to - s.from) }

// open returns a reader of the body as s changes it. The reader is released at its
// end or at that of ctx, since an upstream may answer before it has read it all.
func (b *heldBody) open(ctx context.Context, s splice) *heldReader {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readers++
	r := &heldReader{body: b, rest: slices.Concat(b.section(0, s.from), [][]byte{[]byte(s.text)}, b.section(s.to, b.size))}
	r.stopWatching = context.AfterFunc(ctx, r.release)
	if err := ctx.Err(); err != nil { // an earlier reader may have freed the chunks
		r.finish(err)
	}
	return r
}

// A heldReader is one sending of a heldBody.
type heldReader struct {
	body         *heldBody
	rest         net.Buffers
	end          error // what Read returns once the reader is released
	stopWatching func() bool
}

func (r *heldReader) Read(p []byte) (int, error) {
	r.body.mu.Lock()
	defer r.body.mu.Unlock()
	if r.end != nil {
		return 0, r.end
	}
	n, _ := r.rest.Read(p) // its only error is the end
	if len(r.rest) == 0 {
		r.finish(io.EOF)
	}
	return n, r.end
}

// release gives up what has not been read. It may be called more than once.
func (r *heldReader) release() {
	r.body.mu.Lock()
	defer r.body.mu.Unlock()
	if r.end == nil {
		r.finish(errReleased)
	}
}

// finish must be called with the body's mu held.
func (r *heldReader) finish(end error) {
	r.stopWatching()
	r.rest, r.end = nil, end
	b := r.body
	if b.readers--; b.readers == 0 {
		unreserve(b.reserved)
		b.chunks, b.reserved = nil, 0
	}
}
