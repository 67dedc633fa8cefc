package proxy

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func checkErrorReply(t *testing.T, got result, status int) {
	t.Helper()
	var body struct {
		Error struct{ Message, Type, Code string }
	}
	err := json.Unmarshal([]byte(got.body), &body)
	checkEqual(t, "the status", got.status, status)
	if err != nil || body.Error.Message == "" || body.Error.Code == "" {
		t.Errorf("got %v, want a JSON error with a message and a code (decoding: %v)", got, err)
	}
	if strings.Contains(got.body, "127.0.0.1") {
		t.Errorf("the error names an address: %s", got.body)
	}
}

func TestAnUpstreamThatIsDownAndComesBack(t *testing.T) {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	_ = l.Close()
	causes := make(chan error, 1)
	f := newFront(t, "http://"+l.Addr().String(), func(cfg *Config, _ *httptest.Server) {
		cfg.OnUpstreamError = func(err error) { causes <- err }
	})
	checkErrorReply(t, f.post(strings.NewReader("body")), 502)
	if cause := receive(t, causes); !strings.Contains(cause.Error(), "refused") {
		t.Errorf("the reported cause is %v, want a refused connection", cause)
	}
	tap := receive(t, f.ended)
	checkEqual(t, "the tap's status", tap.status, 502)
	checkEqual(t, "the tap's request", tap.request.String(), "body")
	if tap.cause == nil {
		t.Error("the tap ended with no cause")
	}

	back := &httptest.Server{Listener: must(net.Listen("tcp", l.Addr().String())), Config: &http.Server{Handler: http.NotFoundHandler()}}
	back.Start()
	defer back.Close()
	if got := f.post(nil); got.status != 404 {
		t.Errorf("with the upstream back, got %v, want its 404", got)
	}
}

func TestAnUpstreamWhoseNameDoesNotResolve(t *testing.T) {
	f := newFront(t, "http://engine.invalid:8000")
	f.proxy.conns.dialer.dialSocket = (&net.Dialer{Resolver: &net.Resolver{
		PreferGo: true,
		Dial:     func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no name server") },
	}}).DialContext
	checkErrorReply(t, f.post(nil), 502)
	if cause := receive(t, f.ended).cause; !strings.Contains(fmt.Sprint(cause), "lookup engine.invalid") {
		t.Errorf("the cause is %v, want a failed lookup", cause)
	}
}

func TestAnUpstreamThatDiesIsNeverACleanEnd(t *testing.T) {
	for _, reply := range []string{"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", "Content-Length: 8\r\n\r\nhalf"} {
		upstream := rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
			readRequest(from)
			send(c, "HTTP/1.1 200 OK\r\n"+reply)
		})
		f := newFront(t, upstream)
		for client, got := range map[string]result{
			"HTTP/1.1": f.post(nil), "HTTP/1.0": f.raw(t, "GET / HTTP/1.0\r\n\r\n"), "HTTP/2": newFront(t, upstream, overHTTP2).post(nil),
		} {
			if got.err == nil {
				t.Errorf("%s, %.14s: got %v, want an error", client, reply, got)
			}
			if client == "HTTP/1.1" && got.body != "half" {
				t.Errorf("%s, %.14s: the body is %q, want half", client, reply, got.body)
			}
		}
		if cause := receive(t, f.ended).cause; cause == nil || errors.Is(cause, context.Canceled) {
			t.Errorf("%.14s: the cause is %v, want the upstream's failure", reply, cause)
		}
	}
}

func TestAClientThatLeavesCancelsTheUpstream(t *testing.T) {
	for name, sent := range map[string]string{
		"before the headers":   "",
		"in mid-stream":        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n!\n\r\n",
		"during a whole reply": "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n!\n",
	} {
		t.Run(name, func(t *testing.T) {
			working, left := make(chan bool, 1), make(chan error, 1)
			f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
				working <- readRequest(from)
				send(c, sent)
				_, err := from.ReadByte()
				left <- err
			}))
			c, from := f.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}")
			if receive(t, working); sent != "" {
				must(from.ReadString('!'))
			}
			_ = c.Close()
			if err := receive(t, left); !errors.Is(err, io.EOF) {
				t.Errorf("the upstream saw %v, want EOF", err)
			}
			if cause := receive(t, f.ended).cause; !errors.Is(cause, context.Canceled) {
				t.Errorf("the tap saw %v, want %v", cause, context.Canceled)
			}
		})
	}
}

// A half-close looks like a close, and a client that has left must stop the engine at once.
func TestAClientThatHalfClosesHasLeft(t *testing.T) {
	working, left := make(chan bool, 1), make(chan error, 1)
	f := newFront(t, rawUpstream(t, func(_ net.Conn, from *bufio.Reader) {
		working <- readRequest(from)
		_, err := from.ReadByte()
		left <- err
	}))
	c, from := f.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}")
	receive(t, working)
	if err := c.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	checkEqual(t, "what the upstream read", receive(t, left), io.EOF)
	checkEqual(t, "the reply", string(must(io.ReadAll(from))), "")
	if tap := receive(t, f.ended); tap.status != 0 || !errors.Is(tap.cause, context.Canceled) {
		t.Errorf("the tap saw status %d and cause %v, want none and %v", tap.status, tap.cause, context.Canceled)
	}
}

