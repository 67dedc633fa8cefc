package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const (
	get        = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	streamHead = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	streamEnd  = "0\r\n\r\n"
)

func chunk(data string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(data), data) }

// A streamer is an upstream that answers each request with a stream's head, and leaves the rest to the test.
type streamer struct {
	url         string
	started     chan net.Conn
	closed      chan bool // by the proxy
	connections atomic.Int32
}

func newStreamer(t *testing.T) *streamer {
	u := &streamer{started: make(chan net.Conn, 1000), closed: make(chan bool, 1000)}
	u.url = rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		for u.connections.Add(1); readRequest(from); {
			send(c, streamHead)
			u.started <- c
		}
		u.closed <- true
	})
	return u
}

// await returns both ends of the next stream, once the client has its head.
func (u *streamer) await(t *testing.T, client *bufio.Reader) (upstream net.Conn, reply *http.Response) {
	t.Helper()
	reply, err := http.ReadResponse(client, nil)
	if err != nil {
		t.Fatal(err)
	}
	return receive(t, u.started), reply
}

// finish ends the next stream, and checks that the client gets it whole.
func (u *streamer) finish(t *testing.T, f *front, client *bufio.Reader) {
	t.Helper()
	upstream, reply := u.await(t, client)
	send(upstream, chunk("ok")+streamEnd)
	if got := collect(reply, nil); got.body != "ok" || got.err != nil {
		t.Fatalf("got %v, want the body ok", got)
	}
	checkEqual(t, "the tap's cause", receive(t, f.ended).cause, nil)
}

func checkClosed(t *testing.T, client *bufio.Reader) {
	t.Helper()
	if b, err := client.ReadByte(); !errors.Is(err, io.EOF) {
		t.Errorf("the client read %q, %v; want a close", b, err)
	}
}

func TestBothConnectionsAreKeptAfterAStream(t *testing.T) {
	const post = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}"
	// What the client sends with its first request, during the reply, and after it.
	for name, sends := range map[string][3]string{
		"in turn":                   {post, "", post},
		"pipelined":                 {post + post, "", ""},
		"during the reply":          {post, post, ""},
		"in three parts":            {post + post[:20], post[20:30], post[30:]},
		"cut before its blank line": {post + get[:len(get)-4], "", "\r\n\r\n"},
		"with a blank line between": {post + "\r\n", "", post},
		"with a late blank line":    {post, "\r\n", post},
	} {
		t.Run(name, func(t *testing.T) {
			u := newStreamer(t)
			f := newFront(t, u.url)
			clock := f.stopClock()
			c, from := f.dial(t, sends[0])
			upstream, reply := u.await(t, from)
			send(c, sends[1])
			send(upstream, chunk("first")+streamEnd)
			checkEqual(t, "the first body", collect(reply, nil).body, "first")
			receive(t, f.ended)
			send(c, sends[2])
			u.finish(t, f, from)

			connections := u.connections.Load()
			for range 3 {
				clock.advance(cooldownAfterStream)
				send(c, get)
				u.finish(t, f, from)
			}
			checkEqual(t, "the connections to the upstream", u.connections.Load(), connections)
		})
	}
}

func TestAClientThatAskedForACloseGetsItAfterAStream(t *testing.T) {
	u := newStreamer(t)
	f := newFront(t, u.url)
	_, from := f.dial(t, "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"+get)
	u.finish(t, f, from)
	checkClosed(t, from)
}

func TestAnUpstreamThatSendsMoreThanItsReplyIsNotUsedAgain(t *testing.T) {
	u := newStreamer(t)
	f := newFront(t, u.url)
	c, from := f.dial(t, get)
	upstream, reply := u.await(t, from)
	send(upstream, chunk("first")+streamEnd+wholeReply)
	checkEqual(t, "the first body", collect(reply, nil).body, "first")
	receive(t, f.ended)
	receive(t, u.closed)
	send(c, get)
	u.finish(t, f, from)
}

func TestMalformedFramingBreaksBothConnections(t *testing.T) {
	for _, rest := range []string{"zz\r\n", "1\n!\r\n", "1\r\n!!\r\n", "0\r\nno colon\r\n\r\n", strings.Repeat("0", 5000)} {
		u := newStreamer(t)
		f := newFront(t, u.url)
		_, from := f.dial(t, get)
		upstream, _ := u.await(t, from) //nolint:bodyclose // the socket is read in its place
		send(upstream, chunk("ok")+rest+streamEnd+wholeReply)
		got := string(must(io.ReadAll(from)))
		if !strings.Contains(got, "ok") || strings.Contains(got, streamEnd) || strings.Contains(got, rest) {
			t.Errorf("%.20q: the client got %q, want the data and nothing from the fault on", rest, got)
		}
		if cause := receive(t, f.ended).cause; cause == nil || errors.Is(cause, context.Canceled) {
			t.Errorf("%.20q: the cause is %v, want the upstream's failure", rest, cause)
		}
		receive(t, u.closed)
	}
}

