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
	w.Close(t.Context())
	if text, _ := os.ReadFile(path); string(text) != strings.Repeat(line, room/1000) || w.Dropped() != 1100-room/1000 {
		t.Errorf("%d bytes written, %d lines dropped", len(text), w.Dropped())
	}
}