func TestABrokenUploadIsTheClientsFault(t *testing.T) {
	f := newFront(t, rawUpstream(t, func(_ net.Conn, from *bufio.Reader) { readRequest(from) }))
	checkErrorReply(t, f.raw(t, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"), 400)
	receive(t, f.ended)
	c, _ := f.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf")
	_ = c.Close()
	if cause := receive(t, f.ended).cause; !errors.Is(cause, context.Canceled) {
		t.Errorf("a client left in mid-upload, and the cause is %v, want %v", cause, context.Canceled)
	}
}

// The client writes everything before it reads, as Python's do.
func TestAnEarlyErrorReplyToAnUploadGetsThrough(t *testing.T) {
	for _, reply := range []string{"Content-Length: 7\r\n\r\ntoo big", "Transfer-Encoding: chunked\r\n\r\n7\r\ntoo big\r\n0\r\n\r\n"} {
		f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
			must(http.ReadRequest(from))
			send(c, "HTTP/1.1 413 Too Large\r\n"+reply)
		}))
		for _, version := range []string{"1.1", "1.0"} {
			for _, sent := range []int{16e6, 16e6, 16e6, 3} { // the last waits for the reply
				c, from := f.dial(t, "POST / HTTP/"+version+"\r\nHost: a\r\nContent-Length: 16000000\r\n\r\n")
				if _, err := c.Write(make([]byte, sent)); err != nil {
					t.Fatalf("HTTP/%s, %.14s: writing %d bytes: %v", version, reply, sent, err)
				}
				if got := collect(http.ReadResponse(from, nil)); got.err != nil || got.status != 413 || got.body != "too big" {
					t.Fatalf("HTTP/%s, %.14s: after %d bytes got %v, want the whole 413", version, reply, sent, got)
				}
				_ = c.Close()
			}
		}
	}
}

func TestOnlyTheUpstreamIsEverReached(t *testing.T) {
	other := rawUpstream(t, func(net.Conn, *bufio.Reader) { t.Error("another host was reached") })
	f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) { send(w, r.RequestURI) })
	host := strings.TrimPrefix(other, "http://")
	for target, want := range map[string]string{other + "/a?b": "/a?b", "//" + host + "/a%2F": "//" + host + "/a%2F", other: "/"} {
		if got := f.raw(t, "GET "+target+" HTTP/1.1\r\nHost: "+host+"\r\n\r\n"); got.body != want {
			t.Errorf("%s: got %v, want the body %q", target, got, want)
		}
	}
	checkErrorReply(t, f.raw(t, "CONNECT "+host+" HTTP/1.1\r\nHost: "+host+"\r\n\r\n"), 405)
	checkErrorReply(t, f.raw(t, "GET http:"+host+" HTTP/1.1\r\nHost: a\r\n\r\n"), 400)
}

func TestALoopEnds(t *testing.T) {
	f := newFront(t, "http://placeholder", func(cfg *Config, s *httptest.Server) { cfg.Upstream.Host = s.Listener.Addr().String() })
	checkErrorReply(t, f.post(nil), 508)
}

type brokenTap struct{ in string }

func (b *brokenTap) fail(method string) {
	if b.in == method {
		panic("a bug in " + method)
	}
}

func (b *brokenTap) RequestBody([]byte, time.Duration)       { b.fail("RequestBody") }
func (b *brokenTap) ReplyHeader(int, http.Header, time.Time) { b.fail("ReplyHeader") }
func (b *brokenTap) ReplyBody([]byte, time.Time)             { b.fail("ReplyBody") }
func (b *brokenTap) Delivered(time.Time)                     { b.fail("Delivered") }
func (b *brokenTap) End(error, time.Time)                    { b.fail("End") }

func TestAPanicInATapHarmsNoRequest(t *testing.T) {
	for _, method := range []string{"Tap", "RequestBody", "ReplyHeader", "ReplyBody", "Delivered", "End"} {
		panics := make(chan error, 9)
		f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) { send(w, string(must(io.ReadAll(r.Body)))) }, func(cfg *Config, _ *httptest.Server) {
			cfg.OnTapPanic = func(err error) { panics <- err }
			cfg.Tap = func(*http.Request, time.Time) Tap {
				tap := &brokenTap{in: method}
				tap.fail("Tap")
				return tap
			}
		})
		if got := f.post(strings.NewReader("intact")); got.body != "intact" || got.err != nil {
			t.Errorf("%s: got %v, want the echo and no error", method, got)
		}
		if err := receive(t, panics); !strings.Contains(err.Error(), "a bug in "+method) || len(panics) > 0 {
			t.Errorf("%s: reported %v, and %d more; want this panic alone", method, err, len(panics))
		}
	}
}

// A clock is the time as a pool sees it.
type clock struct{ elapsed atomic.Int64 }

func (c *clock) now() time.Time          { return time.Unix(0, c.elapsed.Load()) }
func (c *clock) advance(d time.Duration) { c.elapsed.Add(int64(d)) }

