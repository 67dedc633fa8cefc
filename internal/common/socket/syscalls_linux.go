//go:build amd64 || arm64

package socket

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Receive reads from a socket that does not block, and notes the time on clock.
func Receive(fd int, p []byte, clock *Clock) (int, unix.Errno) {
	var control struct {
		unix.Cmsghdr
		stamp unix.Timespec
	}
	vector := unix.Iovec{Base: unsafe.SliceData(p), Len: uint64(len(p))}
	message := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control)), Controllen: uint64(unsafe.Sizeof(control))}
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), 0)
	if errno != 0 || n == 0 {
		return 0, errno
	}
	var stamp int64
	if control.Level == unix.SOL_SOCKET && control.Type == unix.SCM_TIMESTAMPNS {
		stamp = control.stamp.Nano()
	}
	clock.note(stamp, now(), int(n) == len(p))
	return int(n), 0
}

// Send writes as much as a socket that does not block has room for.
func Send(fd int, p []byte, flags int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)),
		uintptr(flags|unix.MSG_NOSIGNAL), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// WakeMonitor is for a goroutine that may go on making direct calls for long. It is the
// monitor thread that then makes it give way, and that polls the network for the others.
func WakeMonitor() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }
