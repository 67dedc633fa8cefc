// Package linewriter writes lines in the background, so that a full disk or a pipe
// that nobody reads never holds up the writer. What cannot be written is
// dropped a whole line at a time, and counted.
package linewriter

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxQueued bounds the bytes that wait to be written.
	maxQueued = 16 << 20
	// maxWrite is the most that a pipe keeps together when it has other writers.
	maxWrite = 4096
	// pause follows each batch, so that a busy writer makes few system calls.
	pause = 10 * time.Millisecond
)

var errQueueFull = errors.New("the output is not being read fast enough")

// A Writer queues lines for an output. It is safe for concurrent use.
type Writer struct {
	path    string // of the file, if the Writer opened it
	onError func(error)
	dropped atomic.Int64
	wake    chan struct{}
	done    chan struct{}

	// Used by the background goroutine alone.
	out     io.Writer
	midLine bool // the output ends in a line that was cut short

	mu             sync.Mutex // guards the rest
	queue          []byte
	unwritten      int64 // lines queued or being written
	reopen, closed bool
}

// New returns a writer to out. onError is told why lines were dropped.
func New(out io.Writer, onError func(error)) *Writer {
	w := newWriter(out, onError)
	go w.run()
	return w
}

// Open returns a writer that appends to a file.
func Open(path string, onError func(error)) (*Writer, error) {
	w := newWriter(nil, onError)
	w.path = path
	if err := w.open(); err != nil {
		return nil, err
	}
	go w.run()
	return w, nil
}

func newWriter(out io.Writer, onError func(error)) *Writer {
	return &Writer{out: out, onError: onError, wake: make(chan struct{}, 1), done: make(chan struct{})}
}

// Write queues one line, which must end in a newline. It neither blocks nor fails.
func (w *Writer) Write(line []byte) (int, error) {
	w.mu.Lock()
	fits := !w.closed && len(w.queue)+len(line) <= maxQueued
	if fits {
		w.queue = append(w.queue, line...)
		w.unwritten += countLines(line)
	}
	w.mu.Unlock()
	if fits {
		w.signal()
	} else {
		w.drop(line, errQueueFull)
	}
	return len(line), nil
}

// Dropped returns how many lines have been lost.
func (w *Writer) Dropped() int64 { return w.dropped.Load() }

// Reopen makes a writer from [Open] open its path again, as after rotation.
func (w *Writer) Reopen() {
	w.mu.Lock()
	w.reopen = w.path != ""
	w.mu.Unlock()
	w.signal()
}

// Shutdown writes what is queued. If ctx ends first, that is counted as dropped.
func (w *Writer) Shutdown(ctx context.Context) {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.signal()
	select {
	case <-w.done:
	case <-ctx.Done():
		w.mu.Lock()
		w.dropped.Add(w.unwritten)
		w.queue, w.unwritten = nil, 0
		w.mu.Unlock()
	}
}

// Close is [Writer.Shutdown] with a limit of 3 s, since nobody may be reading the output.
func (w *Writer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	w.Shutdown(ctx)
}

func (w *Writer) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *Writer) drop(lines []byte, cause error) {
	w.dropped.Add(countLines(lines))
	w.onError(cause)
}

func countLines(p []byte) int64 { return int64(bytes.Count(p, []byte("\n"))) }

func (w *Writer) run() {
	defer close(w.done)
	var batch []byte
	for range w.wake {
		w.mu.Lock()
		batch, w.queue = w.queue, batch[:0]
		reopen, closed := w.reopen, w.closed
		w.reopen = false
		w.mu.Unlock()

		if reopen {
			if err := w.open(); err != nil {
				w.onError(err) // the old file stays in use
			}
		}
		w.writeBatch(batch)
		if closed {
			w.closeFile()
			return
		}
		if cap(batch) > maxQueued/16 {
			batch = nil // give back what a backlog took
		}
		time.Sleep(pause)
	}
}

func (w *Writer) writeBatch(batch []byte) {
	for len(batch) > 0 {
		n := len(batch)
		if n > maxWrite {
			if n = bytes.LastIndexByte(batch[:maxWrite], '\n') + 1; n == 0 {
				n = maxWrite + bytes.IndexByte(batch[maxWrite:], '\n') + 1
			}
		}
		w.writeLines(batch[:n])
		w.mu.Lock()
		w.unwritten = max(w.unwritten-countLines(batch[:n]), 0)
		w.mu.Unlock()
		batch = batch[n:]
	}
}

func (w *Writer) writeLines(lines []byte) {
	if w.midLine {
		if _, err := io.WriteString(w.out, "\n"); err != nil {
			w.drop(lines, err)
			return
		}
		w.midLine = false
	}
	if n, err := w.out.Write(lines); err != nil {
		whole := bytes.LastIndexByte(lines[:n], '\n') + 1
		w.midLine = n > whole && !w.truncatePartial(n-whole)
		w.drop(lines[whole:], err)
	}
}
