package linewriter

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// exhaustDescriptors makes every open fail until restore is called.
func exhaustDescriptors(t *testing.T) (restore func()) {
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 0, Max: limit.Max}))
	restore = func() { check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	t.Cleanup(restore)
	return restore
}

// pass lets time go by on synctest's clock.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestAFailedReopeningIsTriedUntilItWorks(t *testing.T) {
	for name, deleted := range map[string]bool{"renamed": false, "deleted": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path, errs := filepath.Join(t.TempDir(), "records"), make(chan error, 100)
				w, err := Open(path, func(err error) { errs <- err })
				check(t, err)
				defer w.Close()
				check(t, os.Rename(path, path+".1"))
				if deleted {
					check(t, os.Remove(path+".1"))
				}

				restore := exhaustDescriptors(t)
				w.Reopen()
				fmt.Fprintln(w, "one")
				pass(3 * reopenInterval)
				fmt.Fprintln(w, "two")
				pass(3 * reopenInterval)
				restore()
				pass(2 * reopenInterval) // with no line to wake the writer

				moved := "one\ntwo\n"
				if !deleted {
					checkFile(t, path+".1", moved)
					moved = ""
				}
				checkFile(t, path, moved)
				fmt.Fprintln(w, "three")
				w.Close()
				checkFile(t, path, moved+"three\n")
				if n := len(errs); n != 1 || !errors.Is(<-errs, syscall.EMFILE) || w.Dropped() != 0 {
					t.Errorf("%d errors and %d dropped lines, want one error of the limit and no loss", n, w.Dropped())
				}
			})
		})
	}
}

func TestLinesThatNeverGetAFileAreCounted(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "gone")
	check(t, os.Mkdir(dir, 0o700))
	w, err := Open(filepath.Join(dir, "records"), func(error) {})
	check(t, err)
	check(t, os.RemoveAll(dir))
	w.Reopen()
	fmt.Fprint(w, "one\ntwo\n")
	if w.Shutdown(t.Context()); w.Dropped() != 2 {
		t.Errorf("%d lines are counted as dropped, want 2", w.Dropped())
	}
}

func TestARotationThatWasNotAnnouncedLosesNothing(t *testing.T) {
	for name, rotate := range map[string]func(path string) error{
		"replaced": func(path string) error {
			return errors.Join(os.Rename(path, path+".1"), os.WriteFile(path, nil, 0o600))
		},
		"deleted": os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "records")
			w, err := Open(path, func(err error) { t.Error(err) })
			check(t, err)
			check(t, rotate(path))
			fmt.Fprintln(w, "one")
			w.Close()
			checkFile(t, path, "one\n")
		})
	}
}
