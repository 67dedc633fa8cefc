package wire

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// The tap runs in the request's path, so a body that expands beyond what any
// real one does is given up on.
const (
	inflateAllowance = 16 << 20
	maxInflateRatio  = 200
)

// A few bytes of zstd or Brotli can make their decoder set megabytes aside for its
// window, so the windows of the whole process have a budget. It leaves room for
// thousands of streams in a process of 512 MiB.
const (
	windowBudget = 64 << 20
	// maxZstdWindow is the most that HTTP allows (RFC 9659). A stream gets at least
	// minZstdWindow, since its later frames may be larger than its first.
	minZstdWindow, maxZstdWindow = 1 << 20, 8 << 20
)

var windowsInUse atomic.Int64

var (
	errInflatesTooFar = fmt.Errorf("it expands over %d times", maxInflateRatio)
	errNoWindow       = fmt.Errorf("other zstd and br bodies hold all %d MiB of decoder memory", windowBudget>>20)
)

// NewInflater returns a pipe that decompresses a body into sink, or nil for a body
// that is not compressed.
func NewInflater(encoding string, sink func([]byte)) (*Pipe, error) {
	encoding = strings.ToLower(strings.TrimSpace(encoding))
	if encoding == "" || encoding == "identity" {
		return nil, nil
	}
	decode := decoders[encoding]
	if decode == nil {
		return nil, fmt.Errorf("the encoding %.32q cannot be read", encoding)
	}
	return NewPipe(func(source *Pipe) error {
		return fmt.Errorf("undoing %s: %w", encoding, decode(&inflater{source: source, sink: sink}))
	}), nil
}

// Each decoder runs until it fails, or reaches [io.EOF].
var decoders = map[string]func(*inflater) error{
	"gzip": (*inflater).gzip, "x-gzip": (*inflater).gzip, "deflate": (*inflater).deflate,
	"zstd": (*inflater).zstd, "br": (*inflater).brotli,
}

type inflater struct {
	source *Pipe
	sink   func([]byte)
}

func (f *inflater) drain(plain io.Reader, err error) error {
	buf := make([]byte, 4<<10)
	for out := int64(0); err == nil; {
		var n int
		n, err = plain.Read(buf)
		f.sink(buf[:n])
		if out += int64(n); out > inflateAllowance+maxInflateRatio*f.source.written {
			return errInflatesTooFar
		}
	}
	return err
}

func (f *inflater) gzip() error    { return f.drain(openGzip(f.source)) }
func (f *inflater) deflate() error { return f.drain(zlib.NewReader(f.source)) }

func (f *inflater) zstd() error {
	var (
		header zstd.Header
		start  []byte
	)
	for errors.Is(header.Decode(start), io.ErrUnexpectedEOF) {
		c, err := f.source.ReadByte()
		if err != nil {
			return err
		}
		start = append(start, c)
	}
	window := header.WindowSize
	if header.SingleSegment {
		window = header.FrameContentSize
	}
	window = min(max(window, minZstdWindow), maxZstdWindow)
	return withWindow(int64(window)+minZstdWindow, func() error { // the decoder keeps about that much beside it
		plain, err := zstd.NewReader(f.from(start), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
		if err != nil {
			return err
		}
		defer plain.Close()
		return f.drain(plain, nil)
	})
}

func (f *inflater) brotli() error {
	first, err := f.source.ReadByte()
	if err != nil {
		return err
	}
	bits := 17
	if first&1 == 1 { // RFC 7932, section 9.1
		bits += int(first >> 1 & 7)
	}
	return withWindow(1<<bits, func() error { return f.drain(brotli.NewReader(f.from([]byte{first})), nil) })
}

// from returns the whole body, given the start of it that has been read.
func (f *inflater) from(start []byte) io.Reader {
	return io.MultiReader(bytes.NewReader(start), f.source)
}

func withWindow(size int64, decode func() error) error {
	defer windowsInUse.Add(-size)
	if windowsInUse.Add(size) > windowBudget {
		return errNoWindow
	}
	return decode()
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
