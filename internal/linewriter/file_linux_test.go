package linewriter

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAFullFileKeepsOnlyWholeLines(t *testing.T) {
	const room = 1 << 20 // more than the test's own log may need
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit) }()

	path, line := filepath.Join(t.TempDir(), "records"), strings.Repeat("x", 999)+"\n"
	w, err := Open(path, func(error) {})
	if err != nil {
		t.Fatal(err)
	}
	for range 1100 {
		fmt.Fprint(w, line)
	}
	w.Shutdown(t.Context())
	if text, _ := os.ReadFile(path); string(text) != strings.Repeat(line, room/1000) {
		t.Errorf("the file has %d bytes and %d line ends, want %d whole lines of 1,000 bytes", len(text), strings.Count(string(text), "\n"), room/1000)
	}
	if got, want := w.Dropped(), 1100-room/1000; int(got) != want {
		t.Errorf("%d lines were dropped, want %d", got, want)
	}
}
