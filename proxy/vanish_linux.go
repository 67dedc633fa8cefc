package proxy

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxProbeInterval bounds the wait between probes of a closed window, which
// otherwise doubles up to two minutes. Linux before 6.15 cannot be told so.
const maxProbeInterval = 5 * time.Second

// checksPerSilence is how often an ackWatch looks within its limit.
const checksPerSilence = 10

var errVanished = errors.New("it has stopped acknowledging what is sent to it")

// An ackWatch closes a connection whose peer has stopped acknowledging. Its timer
// runs from a write until all has been acknowledged, so a stream costs it nothing.
//
// TCP_USER_TIMEOUT would also end an upload to a live engine that is not reading yet.
type ackWatch struct {
	tcp   rawSocket // nil if there is nothing to watch
	limit time.Duration
	timer *time.Timer

	writing         atomic.Int32
	armed, vanished atomic.Bool
}

type rawSocket interface {
	syscall.Conn
	io.Closer
}

func (w *ackWatch) init(s net.Conn, d *dialer) {
	if tcp, ok := s.(rawSocket); ok && d.network == "tcp" {
		w.tcp, w.limit, w.timer = tcp, d.maxSilence, time.AfterFunc(d.maxSilence, w.check)
		w.timer.Stop()
	}
}

func (w *ackWatch) beginWrite() {
	w.writing.Add(1)
	w.arm()
}

func (w *ackWatch) endWrite() { w.writing.Add(-1) }

func (w *ackWatch) arm() {
	if w.tcp != nil && !w.armed.Swap(true) {
		w.timer.Reset(w.limit / checksPerSilence)
	}
}

// stop follows the close of the connection. A check that comes later finds it closed.
func (w *ackWatch) stop() {
	if w.tcp != nil {
		w.timer.Stop()
	}
}

// explain returns the reason for a failed read or write.
func (w *ackWatch) explain(err error) error {
	if err != nil && w.vanished.Load() {
		return errVanished
	}
	return err
}

func (w *ackWatch) check() {
	// In this order, a write either arms the timer itself or is seen here.
	w.armed.Store(false)
	writing := w.writing.Load() > 0

	var info *unix.TCPInfo
	w.control(func(fd int) {
		info, _ = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO) // all zeros on an error
	})
	switch {
	case info == nil: // it is closed
	// Two tries, so that one lost packet after a quiet spell is not enough.
	case max(info.Retransmits, info.Probes) >= 2 && time.Duration(info.Last_ack_recv)*time.Millisecond >= w.limit:
		w.vanished.Store(true)
		w.control(func(fd int) {
			_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // or the kernel would go on sending
		})
		_ = w.tcp.Close()
	case writing || info.Unacked > 0 || info.Notsent_bytes > 0:
		w.control(func(fd int) {
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS, int(maxProbeInterval.Milliseconds()))
		})
		w.arm()
	}
}

// control calls f unless the connection is closed.
func (w *ackWatch) control(f func(fd int)) {
	if raw, err := w.tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
