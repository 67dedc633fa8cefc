package records

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/internal/textfile"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Skipped counts the lines that gave no record. Blank lines do not count.
type Skipped struct {
	// Other is lines of another kind, such as logs.
	Other int `json:"other"`
	// Damaged is records that are cut short or hold an impossible value.
	Damaged int `json:"damaged"`
	// FirstDamage says where the first of those is, and what is wrong with it.
	FirstDamage string `json:"first_damage,omitempty"`
	// Duplicates is records that had been read before. They are not among the Lines.
	Duplicates int `json:"duplicates"`
	// UnreadableLabels is records that were passed on without their labels, since those
	// are not a JSON object of at most 64 KiB. They are not among the Lines.
	UnreadableLabels int `json:"unreadable_labels,omitempty"`
}

// Lines returns how many were skipped.
func (s Skipped) Lines() int { return s.Other + s.Damaged }

// A Reader finds the records in files.
type Reader struct {
	// OnRecord is given each record, and must not keep it. Only the fields that the
	// analysis needs are read, and a DurationSeconds of NaN is unknown. Records share their
	// maps of labels, which may be kept and must not be changed.
	OnRecord func(*meter.Record)
	// Skipped adds up over the calls of Read.
	Skipped Skipped
}

// Read reads a file, which may be gzipped or UTF-16. A record may follow a prefix
// on its line, be wrapped in a JSON log entry, or be spread over lines as jq
// prints it. The name is for messages.
func (rd *Reader) Read(name string, file io.Reader) error {
	r := &fileReader{Reader: rd, name: name, outer: newParser(), inner: newParser()}
	text, err := decode(file)
	if err == nil {
		ahead := newReadAhead(text)
		defer ahead.Close()
		err = r.readLines(bufio.NewReaderSize(ahead, bufferSize))
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		r.damaged("the compressed data is cut short")
	} else if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	return nil
}

// A fileReader is the state of one call of Read.
type fileReader struct {
	*Reader
	name string
	line int
	// outer reads the file's own objects, and inner those wrapped in a log entry.
	outer, inner *parser
	// open is set while outer is inside an object that goes on in the next piece.
	open bool
	// pending counts the lines of an open object, which may yet be a record.
	pending int
	// lineCounted is set once the line has given a record, or is known as damaged.
	lineCounted bool
}

func (r *fileReader) readLines(text *bufio.Reader) error {
	for {
		piece, err := text.ReadSlice('\n')
		if len(piece) > 0 {
			if r.open && piece[0] == '{' { // the lines of one object are indented
				r.abandon(r.outer)
			}
			err = r.readLine(text, piece, err)
		}
		if err == nil {
			continue
		}
		if r.open {
			r.abandon(r.outer)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
}

// readLine takes the result of a line's first read. A line that is longer than the
// buffer takes more.
func (r *fileReader) readLine(text *bufio.Reader, piece []byte, readErr error) error {
	r.line, r.lineCounted = r.line+1, false
	blank := isFiller(piece)
	for {
		more := errors.Is(readErr, bufio.ErrBufferFull)
		if err := r.scan(piece, !more); err != nil {
			return fmt.Errorf("line %d: %w", r.line, err)
		}
		if !more {
			break
		}
		piece, readErr = text.ReadSlice('\n')
	}
	if !r.lineCounted && !blank {
		r.pending++
	}
	if !r.open {
		r.skipPending()
	}
	return readErr
}

func (r *fileReader) skipPending() {
	r.Skipped.Other += r.pending
	r.pending = 0
}

// isFiller reports whether a line is blank, or only a bracket of an array.
func isFiller(line []byte) bool { return len(bytes.Trim(line, " \t\r\n\x00\x1a[],\ufeff")) == 0 }

var recordStart = []byte(`{"v":`)

// scan reads the objects in a line, or in a piece of a long one.
func (r *fileReader) scan(rest []byte, endsLine bool) error {
	for {
		continued, read := r.open, (*parser).resume
		if !continued {
			brace := bytes.IndexByte(rest, '{')
			if brace < 0 {
				return nil
			}
			rest, read = rest[brace:], (*parser).begin
		}
		r.open = false
		switch used, status := read(r.outer, rest); {
		case status == jsonscan.Complete:
			if err := r.take(r.outer); err != nil {
				return err
			}
			rest = rest[used:]
		case status == jsonscan.Partial && (continued || !endsLine || len(bytes.TrimSpace(rest)) == 1):
			r.open = true
			return nil
		default:
			// A writer that died in mid-line leaves its successor's record on that line.
			r.abandon(r.outer)
			next := bytes.Index(rest[1:], recordStart)
			if next < 0 {
				return nil
			}
			rest = rest[1+next:]
		}
	}
}

// take passes on a complete object if it is a record, or looks inside it if it is
// a log entry.
func (r *fileReader) take(p *parser) error {
	switch {
	case p.record.V > meter.RecordVersion && !p.isLog:
		return fmt.Errorf("the record is of version %d, and this tpsproxy reads up to version %d: use a newer tpsproxy",
			p.record.V, meter.RecordVersion)
	case p.isRecord && p.fault != "":
		r.damaged(p.fault)
	case p.isRecord:
		r.OnRecord(p.finish())
		if p.labelsLost {
			r.Skipped.UnreadableLabels++
		}
		r.lineCounted, r.pending = true, 0
	case p == r.outer && len(p.wrapped) > 0:
		line := jsonscan.Unescape(r.inner.unwrapped[:0], p.wrapped)
		r.inner.unwrapped = line
		if brace := bytes.IndexByte(line, '{'); brace >= 0 {
			if _, status := r.inner.begin(line[brace:]); status == jsonscan.Complete {
				return r.take(r.inner)
			}
			r.abandon(r.inner)
		}
	}
	return nil
}

// abandon gives up on an object that does not end as JSON should.
func (r *fileReader) abandon(p *parser) {
	r.open = false
	if p.isRecord || p.record.V > 0 && !p.isLog {
		r.damaged("it is cut short or is not valid JSON")
	}
	r.skipPending()
}

func (r *fileReader) damaged(how string) {
	r.lineCounted, r.pending = true, 0
	if r.Skipped.Damaged++; r.Skipped.Damaged == 1 {
		r.Skipped.FirstDamage = fmt.Sprintf("%s:%d: %s", r.name, r.line, how)
	}
}

const bufferSize = 256 << 10

// otherArchives are known by their first bytes, to be refused by name.
var otherArchives = map[string]string{"\x28\xb5\x2f\xfd": "zstd", "\xfd7zXZ": "xz", "BZh": "bzip2", "PK\x03\x04": "zip"}

// decode returns the text of a file, which may be gzipped.
func decode(file io.Reader) (io.Reader, error) {
	in := bufio.NewReaderSize(file, bufferSize)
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
