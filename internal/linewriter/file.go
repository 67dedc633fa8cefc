package linewriter

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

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
	w.closeFile()
	w.out, w.midLine = file, endsMidLine(file)
	return nil
}

func (w *Writer) closeFile() {
	if file, ok := w.out.(*os.File); ok && w.path != "" {
		if err := file.Close(); err != nil {
			w.onError(err)
		}
	}
}

// endsMidLine finds the cut line that a crash may have left.
func endsMidLine(file *os.File) bool {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	reader, err := os.Open(file.Name())
	if err != nil {
		return false
	}
	defer reader.Close()
	var last [1]byte
	_, err = reader.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}

// truncatePartial removes the part of a line that a full disk let through.
func (w *Writer) truncatePartial(n int) bool {
	file, ok := w.out.(*os.File)
	if !ok || w.path == "" {
		return false
	}
	info, err := file.Stat()
	return err == nil && file.Truncate(info.Size()-int64(n)) == nil
}
