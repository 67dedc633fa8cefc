package relay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"strconv"
)

// The limits are those of net/http, so that both paths refuse the same replies.
const (
	// maxLine bounds a chunk's size line, and all of the trailer.
	maxLine = 4 << 10
	// A chunk's size line may be freeOverhead bytes and twice its data. maxOverhead bounds
	// the running excess over that.
	freeOverhead = 16
	maxOverhead  = 16 << 10
)

var (
	crlf = []byte("\r\n")

	errFraming = errors.New("malformed chunked encoding")
)

// A chunkReader checks and decodes a chunked body, as its bytes arrive.
type chunkReader struct {
	remaining uint64 // of the current chunk's data
	inChunk   bool   // its CRLF is still to come
	overhead  int64

	// Once the body has ended, trailer is its trailer, and surplus says that bytes followed.
	trailer http.Header
	surplus bool
}

// read appends the data in p to data. It returns the sound part of p, which may be passed on,
// having taken all but the digits out of its size lines. That never includes the last chunk,
// after which the error is [io.EOF]. With no error, unfinished must start the next call's p.
func (c *chunkReader) read(p []byte, data *[]byte) (sound, unfinished []byte, err error) {
	sound = p[:0] // which copies nothing until a line has been shortened
	for len(p) > 0 {
		var size int
		switch {
		case c.remaining > 0:
			size = int(min(c.remaining, uint64(len(p))))
			*data, c.remaining = append(*data, p[:size]...), c.remaining-uint64(size)
			sound = append(sound, p[:size]...)
		case !c.inChunk:
			var digits []byte
			if digits, size, err = c.readSize(p); size == 0 {
				return sound, p, err
			}
			sound = append(append(sound, digits...), crlf...)
		case len(p) < len(crlf):
			return sound, p, nil
		case !bytes.HasPrefix(p, crlf):
			return sound, p, fmt.Errorf("%w: a chunk is longer than its size", errFraming)
		default:
			size, sound, c.inChunk = len(crlf), append(sound, crlf...), false
		}
		p = p[size:]
	}
	return sound, nil, nil
}

// readSize reads the size line that starts p. Its length is 0 if it is unfinished or wrong,
// or is that of the last chunk.
func (c *chunkReader) readSize(p []byte) (digits []byte, length int, err error) {
	length = bytes.IndexByte(p[:min(len(p), maxLine)], '\n') + 1
	if length == 0 {
		return nil, 0, tooLong(p, "a size line")
	}
	line, ok := bytes.CutSuffix(p[:length], crlf)
	if !ok || bytes.IndexByte(line, '\r') >= 0 {
		return nil, 0, fmt.Errorf("%w: a size line does not end with one CRLF", errFraming)
	}
	digits, _, _ = bytes.Cut(bytes.TrimRight(line, " \t"), []byte(";"))
	size, err := strconv.ParseUint(string(digits), 16, 64)
	if err != nil || len(digits) > 16 {
		return nil, 0, fmt.Errorf("%w: a size is not a hexadecimal number", errFraming)
	}
	if size == 0 {
		return nil, 0, c.readTrailer(p[length-len(crlf):])
	}
	if c.overhead = max(c.overhead+int64(length)-freeOverhead-2*int64(size), 0); c.overhead > maxOverhead {
		return nil, 0, fmt.Errorf("%w: it is mostly chunk extensions", errFraming)
	}
	c.remaining, c.inChunk = size, true
	return digits, length, nil
}

// readTrailer takes p from the CRLF of the last chunk's line.
func (c *chunkReader) readTrailer(p []byte) error {
	end := bytes.Index(p[:min(len(p), len(crlf)+maxLine)], []byte("\r\n\r\n"))
	if end < 0 {
		return tooLong(p[len(crlf):], "the trailer")
	}
	block := p[len(crlf) : end+2*len(crlf)]
	if c.surplus = len(p) > len(crlf)+len(block); end > 0 {
		lines := bufio.NewReader(bytes.NewReader(block))
		trailer, err := textproto.NewReader(lines).ReadMIMEHeader()
		if err != nil {
			return fmt.Errorf("%w: a line of the trailer is not a header", errFraming)
		}
		c.trailer, c.surplus = http.Header(trailer), c.surplus || lines.Buffered() > 0
	}
	return io.EOF
}

func tooLong(unfinished []byte, what string) error {
	if len(unfinished) < maxLine {
		return nil
	}
	return fmt.Errorf("%w: %s is over %d bytes", errFraming, what, maxLine)
}

// appendChunk appends nothing for empty data, which would end the body.
func appendChunk(to, data []byte) []byte {
	if len(data) == 0 {
		return to
	}
	to = append(strconv.AppendInt(to, int64(len(data)), 16), crlf...)
	return append(append(to, data...), crlf...)
}
