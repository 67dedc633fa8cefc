package records

import (
	"errors"
	"io"
)

const (
	// lookahead is how much text a window shows, unless the file ends sooner.
	lookahead = maxObject + 2*maxPiece
	// A window has so many buffers, and reads chunkSize into each.
	buffers, chunkSize = 2, 2 << 20
)

// A window slides over a file. It reads and decompresses in a goroutine of its own, so
// that the parser has its core to itself.
type window struct {
	full  chan chunk
	empty chan []byte
	// text is what is left of the current chunk.
	current chunk
	text    []byte
}

// A chunk is the next part of a file, in buffer[lookahead:]. The room before it is
// for the end of the part before.
type chunk struct {
	buffer []byte
	err    error
}

func newWindow(source io.Reader) *window {
	w := &window{full: make(chan chunk, buffers), empty: make(chan []byte, buffers)}
	for range buffers {
		w.empty <- nil
	}
	go w.fill(source)
	return w
}

func (w *window) fill(source io.Reader) {
	defer close(w.full)
	for buffer := range w.empty {
		if buffer == nil {
			buffer = make([]byte, lookahead+chunkSize)
		}
		n, err := lookahead, error(nil)
		for more := 0; n < len(buffer) && err == nil; n += more { // io.ReadFull would hide a cut gzip file
			more, err = source.Read(buffer[n:])
		}
		if w.full <- (chunk{buffer[:n], err}); err != nil {
			return
		}
	}
}

// Text returns what comes next, which is valid until the next call. It is empty at the end.
func (w *window) Text() []byte {
	if len(w.text) < lookahead && w.current.err == nil {
		next := <-w.full
		text := next.buffer[lookahead-len(w.text):]
		copy(text, w.text)
		if w.current.buffer != nil {
			w.empty <- w.current.buffer
		}
		w.current, w.text = next, text
	}
	return w.text
}

// Advance passes over the start of the text.
func (w *window) Advance(n int) { w.text = w.text[n:] }

// Err returns why the text ended, or nil if the file did.
func (w *window) Err() error {
	if errors.Is(w.current.err, io.EOF) {
		return nil
	}
	return w.current.err
}

// Close returns once the source is no longer being read.
func (w *window) Close() {
	close(w.empty)
	for range w.full {
		continue
	}
}
