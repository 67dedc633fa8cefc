package wire

import (
	"errors"
	"io"
	"iter"
)

// A Pipe lets a library that pulls from an [io.Reader] work on bytes as they are
// pushed. The library runs as a coroutine, which is suspended whenever it runs dry.
type Pipe struct {
	resume  func() (struct{}, bool)
	stop    func()
	suspend func(struct{}) bool

	input   []byte
	written int64
	err     error
}

// NewPipe returns a pipe that consume reads from. It must be closed.
func NewPipe(consume func(*Pipe) error) *Pipe {
	p := new(Pipe)
	p.resume, p.stop = iter.Pull(func(suspend func(struct{}) bool) {
		p.suspend = suspend
		if err := consume(p); !errors.Is(err, io.EOF) {
			p.err = err
		}
	})
	return p
}

// Push returns once the consumer has used up b, with its error if it has failed.
func (p *Pipe) Push(b []byte) error {
	p.input = b
	p.written += int64(len(b))
	p.resume()
	p.input = nil
	return p.err
}

// Close gives the consumer the end of its input, and waits until it returns. It
// does nothing on a nil pipe.
func (p *Pipe) Close() {
	if p != nil {
		p.stop()
	}
}

// Read is for the consumer.
func (p *Pipe) Read(b []byte) (int, error) {
	for len(p.input) == 0 {
		if !p.suspend(struct{}{}) {
			return 0, io.EOF
		}
	}
	n := copy(b, p.input)
	p.input = p.input[n:]
	return n, nil
}

// ReadByte stops the standard decompressors from reading ahead through a buffer of
// their own.
func (p *Pipe) ReadByte() (byte, error) {
	var b [1]byte
	_, err := p.Read(b[:])
	return b[0], err
}
