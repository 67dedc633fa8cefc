package wire

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
)

// The tap runs in the stream's path, so a reply that expands beyond what any
// real one does is given up on.
const (
	inflateAllowance = 16 << 20
	maxInflateRatio  = 200
)

var errInflatesTooFar = fmt.Errorf("the reply expands over %d times", maxInflateRatio)

// An inflater decompresses pieces as they are pushed. The standard readers
// pull, so one runs as a coroutine that is suspended whenever it runs dry.
type inflater struct {
	resume  func() (struct{}, bool)
	close   func()
	suspend func(struct{}) bool

	input   []byte
	in, out int64
	err     error
}

// newInflater returns nil for a body that is not compressed.
func newInflater(encoding string, sink func([]byte)) (*inflater, error) {
	var open func(io.Reader) (io.Reader, error)
	switch strings.ToLower(strings.TrimSpace(encoding)) {
	case "", "identity":
		return nil, nil
	case "gzip", "x-gzip":
		open = func(r io.Reader) (io.Reader, error) { return openGzip(r) }
	case "deflate":
		open = func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }
	default:
		return nil, fmt.Errorf("the reply's encoding %.32q cannot be read", encoding)
	}
	f := new(inflater)
	f.resume, f.close = iter.Pull(func(suspend func(struct{}) bool) {
		f.suspend = suspend
		if err := f.run(open, sink); !errors.Is(err, io.EOF) {
			f.err = fmt.Errorf("decompressing the reply: %w", err)
		}
	})
	return f, nil
}

func (f *inflater) write(p []byte) error {
	f.input = p
	f.in += int64(len(p))
	f.resume()
	f.input = nil
	return f.err
}

func (f *inflater) run(open func(io.Reader) (io.Reader, error), sink func([]byte)) error {
	plain, err := open(f)
	buf := make([]byte, 4<<10)
	for err == nil {
		var n int
		n, err = plain.Read(buf)
		sink(buf[:n])
		if f.out += int64(n); f.out > inflateAllowance+maxInflateRatio*f.in {
			return errInflatesTooFar
		}
	}
	return err
}

func (f *inflater) Read(p []byte) (int, error) {
	for len(f.input) == 0 {
		if !f.suspend(struct{}{}) {
			return 0, io.EOF
		}
	}
	n := copy(p, f.input)
	f.input = f.input[n:]
	return n, nil
}

// ReadByte stops the decompressors from reading ahead through a buffer of
// their own.
func (f *inflater) ReadByte() (byte, error) {
	var b [1]byte
	_, err := f.Read(b[:])
	return b[0], err
}

// gzipMembers reads gzip's concatenated members. gzip.Reader does too, but
// holds the end of one member until it has seen the start of the next.
type gzipMembers struct {
	source io.Reader
	member *gzip.Reader
	ended  bool
}

func openGzip(source io.Reader) (*gzipMembers, error) {
	member, err := gzip.NewReader(source)
	return &gzipMembers{source: source, member: member}, err
}

func (g *gzipMembers) Read(p []byte) (int, error) {
	if g.ended {
		if err := g.member.Reset(g.source); err != nil {
			return 0, err
		}
	}
	g.member.Multistream(false)
	n, err := g.member.Read(p)
	if g.ended = errors.Is(err, io.EOF); g.ended {
		err = nil
	}
	return n, err
}
