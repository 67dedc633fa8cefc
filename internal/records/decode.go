package records

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/textfile"
)

// otherArchives are known by their first bytes, to be refused by name.
var otherArchives = map[string]string{"\x28\xb5\x2f\xfd": "zstd", "\xfd7zXZ": "xz", "BZh": "bzip2", "PK\x03\x04": "zip"}

// decode returns the text of a file, which may be gzipped.
func decode(file io.Reader) (io.Reader, error) {
	in := bufio.NewReaderSize(file, 64<<10)
	start, err := in.Peek(5)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if strings.HasPrefix(string(start), "\x1f\x8b") {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return nil, err
		}
		return decode(unzipped)
	}
	for magic, format := range otherArchives {
		if strings.HasPrefix(string(start), magic) {
			return nil, fmt.Errorf("it is a %s file, and only gzip is read: unpack it into standard input", format)
		}
	}
	return textfile.NewReader(in), nil
}
