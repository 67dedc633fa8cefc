package linewriter

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// reopenInterval is how often an idle Writer tries a failed reopening again.
const reopenInterval = time.Second

// CanOpen returns why [Open] would fail, without creating or opening the file.
func CanOpen(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		path = filepath.Dir(path)
		_, err = os.Stat(path)
	} else if err == nil && info.IsDir() {
		err = fmt.Errorf("%s is a directory", path)
	}
	if err != nil {
		return err
	}
	if err := mayWrite(path); err != nil {
		return fmt.Errorf("writing to %s: %w", path, err)
	}
	return nil
}

// open replaces the output with the file at the writer's path.
func (w *Writer) open() error {
	file, err := os.OpenFile(w.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	w.closeOutput()
	w.out = newOutput(file)
	w.out.owned = file
	return nil
}

// replaced reports whether the open file is deleted, or another is at the path. A process
// that drains after an upgrade learns of a rotation only so, since its successor gets the signal.
func (w *Writer) replaced() bool {
	if w.path == "" || w.out.regular == nil {
		return false
	}
	open, err := w.out.regular.Stat()
	if err != nil {
		return false
	}
	atPath, err := os.Stat(w.path)
	return isDeleted(open) || err == nil && !os.SameFile(open, atPath)
}

// reopenIfDue opens the path again if that was just asked for, has become necessary, or
// failed last time. A failure is reported once, and leaves the old file in use.
func (w *Writer) reopenIfDue(asked bool) {
	asked = asked || w.reopenErr == nil && w.replaced()
	if !asked && w.reopenErr == nil {
		return
	}
	if w.reopenErr = w.open(); w.reopenErr != nil && asked {
		w.onError(fmt.Errorf("reopening the file, which will be tried until it works: %w", w.reopenErr))
	}
}

// lacksFile reports whether the old file is gone and the new one is not open yet, so
// that a line written now would be lost.
func (w *Writer) lacksFile() bool { return w.reopenErr != nil && w.out.deleted() }

func (w *Writer) closeOutput() {
	if err := w.out.close(); err != nil {
		w.onError(err)
	}
}
