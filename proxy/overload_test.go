package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/overload"
)

const (
	wholeReply    = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	streamedReply = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
)

// A limitedFront fails its test if the upstream is blamed.
type limitedFront struct {
	*front
	refusals chan error
}

func newLimitedFront(t *testing.T, upstream string, maxConnections int, options ...func(*Config, *httptest.Server)) limitedFront {
	refusals := make(chan error, 10_000)
	return limitedFront{newFront(t, upstream, append(options, func(cfg *Config, _ *httptest.Server) {
		cfg.MaxConnections = maxConnections
		cfg.OnOverload = func(err error) { refusals <- err }
		cfg.OnUpstreamError = func(err error) { t.Errorf("the upstream was blamed: %v", err) }
	})...), refusals}
}

func (f limitedFront) checkRefused(t *testing.T, got result, reason string) {
	t.Helper()
	checkErrorReply(t, got, 503)
	if !strings.Contains(got.body, `"code":"proxy_overloaded"`) || got.header.Get("Retry-After") != "1" {
		t.Fatalf("got %v, want proxy_overloaded and Retry-After: 1", got)
	}
	tap := receive(t, f.ended)
	checkEqual(t, "the tap's status", tap.status, 503)
	for _, cause := range []error{tap.cause, receive(t, f.refusals)} {
		if !errors.Is(cause, overload.Err) || errors.Is(cause, context.Canceled) || !strings.Contains(cause.Error(), reason) {
			t.Errorf("the cause is %v, want an overload for %q", cause, reason)
		}
	}
}

// checkServed sends a request, and waits until it is over.
func (f *front) checkServed(t *testing.T) {
	t.Helper()
	if got := f.post(strings.NewReader("{}")); got.body != "ok" {
		t.Fatalf("got %v, want the body ok", got)
	}
	receive(t, f.ended)
}

// stopClock keeps connections from cooling down or expiring by themselves.
func (f *front) stopClock() *clock {
	c := new(clock)
	f.proxy.conns.now = c.now
	return c
}

// keepAliveUpstream gives every request the same reply, and counts connections.
func keepAliveUpstream(t *testing.T, reply string) (url string, connections *atomic.Int32) {
	connections = new(atomic.Int32)
	return rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		for connections.Add(1); readRequest(from); {
			send(c, reply)
		}
	}), connections
}

func TestAtTheLimitOfConnectionsARequestIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ request, reply string }{
		"a stream": {"", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"},
		"a tunnel": {"Connection: Upgrade\r\nUpgrade: websocket\r\n", "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newLimitedFront(t, rawUpstream(t, func(conn net.Conn, from *bufio.Reader) {
				if must(http.ReadRequest(from)).Method == http.MethodGet {
					send(conn, c.reply)
				} else {
					send(conn, wholeReply)
				}
				_, _ = io.Copy(io.Discard, from)
			}), 2)
			var held net.Conn
			for range 2 {
				var from *bufio.Reader
				held, from = f.dial(t, "GET / HTTP/1.1\r\nHost: a\r\n"+c.request+"\r\n")
				must(from.ReadString('\n'))
			}
			f.checkRefused(t, f.post(strings.NewReader("{}")), "all 2 connections")
			_ = held.Close()
			receive(t, f.ended)
			f.checkServed(t)
		})
	}
}

func TestAtTheLimitOfConnectionsTheOldestIdleOneIsClosed(t *testing.T) {
	var connections atomic.Int32
	closed := make(chan int32, 9)
	f := newLimitedFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		n := connections.Add(1)
		for readRequest(from) {
			send(c, streamedReply)
		}
		closed <- n
	}), 2)
	f.stopClock()
	for n := range int32(5) {
		if f.checkServed(t); n >= 2 {
			checkEqual(t, "the closed connection", receive(t, closed), n-1)
		}
	}
}

func TestAsManyClientsAsConnectionsAreNeverRefused(t *testing.T) {
	const clients = 4
	for _, reply := range []string{wholeReply, streamedReply, strings.Replace(wholeReply, "OK", "OK\r\nConnection: close", 1)} {
		upstream, _ := keepAliveUpstream(t, reply)
		f := newLimitedFront(t, upstream, clients)
		var all sync.WaitGroup
		for range clients {
			all.Go(func() {
				for range 100 {
					if got := f.post(strings.NewReader("{}")); got.body != "ok" {
						t.Errorf("got %v, want the body ok", got)
						return
					}
				}
			})
		}
		all.Wait()
	}
}

func TestAFailedDialGivesItsPlaceBack(t *testing.T) {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	_ = l.Close()
	f := newFront(t, "http://"+l.Addr().String(), func(cfg *Config, _ *httptest.Server) { cfg.MaxConnections = 1 })
	for range 2 {
		checkErrorReply(t, f.post(nil), 502)
	}
}

// failDials makes dials fail with errno while the flag that it returns is set.
func (f *front) failDials(errno syscall.Errno) *atomic.Bool {
	failing := new(atomic.Bool)
	f.proxy.conns.dialer.dialSocket = func(ctx context.Context, network, address string) (net.Conn, error) {
		if failing.Load() {
			return nil, &net.OpError{Op: "dial", Net: network, Addr: must(net.ResolveTCPAddr(network, address)), Err: os.NewSyscallError("connect", errno)}
		}
		return dialTCP(ctx, network, address)
	}
	return failing
}

func TestAShortageIsTheProxysOwnFailure(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.ENOBUFS, syscall.ENOMEM} {
		t.Run(errno.Error(), func(t *testing.T) {
			upstream, connections := keepAliveUpstream(t, streamedReply)
			f := newLimitedFront(t, upstream, 0)
			f.stopClock()
			failing := f.failDials(errno)
			failing.Store(true)
			f.checkRefused(t, f.post(strings.NewReader("{}")), errno.Error())
			failing.Store(false)
			f.checkServed(t)
			failing.Store(true)
			f.checkServed(t) // on the connection that was cooling down
			checkEqual(t, "the number of connections", connections.Load(), 1)
		})
	}
}

// pastTheServersLimit cancels each request's context before the proxy sees it.
func pastTheServersLimit(_ *Config, s *httptest.Server) {
	s.Config.BaseContext = func(net.Listener) context.Context {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(fmt.Errorf("%w: too many clients", overload.Err))
		return ctx
	}
}

func TestAServerRefusesARequestThroughItsContext(t *testing.T) {
	upstream := rawUpstream(t, func(net.Conn, *bufio.Reader) { t.Error("the upstream was reached") })
	f := newLimitedFront(t, upstream, 0, pastTheServersLimit)
	f.checkRefused(t, f.post(strings.NewReader("{}")), "too many clients")

	// This client writes everything before it reads.
	c, from := f.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\n\r\n")
	must(c.Write(make([]byte, 2e6)))
	f.checkRefused(t, collect(http.ReadResponse(from, nil)), "too many clients")

	for _, stalled := range []string{"\r\nhalf", "Expect: 100-continue\r\n\r\n"} {
		c, from = f.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n"+stalled)
		_ = c.SetDeadline(time.Now().Add(lingerFor - time.Second))
		f.checkRefused(t, collect(http.ReadResponse(from, nil)), "too many clients")
		if _, err := from.ReadByte(); !errors.Is(err, io.EOF) {
			t.Errorf("after %q and the refusal came %v, want a close", stalled, err)
		}
	}
}

type wrappedConn struct {
	net.Conn
	closed chan<- bool
}

func (c wrappedConn) NetConn() net.Conn { return c.Conn }

func (c wrappedConn) Close() error {
	c.closed <- true
	return c.Conn.Close()
}

type wrappingListener struct {
	net.Listener
	wrap func(net.Conn) net.Conn
}

func (l wrappingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.wrap(c), nil
}

func TestACutReplyResetsAConnectionUnderAnyWrappers(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	closed := make(chan bool, 9)
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		readRequest(from)
		send(c, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
	}), func(_ *Config, s *httptest.Server) {
		s.Listener = wrappingListener{s.Listener, func(c net.Conn) net.Conn {
			return wrappedConn{tls.Server(wrappedConn{c, make(chan bool, 9)}, certified.TLS), closed}
		}}
	})
	c := must(tls.Dial("tcp", f.Listener.Addr().String(), certified.Client().Transport.(*http.Transport).TLSClientConfig))
	defer c.Close()
	send(c, "GET / HTTP/1.0\r\n\r\n")
	if got := collect(http.ReadResponse(bufio.NewReader(c), nil)); got.err == nil {
		t.Errorf("got %v, want an error", got)
	}
	receive(t, closed)
}
