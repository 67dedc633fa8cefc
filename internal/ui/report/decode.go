package report

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

const bufferSize = 256 << 10

// otherArchives are known by their first bytes, to be refused by name.
var otherArchives = map[string]string{"\x28\xb5\x2f\xfd": "zstd", "\xfd7zXZ": "xz", "BZh": "bzip2", "PK\x03\x04": "zip"}

// decode gives a file's text to use, as UTF-8.
func decode(file io.Reader, use func(*bufio.Reader) error) error {
	in := bufio.NewReaderSize(file, bufferSize)
	start, err := in.Peek(5)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	switch head := string(start); {
	case strings.HasPrefix(head, "\x1f\x8b"):
		return unzip(in, use)
	case strings.HasPrefix(head, "\xff\xfe"):
		return use(bufio.NewReaderSize(&utf16Reader{in, binary.LittleEndian}, bufferSize))
	case strings.HasPrefix(head, "\xfe\xff"):
		return use(bufio.NewReaderSize(&utf16Reader{in, binary.BigEndian}, bufferSize))
	}
	for magic, format := range otherArchives {
		if strings.HasPrefix(string(start), magic) {
			return fmt.Errorf("it is a %s file, and only gzip is read: unpack it into standard input", format)
		}
	}
	return use(in)
}

// unzip inflates on a second core, since that costs about as much as parsing.
func unzip(file io.Reader, use func(*bufio.Reader) error) error {
	zipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	text, pipe := io.Pipe()
	var inflating sync.WaitGroup
	inflating.Go(func() {
		out := bufio.NewWriterSize(pipe, bufferSize/2)
		_, err := out.ReadFrom(zipped)
		_ = out.Flush() // it fails only once nobody reads
		_ = pipe.CloseWithError(err)
	})
	defer inflating.Wait()
	defer text.Close()
	return decode(text, use)
}

// A utf16Reader reads what Windows PowerShell makes of redirected output.
type utf16Reader struct {
	in    *bufio.Reader
	order binary.ByteOrder
}

func (u *utf16Reader) Read(p []byte) (n int, err error) {
	for n < len(p) {
		units, err := u.in.Peek(4)
		if len(units) < 2 {
			return n, err
		}
		r, size := rune(u.order.Uint16(units)), 2
		if utf16.IsSurrogate(r) && len(units) == 4 {
			r, size = utf16.DecodeRune(r, rune(u.order.Uint16(units[2:]))), 4
		}
		if len(p)-n < utf8.UTFMax && r >= utf8.RuneSelf {
			if n > 0 {
				break
			}
			r = '?' // the end of a buffer inside a line too long for it
		}
		n += utf8.EncodeRune(p[n:], r)
		_, _ = u.in.Discard(size) // they were peeked
	}
	return n, nil
}
