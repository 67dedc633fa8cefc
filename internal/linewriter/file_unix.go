//go:build unix

package linewriter

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func mayWrite(path string) error { return unix.Access(path, unix.W_OK) }

// currentName returns a path that leads to an open regular file, even one that was
// inherited or has been renamed. On Linux, opening it gives a descriptor with a mode and a
// lock of its own; elsewhere it may only duplicate the old one.
func currentName(file *os.File) string { return fmt.Sprint("/dev/fd/", file.Fd()) }

// lockedByOther tries to lock a file. Where locks do not work, nobody else has one.
func lockedByOther(file *os.File) bool {
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func unlock(file *os.File) { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) } // it fails only where locking did

func isDeleted(info os.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink == 0
}
