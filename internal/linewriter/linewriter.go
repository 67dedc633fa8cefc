// Package linewriter writes lines in the background, so that a full disk or a pipe
// that nobody reads never holds up the writer. What cannot be written is
// dropped a whole line at a time, and counted.
//
// Writers in several processes may share a file or a pipe. Their lines stay whole,
// but for one that is longer than a pipe keeps together.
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
	out       output
	reopenErr error // why the path has yet to be opened again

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

// Open returns a writer that appends to a file. onError is also told if the file
// cannot be closed or reopened.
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
	return &Writer{out: newOutput(out), onError: onError, wake: make(chan struct{}, 1), done: make(chan struct{})}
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

// Reopen makes a writer from [Open] open its path again, as after rotation. Until
// that works, lines go to the old file, or stay queued if it has been deleted.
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
	defer w.closeOutput()
	var batch []byte
	for {
		w.awaitWork()
		w.mu.Lock()
		queued, reopen, closed := len(w.queue), w.reopen, w.closed
		w.reopen = false
		w.mu.Unlock()

		w.reopenIfDue(reopen)
		switch {
		case !w.lacksFile():
			batch = w.take(queued, batch)
			w.writeBatch(batch)
		case closed:
			batch = w.take(queued, batch)
			w.drop(batch, w.reopenErr)
			w.settle(batch)
		}
		if closed {
			return
		}
		if cap(batch) > maxQueued/16 {
			batch = nil // give back what a backlog took
		}
		time.Sleep(pause)
	}
}

// take returns the first n bytes of the queue, and moves the rest into spare. Those
// may have been queued after another Reopen, and so belong in the next file.
func (w *Writer) take(n int, spare []byte) (lines []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n = min(n, len(w.queue)) // Shutdown may have given the queue up
	lines, w.queue = w.queue[:n], append(spare[:0], w.queue[n:]...)
	return lines
}

func (w *Writer) awaitWork() {
	var retry <-chan time.Time
	if w.reopenErr != nil {
		retry = time.After(reopenInterval)
	}
	select {
	case <-w.wake:
	case <-retry:
	}
}

// settle notes that lines have been written or dropped.
func (w *Writer) settle(lines []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unwritten = max(w.unwritten-countLines(lines), 0)
}

func (w *Writer) writeBatch(batch []byte) {
	if len(batch) == 0 {
		return
	}
	w.out.beginBatch()
	defer w.out.endBatch()
	for len(batch) > 0 {
		lines := nextWrite(batch)
		if n, err := w.out.write(lines); err != nil {
			w.drop(lines[n:], err)
		}
		w.settle(lines)
		batch = batch[len(lines):]
	}
}
