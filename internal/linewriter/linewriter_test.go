package linewriter

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachLineIsWrittenOnceThroughRotation(t *testing.T) {
	const writers, each = 4, 5000
	path := filepath.Join(t.TempDir(), "records")
	if err := os.WriteFile(path, []byte("cut by a crash"), 0o600); err != nil {
		t.Fatal(err)
	}
	w, err := Open(path, func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(w, strings.Repeat("long", pipeBuf()))
	var all sync.WaitGroup
	for writer := range writers {
		all.Go(func() {
			for i := range each {
				if fmt.Fprintln(w, "line", writer, i, "end"); writer == 0 && i == each/2 {
					if err := os.Rename(path, path+".1"); err != nil {
						t.Error(err)
					}
					w.Reopen()
				}
			}
		})
	}
	all.Wait()
	w.Shutdown(t.Context())

	old, _ := os.ReadFile(path + ".1")
	current, _ := os.ReadFile(path)
	whole := map[string]bool{}
	for line := range strings.Lines(string(old) + "\n" + string(current)) {
		if strings.HasPrefix(line, "line") && strings.HasSuffix(line, " end\n") && !whole[line] {
			whole[line] = true
		} else if line != "\n" && strings.TrimSpace(line) != "cut by a crash" && len(line) != 4*pipeBuf()+1 {
			t.Errorf("stray line %.40q", line)
		}
	}
	if len(whole) != writers*each {
		t.Errorf("%d whole lines, want %d", len(whole), writers*each)
	}
	if len(current) == 0 {
		t.Error("the new file is empty")
	}
	if w.Dropped() != 0 {
		t.Errorf("%d lines were dropped", w.Dropped())
	}
}

func TestAnUnreadOutputDropsAndNeverBlocks(t *testing.T) {
	const total = 20_000
	unread, out := io.Pipe()
	defer unread.Close()
	w, line := New(out, func(error) {}), []byte(strings.Repeat("x", 1999)+"\n")
	for range total {
		_, _ = w.Write(line)
	}
	if w.Dropped() == 0 {
		t.Error("40 MB were queued")
	}
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	if w.Shutdown(canceled); w.Dropped() != total {
		t.Errorf("%d of %d lines are counted as dropped", w.Dropped(), total)
	}
}

// A disk is full once, after so many bytes.
type disk struct {
	written bytes.Buffer
	room    int
}

func (d *disk) Write(p []byte) (int, error) {
	if d.room < 0 || len(p) <= d.room {
		d.room -= len(p)
		return d.written.Write(p)
	}
	n, _ := d.written.Write(p[:d.room])
	d.room = -1
	return n, syscall.ENOSPC
}

func TestAFullDiskSpoilsNoLaterLine(t *testing.T) {
	out, full := &disk{room: len("one\ntw")}, make(chan error, 1)
	w := New(out, func(err error) { full <- err })
	fmt.Fprintln(w, "one")
	fmt.Fprintln(w, "two")
	<-full
	fmt.Fprintln(w, "three")
	w.Shutdown(t.Context())
	if want := "one\ntw\nthree\n"; out.written.String() != want || w.Dropped() != 1 {
		t.Errorf("wrote %q and dropped %d, want %q and 1", &out.written, w.Dropped(), want)
	}
}

// A weakWriter watches the memory of the last write without keeping it.
type weakWriter struct{ last weak.Pointer[byte] }

func (w *weakWriter) Write(p []byte) (int, error) {
	w.last = weak.Make(&p[0])
	return len(p), nil
}

func TestABacklogsMemoryIsGivenBackWithoutAnotherLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := new(weakWriter)
		w := New(out, func(err error) { t.Error(err) })
		defer w.Shutdown(t.Context())
		_, _ = w.Write(bytes.Repeat([]byte("line\n"), maxQueued/10))
		<-time.After(2 * pause) // on synctest's clock
		synctest.Wait()
		if out.last == (weak.Pointer[byte]{}) {
			t.Fatal("the backlog was not written")
		}
		if runtime.GC(); out.last.Value() != nil {
			t.Error("the backlog was not freed")
		}
	})
}

// A writeLog keeps each write apart.
type writeLog []string

func (l *writeLog) Write(p []byte) (int, error) {
	*l = append(*l, string(p))
	return len(p), nil
}

func TestEachWriteIsWholeLinesThatAPipeKeepsTogether(t *testing.T) {
	line := func(size int) string { return strings.Repeat("x", size-1) + "\n" }
	half := line(pipeBuf() / 2)
	want := writeLog{half + half, half, line(pipeBuf()/2 + 1), line(pipeBuf() + 1), line(1) + half}
	var got writeLog
	w := New(&got, func(err error) { t.Error(err) })
	fmt.Fprint(w, strings.Join(want, ""))
	if w.Shutdown(t.Context()); !slices.Equal(got, want) {
		t.Errorf("the writes are %.20q, want %.20q", got, want)
	}
}
