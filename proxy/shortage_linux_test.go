package proxy

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"
	"testing"
)

// useUpDescriptors lets this process open nothing more until the function that it
// returns is called.
func useUpDescriptors(t *testing.T) (restore func()) {
	var limit syscall.Rlimit
	set := func(to syscall.Rlimit) {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &to); err != nil {
			t.Fatal(err)
		}
	}
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	set(syscall.Rlimit{Max: limit.Max})
	return func() { set(limit) }
}

func TestWithNoDescriptorLeft(t *testing.T) {
	for _, upstream := range []string{rawUpstream(t, func(net.Conn, *bufio.Reader) {}), "http://engine.invalid"} {
		f := newLimitedFront(t, upstream, 0)
		f.proxy.conns.dialer.dialSocket = (&net.Dialer{Resolver: &net.Resolver{
			PreferGo: true,
			// As the real resolver may, it keeps the reason to itself.
			Dial: func(context.Context, string, string) (net.Conn, error) { return nil, io.ErrClosedPipe },
		}}).DialContext
		c, from := f.dial(t, "CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n") // its answer shows that c was accepted
		collect(http.ReadResponse(from, nil))
		receive(t, f.ended)

		restore := useUpDescriptors(t)
		send(c, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		got := collect(http.ReadResponse(from, nil))
		restore()
		f.checkRefused(t, got, "too many open files")
	}
}

func TestAFullBacklogOfAUnixSocketIsWaitedFor(t *testing.T) {
	l := listenUnix(t)
	if err := must(l.SyscallConn()).Control(func(fd uintptr) { must(0, syscall.Listen(int(fd), 0)) }); err != nil {
		t.Fatal(err)
	}
	path := l.Addr().String()
	first := must(net.Dial("unix", path)) // which fills the backlog
	defer first.Close()

	f := newFront(t, "unix://"+path)
	waiting := make(chan bool, 1)
	f.proxy.conns.dialer.dialSocket = func(ctx context.Context, network, address string) (net.Conn, error) {
		// A dial that is given up has been trying all that time.
		brief, cancel := context.WithTimeout(ctx, 2*maxBacklogWait)
		defer cancel()
		if _, err := dialUnix(brief, network, address); err == nil || brief.Err() == nil && !os.IsTimeout(err) {
			t.Errorf("the dial ended before its deadline, with %v", err)
		}
		waiting <- true
		return dialUnix(ctx, network, address)
	}
	_, from := f.dial(t, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	receive(t, waiting)
	_ = must(l.Accept()).Close()
	c := must(l.Accept())
	defer c.Close()
	readRequest(bufio.NewReader(c))
	send(c, wholeReply)
	checkEqual(t, "the body", collect(http.ReadResponse(from, nil)).body, "ok")
}
