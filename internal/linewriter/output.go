package linewriter

import (
	"bytes"
	"io"
	"os"
	"runtime"
	"time"
)

// Another writer holds a file's lock only for a batch. If it has been stopped in
// one, lines are appended without the lock after lockWait.
const lockWait, lockPoll = 250 * time.Millisecond, time.Millisecond

// An output takes whole lines, and starts a new one after a line that was cut.
//
// A file's size grows in the course of a write, so a cut line looks like one that is
// being written. Writers therefore take turns at a regular file, by an advisory lock.
type output struct {
	to      io.Writer
	regular *os.File // to, if it is a regular file
	owned   *os.File // to, if the Writer opened it
	// reader is a second descriptor of a regular file, since the first may be
	// write-only, and may share its lock with the process that it came from.
	reader *os.File

	midLine   bool // the output ends in a line that was cut short
	outOfTurn bool // another writer has the lock during this batch
}

func newOutput(to io.Writer) output {
	if file, ok := to.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return output{to: to, regular: file}
		}
	}
	return output{to: to}
}

// beginBatch waits for the output's turn, and looks for a line that any writer cut.
func (o *output) beginBatch() {
	if o.regular != nil && o.reader == nil {
		o.reader = openReader(o.regular)
	}
	if o.reader == nil {
		return
	}
	for deadline := time.Now().Add(lockWait); lockedByOther(o.reader); time.Sleep(lockPoll) {
		if o.outOfTurn = time.Now().After(deadline); o.outOfTurn {
			return
		}
	}
	if midLine, err := endsMidLine(o.reader); err == nil {
		o.midLine = midLine
	}
}

func (o *output) endBatch() {
	if o.reader != nil && !o.outOfTurn {
		unlock(o.reader)
	}
	o.outOfTurn = false
}

// openReader returns nil if the file may not be read, or no descriptor is free.
func openReader(file *os.File) *os.File {
	want, err := file.Stat()
	if err != nil {
		return nil
	}
	for _, name := range [...]string{currentName(file), file.Name()} {
		// The name may lead elsewhere by now, and opening a FIFO would block.
		if info, err := os.Stat(name); err == nil && os.SameFile(info, want) {
			if reader, err := os.Open(name); err == nil {
				return reader
			}
		}
	}
	return nil
}

func endsMidLine(file *os.File) (bool, error) {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return false, err
	}
	var last [1]byte
	_, err = file.ReadAt(last[:], info.Size()-1)
	return last[0] != '\n', err
}

// pipeBuf is PIPE_BUF, the most that a pipe keeps together when it has other writers.
func pipeBuf() int {
	if runtime.GOOS == "linux" {
		return 4096
	}
	return 512 // the least that POSIX allows, and that of macOS
}

// nextWrite returns the first lines of a batch that fit in pipeBuf, or else its first line.
func nextWrite(batch []byte) []byte {
	end := bytes.LastIndexByte(batch[:min(len(batch), pipeBuf())], '\n')
	if end < 0 {
		if end = bytes.IndexByte(batch, '\n'); end < 0 {
			return batch
		}
	}
	return batch[:end+1]
}

// write returns the length of the lines that were written whole.
func (o *output) write(lines []byte) (int, error) {
	if o.midLine {
		if _, err := io.WriteString(o.to, "\n"); err != nil {
			return 0, err
		}
	}
	n, err := o.to.Write(lines)
	whole := bytes.LastIndexByte(lines[:n], '\n') + 1
	o.midLine = err != nil && n > whole && !o.removeCutLine(n-whole)
	return whole, err
}

// removeCutLine takes back the last n bytes written, which a full disk let through,
// if they are still the end of the file. It reports whether the file no longer ends in them.
func (o *output) removeCutLine(n int) bool {
	if o.owned == nil || o.regular == nil || o.outOfTurn {
		return false
	}
	end, err := o.owned.Seek(0, io.SeekCurrent) // no other writer moves this offset
	if err != nil {
		return false
	}
	info, err := o.owned.Stat()
	return err == nil && (info.Size() != end || o.owned.Truncate(end-int64(n)) == nil)
}

func (o *output) deleted() bool {
	if o.regular == nil {
		return false
	}
	info, err := o.regular.Stat()
	return err == nil && isDeleted(info)
}

// close leaves open what the Writer was given.
func (o *output) close() error {
	if o.reader != nil {
		_ = o.reader.Close() // nothing was written to it
	}
	if o.owned != nil {
		return o.owned.Close()
	}
	return nil
}
