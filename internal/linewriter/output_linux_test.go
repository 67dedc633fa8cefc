package linewriter

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q, want %q: %v", filepath.Base(path), got, want, err)
	}
}

// redirect opens a file that holds text as a shell does for >>, and hides its name.
func redirect(t *testing.T, text string) (file *os.File, path string) {
	path = filepath.Join(t.TempDir(), "records")
	check(t, os.WriteFile(path+".0", []byte(text), 0o600))
	file, err := os.OpenFile(path+".0", os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	t.Cleanup(func() { check(t, file.Close()) })
	check(t, os.Rename(path+".0", path))
	return file, path
}

func TestALineStartsAfterOneThatWasCut(t *testing.T) {
	for before, want := range map[string]string{"": "", "whole\n": "whole\n", "whole\ncu": "whole\ncu\n"} {
		synctest.Test(t, func(t *testing.T) {
			file, path := redirect(t, before)
			w := New(file, func(err error) { t.Error(err) })
			defer w.Close()
			pass(2 * pause)
			checkFile(t, path, before)
			fmt.Fprintln(w, "one")
			pass(2 * pause)
			fmt.Fprint(file, "cut by another")
			fmt.Fprintln(w, "two")
			w.Close()
			checkFile(t, path, want+"one\ncut by another\ntwo\n")
		})
	}
}

func TestALineThatIsBeingWrittenIsNotTakenForACutOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, path := redirect(t, "")
		other := newOutput(file)
		defer func() { check(t, other.close()) }()
		other.beginBatch()
		fmt.Fprint(file, "the oth")

		w := New(file, func(err error) { t.Error(err) })
		fmt.Fprintln(w, "ours")
		pass(lockWait / 2)
		fmt.Fprintln(file, "er's")
		other.endBatch()
		w.Close()
		checkFile(t, path, "the other's\nours\n")
	})
}

func TestAStoppedWriterDoesNotStopAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, path := redirect(t, "")
		other := newOutput(file)
		defer func() { check(t, other.close()) }()
		other.beginBatch()
		w := New(file, func(err error) { t.Error(err) })
		fmt.Fprintln(w, "ours")
		w.Close()
		checkFile(t, path, "ours\n")
	})
}

func TestACutLineIsRemovedOnlyFromTheEnd(t *testing.T) {
	for later, want := range map[string]string{"": "one\n", "another's\n": "one\ntwanother's\n"} {
		other, path := redirect(t, "one\n")
		w := &Writer{path: path}
		check(t, w.open())
		fmt.Fprint(w.out.owned, "tw")
		fmt.Fprint(other, later)
		if !w.out.removeCutLine(2) {
			t.Errorf("after %q, the file is said to end in the cut line", later)
		}
		check(t, w.out.close())
		checkFile(t, path, want)
	}
}

const (
	// A child process is told its name, and the path that it writes to if not stdout.
	childName, childPath = "LINEWRITER_TEST_CHILD", "LINEWRITER_TEST_PATH"
	rounds, linesInRound = 300, 20
)

func childLine(name string, i int) string {
	return fmt.Sprintln(name, i, strings.Repeat(name, i*37%1500))
}

// writeAsChild uses a new Writer for each round, so that the two often start while
// the other writes.
func writeAsChild(t *testing.T, name, path string) {
	ready := os.NewFile(3, "ready")
	check(t, ready.Close())
	_, err := io.Copy(io.Discard, os.Stdin) // it ends when both children are ready
	check(t, err)
	fail := func(err error) { panic(err) }
	for round := range rounds {
		var w *Writer
		if path == "" {
			w = New(os.Stdout, fail)
		} else if w, err = Open(path, fail); err != nil {
			fail(err)
		}
		for i := range linesInRound {
			fmt.Fprint(w, childLine(name, round*linesInRound+i))
		}
		w.Shutdown(t.Context())
	}
	check(t, os.Stdout.Close()) // or the test's verdict would be among the lines
}

// runChildren runs two writers at once, each in a process of its own.
func runChildren(t *testing.T, stdout io.Writer, path string) {
	start, ready, err := os.Pipe()
	check(t, err)
	defer start.Close()
	var children []*exec.Cmd
	for _, name := range []string{"a", "b"} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestTwoProcessesShareAnOutput$")
		cmd.Env = append(os.Environ(), childName+"="+name, childPath+"="+path)
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = start, stdout, os.Stderr, []*os.File{ready}
		check(t, cmd.Start())
		children = append(children, cmd)
	}
	check(t, ready.Close())
	for _, cmd := range children {
		check(t, cmd.Wait())
	}
}

func checkChildrensLines(t *testing.T, text []byte) {
	t.Helper()
	next := map[string]int{}
	for line := range strings.Lines(string(text)) {
		name := line[:1]
		if line != childLine(name, next[name]) {
			t.Fatalf("after %v lines comes %.40q, of %d bytes", next, line, len(line))
		}
		next[name]++
	}
	if want := rounds * linesInRound; next["a"] != want || next["b"] != want {
		t.Errorf("got %v lines, want %d of each", next, want)
	}
}

func TestTwoProcessesShareAnOutput(t *testing.T) {
	if name := os.Getenv(childName); name != "" {
		writeAsChild(t, name, os.Getenv(childPath))
		return
	}
	const cut = "cut by a crash"
	checkAfterCut := func(t *testing.T, path string) {
		text, err := os.ReadFile(path)
		check(t, err)
		checkChildrensLines(t, bytes.TrimPrefix(text, []byte(cut+"\n")))
	}
	t.Run("a path", func(t *testing.T) {
		_, path := redirect(t, cut)
		runChildren(t, nil, path)
		checkAfterCut(t, path)
	})
	t.Run("an inherited file that appends", func(t *testing.T) {
		file, path := redirect(t, cut)
		runChildren(t, file, "")
		checkAfterCut(t, path)
	})
	t.Run("an inherited file that does not", func(t *testing.T) {
		file, err := os.OpenFile(filepath.Join(t.TempDir(), "records"), os.O_WRONLY|os.O_CREATE, 0o600)
		check(t, err)
		defer file.Close()
		runChildren(t, file, "")
		checkAfterCut(t, file.Name())
	})
	t.Run("a pipe", func(t *testing.T) {
		from, to, err := os.Pipe()
		check(t, err)
		defer from.Close()
		defer to.Close()
		read := make(chan []byte, 1)
		go func() {
			var text bytes.Buffer
			// Small reads keep the pipe full, which is when a long write is split.
			_, _ = io.CopyBuffer(struct{ io.Writer }{&text}, struct{ io.Reader }{from}, make([]byte, 512))
			read <- text.Bytes()
		}()
		runChildren(t, to, "")
		check(t, to.Close())
		checkChildrensLines(t, <-read)
	})
}
