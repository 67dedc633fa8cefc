//go:build amd64 || arm64

package relay

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Go treats each system call as one that may block, and wakes its monitor thread to watch
// it. A proxy of token streams is asleep between events, so it would pay for that on nearly
// every one. These calls never block, so they are made directly. A goroutine that may go on
// for long must call yield, since it is the monitor thread that makes one give way.

// receive returns the kernel's timestamp of the last packet that it read from, or 0.
func receive(fd int, p []byte) (n int, stamp int64, errno unix.Errno) {
	var control struct {
		unix.Cmsghdr
		stamp unix.Timespec
	}
	vector := unix.Iovec{Base: unsafe.SliceData(p), Len: uint64(len(p))}
	message := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control)), Controllen: uint64(unsafe.Sizeof(control))}
	size, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), 0)
	if errno != 0 {
		return 0, 0, errno
	}
	if control.Level == unix.SOL_SOCKET && control.Type == unix.SCM_TIMESTAMPNS {
		stamp = control.stamp.Nano()
	}
	return int(size), stamp, 0
}

func send(fd int, p []byte, flags int) (n int, errno unix.Errno) {
	size, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)),
		uintptr(flags|unix.MSG_NOSIGNAL), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(size), 0
}

// readyEvents does not wait. It can fail only for a descriptor that is not an open epoll.
func readyEvents(epoll int, into []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	return into[:n]
}

// yield wakes the monitor thread, with a call that costs little.
func yield() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }
