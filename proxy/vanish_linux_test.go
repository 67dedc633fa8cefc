package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// shortSilence stands in for maxSilence. The e2e tests wait for the real one.
const shortSilence = 1500 * time.Millisecond

func onSocket(c net.Conn, f func(fd int) error) {
	must(0, must(c.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) { must(0, f(int(fd))) }))
}

// vanish makes the kernel drop every packet for c, so that none is acknowledged.
func vanish(c net.Conn) {
	dropAll := &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	onSocket(c, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, dropAll)
	})
}

func TestAnUpstreamThatVanishesWithDataUnacknowledged(t *testing.T) {
	for name, size := range map[string]int64{"a small request": 2, "a blocked upload": 16 << 20} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gone := make(chan bool)
			f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
				readRequest(from)
				vanish(c)
				send(c, wholeReply)
				<-gone
			}))
			defer close(gone)
			f.proxy.conns.dialer.maxSilence = shortSilence
			f.stopClock()
			f.checkServed(t)
			go f.post(randomBytes(size))
			if tap := receive(t, f.ended); tap.status != 502 || !strings.Contains(tap.cause.Error(), errVanished.Error()) {
				t.Errorf("the tap saw status %d and cause %v, want 502 and %q", tap.status, tap.cause, errVanished)
			}
		})
	}
}

func TestAnUploadOutlastsAnUpstreamThatIsNotReading(t *testing.T) {
	t.Parallel()
	const size = 16 << 20
	f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) {
		<-time.After(2*shortSilence + time.Second) // by then even the probes are further apart than the limit
		send(w, digest(r.Body))
	})
	f.proxy.conns.dialer.maxSilence = shortSilence
	if got := f.post(randomBytes(size)); got.body != digest(randomBytes(size)) {
		t.Errorf("got %v, want the digest of the whole upload", got)
	}
}

func TestKeepAliveEndsASilentConnectionWithin30Seconds(t *testing.T) {
	upstream := rawUpstream(t, func(c net.Conn, _ *bufio.Reader) { _, _ = io.Copy(io.Discard, c) })
	c := must(dialTCP(t.Context(), "tcp", strings.TrimPrefix(upstream, "http://")))
	defer c.Close()
	onSocket(c, func(fd int) error {
		option := func(name int) int { return must(unix.GetsockoptInt(fd, unix.IPPROTO_TCP, name)) }
		if seconds := option(unix.TCP_KEEPIDLE) + option(unix.TCP_KEEPINTVL)*option(unix.TCP_KEEPCNT); seconds >= 30 {
			t.Errorf("keep-alive gives up after %d s", seconds)
		}
		return nil
	})
}
