package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/tpsproxy/tpsproxy/meter"
)

// Skipped counts what gave no record.
type Skipped struct {
	// Other is lines of another kind, such as logs. Blank lines do not count, nor do the
	// lines of a JSON value that has a record somewhere in it.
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

// Any reports whether anything was left out, duplicates and labels included.
func (s Skipped) Any() bool { return s != Skipped{} }

// A Reader finds the records in files, and passes each on once.
type Reader struct {
	// OnRecord is given each record in turn, from a goroutine that ends before Read does. It must
	// not keep the record, or use Skipped. Only the fields that the
	// analysis needs are read, and a DurationSeconds of NaN is unknown. Records share their
	// maps of labels, which may be kept and must not be changed.
	OnRecord func(*meter.Record)
	// Skipped adds up over the calls of Read.
	Skipped Skipped

	seen    seenRecords
	stopped atomic.Pointer[error]
}

// Stop makes Read return an error that wraps err. OnRecord may call it.
func (rd *Reader) Stop(err error) { rd.stopped.CompareAndSwap(nil, &err) }

// Read reads a file, which may be gzipped or UTF-16. A record may stand anywhere in it:
// see [finder]. The name is for messages.
func (rd *Reader) Read(name string, file io.Reader) error {
	text, err := decode(file)
	r := &fileReader{Reader: rd, name: name, line: 1}
	if err == nil {
		err = r.readAll(text)
	}
	if stopped := rd.stopped.Load(); stopped != nil {
		err = *stopped
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		r.damaged("the compressed data is cut short")
	} else if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	return nil
}

// A fileReader is the state of one call of Read. It counts by the entry, which is a line,
// or the lines that one JSON object is spread over.
type fileReader struct {
	*Reader
	name   string
	finder finder
	relay  *relay

	line int
	// lineHasText is set once the line is known not to be filler, and lines counts
	// such lines in the entry.
	lineHasText bool
	lines       int
	// accounted is set once the entry has given a record, be it damaged or a duplicate.
	accounted bool
}

func (r *fileReader) readAll(file io.Reader) error {
	in := newWindow(file)
	defer in.Close()
	r.finder, r.relay = finder{parser: newParser(), to: r}, newRelay(r.deliver)
	defer r.relay.close(r.finder.parser)
	var top level
	for r.stopped.Load() == nil {
		text := in.Text()
		if len(text) == 0 {
			r.pass([]byte{'\n'})
			r.endEntry()
			return in.Err()
		}
		piece := firstPiece(text)
		used := bytes.IndexByte(piece, '{')
		if used < 0 {
			used = len(piece)
		}
		if top.reach -= used; used == 0 {
			used = r.finder.read(text, &top)
		}
		r.pass(text[:used])
		if text[used-1] == '\n' && (!top.inEntry || !continuesObject(text[used:])) {
			r.endEntry()
			top = level{}
		}
		in.Advance(used)
	}
	return nil
}

// pass counts the lines of text that has been searched.
func (r *fileReader) pass(text []byte) {
	if r.accounted {
		r.line += bytes.Count(text, []byte{'\n'})
		return
	}
	for line := range bytes.Lines(text) {
		r.lineHasText = r.lineHasText || !isFiller(line)
		if line[len(line)-1] == '\n' {
			if r.line++; r.lineHasText {
				r.lines++
			}
			r.lineHasText = false
		}
	}
}

func (r *fileReader) endEntry() {
	if !r.accounted {
		r.Skipped.Other += r.lines
	}
	r.lineHasText, r.lines, r.accounted = false, 0, false
}

// isFiller reports whether a line is blank, or only a bracket of an array.
func isFiller(line []byte) bool { return len(bytes.Trim(line, " \t\r\n\x00\x1a[],\ufeff")) == 0 }

// record takes a whole and sound record.
func (r *fileReader) record(p *parser) {
	r.accounted = true
	p.finish()
	r.relay.send(p)
}

// deliver runs in the relay's goroutine, and alone writes the counts that it does.
func (rd *Reader) deliver(o *object) {
	switch {
	case rd.stopped.Load() != nil:
	case rd.seen.repeats(&o.record, o.labelsHash):
		rd.Skipped.Duplicates++
	default:
		if o.labelsLost {
			rd.Skipped.UnreadableLabels++
		}
		rd.OnRecord(&o.record)
	}
}

func (r *fileReader) damaged(how string) {
	r.accounted = true
	if r.Skipped.Damaged++; r.Skipped.Damaged == 1 {
		r.Skipped.FirstDamage = fmt.Sprintf("%s:%d: %s", r.name, r.line+r.finder.linesIn(), how)
	}
}

func (r *fileReader) tooNew(version int) {
	r.Stop(fmt.Errorf("line %d: the record is of version %d, and this tpsproxy reads up to version %d: use a newer tpsproxy",
		r.line+r.finder.linesIn(), version, meter.RecordVersion))
}