func TestAReplysHeadHasALimit(t *testing.T) {
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		readRequest(from)
		send(c, "HTTP/1.1 200 OK\r\nX-Long: "+strings.Repeat("x", maxReplyHead+1<<20))
	}))
	checkErrorReply(t, f.post(nil), 502)
	if cause := receive(t, f.ended).cause; !strings.Contains(cause.Error(), errLongHead.Error()) {
		t.Errorf("the cause is %v, want %v", cause, errLongHead)
	}
}

// A socket reports a reset once. A second read would find a clean end.
func TestAResetIsNotTheEndOfAReplyThatRunsToTheClose(t *testing.T) {
	reset := make(chan bool)
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		readRequest(from)
		send(c, "HTTP/1.0 200 OK\r\n\r\nhalf")
		<-reset
		_ = c.(*net.TCPConn).SetLinger(0)
	}))
	_, from := f.dial(t, get)
	reply := must(http.ReadResponse(from, nil))
	close(reset)
	if got := collect(reply, nil); got.err == nil || got.body != "half" {
		t.Errorf("got %v, want half and an error", got)
	}
}

func TestAPanicInAFilterBreaksOnlyItsReply(t *testing.T) {
	u := newStreamer(t)
	f := newFront(t, u.url, func(cfg *Config, s *httptest.Server) {
		filteredBy(func() Filter {
			return func(piece []byte, _ bool) []byte {
				if string(piece) == "bug" {
					panic(http.ErrAbortHandler) // which is not logged
				}
				return piece
			}
		})(cfg, s)
	})
	_, from := f.dial(t, get)
	upstream, reply := u.await(t, from)
	_, other := f.dial(t, get)
	send(upstream, chunk("bug"))
	if got := collect(reply, nil); got.err == nil || receive(t, f.ended).cause == nil {
		t.Errorf("got %v, want an error, and a cause for the tap", got)
	}
	u.finish(t, f, other)
}

func filteredBy(filter func() Filter) func(*Config, *httptest.Server) {
	return func(cfg *Config, _ *httptest.Server) {
		cfg.Edit = func(r *http.Request, upstream http.RoundTripper) (*http.Response, Filter, error) {
			reply, err := upstream.RoundTrip(r)
			return reply, filter(), err
		}
	}
}

// flood sends a stream that is far larger than the sockets' buffers. stuck is closed when
// a write has had to wait.
func flood(upstream net.Conn, size int64) (stuck chan bool) {
	stuck = make(chan bool)
	go func() {
		data, piece, waited := randomBytes(size), make([]byte, 50_000), false
		for n, _ := io.ReadFull(data, piece); n > 0; n, _ = io.ReadFull(data, piece) {
			for rest := []byte(chunk(string(piece[:n]))); len(rest) > 0; {
				_ = upstream.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
				n, err := upstream.Write(rest)
				if timeout, ok := errors.AsType[net.Error](err); err != nil && (!ok || !timeout.Timeout()) {
					return
				} else if rest = rest[n:]; err != nil && !waited {
					waited = true
					close(stuck)
				}
			}
		}
		_ = upstream.SetWriteDeadline(time.Time{})
		send(upstream, streamEnd)
	}()
	return stuck
}

const floodSize = 40 << 20

func TestASlowClientHoldsUpOnlyItself(t *testing.T) {
	u := newStreamer(t)
	f := newFront(t, u.url)
	c, slow := f.dial(t, get)
	upstream, reply := u.await(t, slow)
	defer reply.Body.Close()
	receive(t, flood(upstream, floodSize))

	_, other := f.dial(t, get)
	u.finish(t, f, other)
	checkEqual(t, "the slow client's digest", digest(reply.Body), digest(randomBytes(floodSize)))
	receive(t, f.ended)
	send(c, get)
	u.finish(t, f, slow)
}

func TestASlowClientThatLeavesCancelsTheUpstream(t *testing.T) {
	u := newStreamer(t)
	f := newFront(t, u.url)
	c, from := f.dial(t, get)
	upstream, _ := u.await(t, from) //nolint:bodyclose // the client leaves
	receive(t, flood(upstream, floodSize))
	_ = c.Close()
	receive(t, u.closed)
	checkEqual(t, "the cause", receive(t, f.ended).cause, context.Canceled)
}
