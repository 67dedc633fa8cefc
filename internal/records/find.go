package records

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	// maxObject is the longest record, and the longest string that is searched in one piece.
	// An object that only holds records may be of any length.
	maxObject = 1 << 20
	// maxDepth is how many objects and strings may lie around a record. It also bounds
	// how often a byte is looked at.
	maxDepth = 32
	// maxPiece bounds the search for the end of a line, since a whole export may be one.
	maxPiece = 4 << 10
)

// A finder finds records by one rule, which knows no log tool: every opening brace
// is tried. If it begins a record, that is taken, and nothing in it is searched. If it begins
// another object, the braces inside are tried. If the quotes after it are escaped, it is in
// a string, which is unescaped and searched.
type finder struct {
	parser *parser
	to     *fileReader
	// found counts records, damaged ones included.
	found int
	// unquoted has the strings that are being searched, the outermost first, and after
	// the first quoted of them, buffers to use again.
	unquoted [maxDepth][]byte
	quoted   int
	// outer and inner are the file's text from the outermost and the innermost brace that is being tried.
	outer, inner []byte
}

// A level is the state of the search of one text.
type level struct {
	depth int
	// inEntry is set if the text is, or may be, inside an object or a string.
	inEntry bool
	// unclosed counts the objects that were not seen to end, each inside the one before,
	// and reach is how much of the text after the latest brace they cover.
	unclosed, reach int
}

// read tries the brace that text starts with, and returns how much text that has dealt with.
func (f *finder) read(text []byte, at *level) (used int) {
	if at.depth == 0 {
		f.outer = text
	}
	if f.quoted == 0 {
		f.inner = text
	}
	if unquote := quotingOf(text); unquote != nil {
		used = f.readString(text, unquote, at.depth)
	} else {
		used = f.readObject(text, at)
	}
	if at.reach -= used; at.depth == 0 {
		f.outer, f.inner = nil, nil
	}
	return used
}

// linesIn returns how many lines after the outermost brace the innermost is.
func (f *finder) linesIn() int { return bytes.Count(f.outer[:cap(f.outer)-cap(f.inner)], []byte{'\n'}) }

// search tries each brace in the inside of an object or a string, and reports whether it found a record.
func (f *finder) search(text []byte, depth int) bool {
	before, at := f.found, level{depth: depth, inEntry: true}
	for depth <= maxDepth && f.to.stopped.Load() == nil {
		brace := bytes.IndexByte(text, '{')
		if brace < 0 {
			break
		}
		text, at.reach = text[brace:], at.reach-brace
		text = text[f.read(text, &at):]
	}
	return f.found > before
}

func (f *finder) readString(text []byte, unquote unquoter, depth int) (used int) {
	if depth == maxDepth {
		return 1
	}
	buffer := &f.unquoted[f.quoted]
	if *buffer, used = unquote((*buffer)[:0], text[:min(len(text), maxObject)]); used == maxObject {
		// A longer string is cut before an object that begins as its first does.
		if last := bytes.LastIndex(text[:used], text[:len(`{\"v\"`)]); last > maxObject/2 {
			*buffer, used = unquote((*buffer)[:0], text[:last])
		}
	}
	f.quoted++
	f.search(*buffer, depth+1)
	f.quoted--
	if used > 1 && text[used-1] == '{' { // the string was cut, and its "closing" quote is the next object's
		used--
	} else if text[used-1] == '\n' && used < len(text) && text[used] == '"' { // the entry goes on to that quote's line
		used++
	}
	return used
}

func (f *finder) readObject(text []byte, at *level) int {
	p := f.parser
	used, status := p.readObject(text)
	isRecord, version, fault := p.isRecord(at.inEntry), p.record.V, p.fault
	hasFigures := isRecord && p.signs != 0
	switch {
	case status != jsonscan.Complete:
		return f.giveUp(text, used, at)
	case hasFigures && !p.isLog:
		f.take()
		return used
	}
	// The fields may be a record's, or those of a log entry that has the original inside.
	mayBeNewer := version > meter.RecordVersion && !p.isLog && (!at.inEntry || p.record.Model != "")
	inner := f.inner
	if f.search(text[1:used], at.depth+1) {
		return used
	}
	if f.inner = inner; mayBeNewer {
		f.to.tooNew(version)
	} else if hasFigures {
		p.readObject(text)
		f.take()
	} else if isRecord {
		f.damaged(fault)
	}
	return used
}

// take passes on the parser's record, if it is sound.
func (f *finder) take() {
	switch p := f.parser; {
	case p.record.V > meter.RecordVersion:
		f.to.tooNew(p.record.V)
	case p.fault != "":
		f.damaged(p.fault)
	default:
		f.found++
		f.to.record(p)
	}
}

func (f *finder) damaged(how string) {
	f.found++
	f.to.damaged(how)
}

var recordStart = []byte(`{"v":`)

// giveUp deals with an object that had not ended as JSON should after so much of text was
// read. It returns where the search goes on.
func (f *finder) giveUp(text []byte, read int, at *level) int {
	p, tooLong := f.parser, read >= maxObject
	isRecord := p.isRecord(at.inEntry) || p.record.V > 0 && !p.isLog && !tooLong
	if at.inEntry = at.inEntry || !isRecord || tooLong; !isRecord {
		if at.reach <= 0 {
			at.unclosed = 0
		}
		if at.unclosed, at.reach = at.unclosed+1, max(at.reach, read); at.unclosed > maxDepth {
			return read
		}
		return 1
	}
	if tooLong {
		f.damaged("it is longer than 1 MiB")
	} else {
		f.damaged("it is cut short or is not valid JSON")
	}
	// A writer that died in mid-line leaves its successor's record on that line.
	rest := text[:read-1+len(firstPiece(text[read-1:]))]
	if next := bytes.Index(rest[1:], recordStart); next >= 0 {
		return 1 + next
	}
	return len(rest)
}

// readObject reads the object that text starts with, as far as it goes or up to maxObject.
func (p *parser) readObject(text []byte) (used int, status jsonscan.Status) {
	used, status = p.begin(firstPiece(text))
	for status == jsonscan.Partial && used < min(len(text), maxObject) && (text[used-1] != '\n' || continuesObject(text[used:])) {
		var more int
		more, status = p.resume(firstPiece(text[used:]))
		used += more
	}
	return used, status
}

// firstPiece returns the first line of a text, or the start of it if it is long.
func firstPiece(text []byte) []byte {
	text = text[:min(len(text), maxPiece)]
	if end := bytes.IndexByte(text, '\n'); end >= 0 {
		return text[:end+1]
	}
	return text
}

// continuesObject reports whether a line can be a further one of an object, as jq prints it.
func continuesObject(line []byte) bool {
	return len(line) > 0 && bytes.IndexByte([]byte(" \t\r\n\"}]"), line[0]) >= 0
}