// The upstream here loses every race: it drops a connection that it has given
// up on only once the next request is on it.
func TestAConnectionIsReusedOnlyWhenNoEngineClosesIt(t *testing.T) {
	const whole, stream = "Content-Length: 2\r\n\r\nok", "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
	for name, c := range map[string]struct {
		reply                string
		spacing, closesAfter time.Duration
		maxConnections       int32
	}{
		"llama.cpp after a stream":     {stream, time.Millisecond, 0, 20},
		"at the idle timeout":          {whole, 5 * time.Second, 5 * time.Second, 20},
		"just before the idle timeout": {whole, 4900 * time.Millisecond, 4900 * time.Millisecond, 20},
		"at a timeout that it names":   {"Keep-Alive: timeout=1, max=5\r\n" + whole, time.Second, time.Second, 20},
		"back to back":                 {whole, 0, 5 * time.Second, 1},
		"streams past the cooldown":    {stream, 2 * time.Second, 5 * time.Second, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var (
				time        clock
				connections atomic.Int32
			)
			f := newFront(t, rawUpstream(t, func(conn net.Conn, from *bufio.Reader) {
				connections.Add(1)
				for served, last := false, time.now(); readRequest(from) && (!served || time.now().Sub(last) < c.closesAfter); {
					served, last = true, time.now()
					send(conn, "HTTP/1.1 200 OK\r\n"+c.reply)
				}
			}))
			f.proxy.conns.now = time.now
			for range 20 {
				if got := f.post(strings.NewReader("{}")); got.body != "ok" {
					t.Fatalf("got %v, want the body ok", got)
				}
				receive(t, f.ended)
				time.advance(c.spacing)
			}
			if n := connections.Load(); n > c.maxConnections {
				t.Errorf("%d connections, want at most %d", n, c.maxConnections)
			}
		})
	}
}

func TestARequestIsNeverSentTwice(t *testing.T) {
	for _, request := range []string{"GET /", "POST /"} {
		var received atomic.Int32
		f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
			for readRequest(from) && received.Add(1) != 2 {
				send(c, "HTTP/1.1 204 No Content\r\n\r\n")
			}
		}))
		request += " HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\n\r\n"
		f.raw(t, request)
		receive(t, f.ended)
		if checkErrorReply(t, f.raw(t, request), 502); received.Load() != 2 {
			t.Errorf("the upstream got %d requests of 2", received.Load())
		}
	}
}

func TestARequestThatWasNotWrittenGetsANewConnection(t *testing.T) {
	f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(must(io.ReadAll(r.Body))) })
	f.post(strings.NewReader("first"))
	receive(t, f.ended)
	// From here on its writes fail, as they do once a peer has reset it.
	if err := f.proxy.conns.ready[0].CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if got := f.post(strings.NewReader("second")); got.body != "second" {
		t.Errorf("got %v, want the echo of the second request", got)
	}
}

func TestConcurrentRequestsKeepTheirOwnBytes(t *testing.T) {
	f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) {
		if body := string(must(io.ReadAll(r.Body))); len(body)%2 == 0 {
			send(w, body)
		} else {
			fmt.Fprint(w, body)
		}
	})
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			for i := range 50 {
				body := strings.Repeat(fmt.Sprint(client), 1+i*i*7)
				if got := f.post(strings.NewReader(body)); got.body != body {
					t.Errorf("sent %d bytes, got %d: %v", len(body), len(got.body), got.err)
				}
			}
		})
	}
	clients.Wait()
}

func TestAnEarlyReplyFreesTheUpstreamWhileTheUploadLingers(t *testing.T) {
	closed := make(chan bool, 1)
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		must(http.ReadRequest(from))
		send(c, wholeReply)
		_, _ = io.Copy(io.Discard, from)
		closed <- true
	}))
	c, from := f.dial(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nha")
	checkEqual(t, "the body", collect(http.ReadResponse(from, nil)).body, "ok")
	receive(t, closed)
	tap := receive(t, f.ended)
	send(c, "lf")
	checkClosed(t, from)
	tap.mu.Lock()
	defer tap.mu.Unlock()
	checkEqual(t, "the request that the tap saw", tap.request.String(), "half")
}

type closeSpy struct {
	io.Reader
	closed chan bool
}

func (c closeSpy) Close() error {
	c.closed <- true
	return nil
}

func TestAnEditorsBodyIsClosedOnce(t *testing.T) {
	serving, _ := keepAliveUpstream(t, wholeReply)
	for _, upstream := range []string{serving, rawUpstream(t, func(net.Conn, *bufio.Reader) {}), "unix:///no/such/socket"} {
		closed := make(chan bool, 9)
		f := newFront(t, upstream, func(cfg *Config, _ *httptest.Server) {
			cfg.Edit = func(r *http.Request, upstream http.RoundTripper) (*http.Response, Filter, error) {
				r.Body = closeSpy{r.Body, closed}
				reply, err := upstream.RoundTrip(r)
				return reply, nil, err
			}
		})
		f.post(strings.NewReader("{}"))
		receive(t, closed)
		checkEqual(t, upstream+": further closes", len(closed), 0)
	}
}
