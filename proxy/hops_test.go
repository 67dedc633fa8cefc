package proxy

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/textproto"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func TestAStreamToAnHTTP10ClientAsksNotToBeBuffered(t *testing.T) {
	const chunked = "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
	for _, c := range []struct{ version, reply, want string }{
		{"1.0", chunked, "no"},
		{"1.0", "Content-Type: text/event-stream\r\nContent-Length: 2\r\n\r\nok", "no"},
		{"1.0", "X-Accel-Buffering: yes\r\n" + chunked, "yes"},
		{"1.0", "Content-Length: 2\r\n\r\nok", ""},
		{"1.1", chunked, ""},
	} {
		upstream, _ := keepAliveUpstream(t, "HTTP/1.1 200 OK\r\n"+c.reply)
		got := newFront(t, upstream).raw(t, "GET / HTTP/"+c.version+"\r\nHost: a\r\n\r\n")
		if got.status != 200 || strings.Join(got.header["X-Accel-Buffering"], ",") != c.want {
			t.Errorf("HTTP/%s, %q: got %v, want X-Accel-Buffering %q", c.version, c.reply, got, c.want)
		}
	}
}

func TestAnHTTP10ClientGetsNoInterimReply(t *testing.T) {
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		checkEqual(t, "the request's Upgrade", must(http.ReadRequest(from)).Header.Get("Upgrade"), "")
		send(c, "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"+wholeReply)
	}))
	if got := f.raw(t, "GET / HTTP/1.0\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"); got.body != "ok" || got.header["Link"] != nil {
		t.Errorf("got %v, want only the final reply", got)
	}
}

func TestASwitchThatWasNotAskedFor(t *testing.T) {
	const websocket = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
	for name, c := range map[string]struct{ request, reply string }{
		"no upgrade":            {"1.1\r\n", websocket},
		"no upgrade either way": {"1.1\r\n", ""},
		"only half asked":       {"1.1\r\nUpgrade: websocket\r\n", websocket},
		"HTTP/1.0":              {"1.0\r\n" + websocket, websocket},
		"another protocol":      {"1.1\r\n" + websocket, "Connection: Upgrade\r\nUpgrade: h2c\r\n"},
		"only half answered":    {"1.1\r\n" + websocket, "Upgrade: websocket\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			left, statuses := make(chan error, 1), make(chan int, 9)
			f := newFront(t, rawUpstream(t, func(conn net.Conn, from *bufio.Reader) {
				readRequest(from)
				send(conn, "HTTP/1.1 101 Switching Protocols\r\n"+c.reply+"\r\n")
				_, err := from.ReadByte()
				left <- err
			}), func(cfg *Config, _ *httptest.Server) {
				cfg.Tap = func(*http.Request, time.Time) Tap { return &statusTap{statuses: statuses} }
			})
			checkErrorReply(t, f.raw(t, "GET / HTTP/"+c.request+"Host: a\r\n\r\n"), 502)
			checkEqual(t, "the first status that the tap saw", receive(t, statuses), 502)
			checkEqual(t, "what the upstream read", receive(t, left), io.EOF)
		})
	}
}

type statusTap struct {
	brokenTap
	statuses chan<- int
}

func (s *statusTap) ReplyHeader(status int, _ http.Header, _ time.Time) { s.statuses <- status }

func TestForwardingHeadersThatConnectionNamesAreDropped(t *testing.T) {
	f := newFrontFor(t, func(_ http.ResponseWriter, r *http.Request) {
		if want := (http.Header{"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {"kept"}}); !reflect.DeepEqual(r.Header, want) {
			t.Errorf("the headers are %v, want %v", r.Header, want)
		}
	})
	got := f.raw(t, "GET / HTTP/1.1\r\nHost: a\r\nConnection: close, forwarded\r\nConnection: X-Forwarded-For ,x-forwarded-proto\r\n"+
		"Forwarded: for=x\r\nX-Forwarded-For: 10.0.0.1\r\nX-Forwarded-Proto: https\r\nX-Forwarded-Host: kept\r\n\r\n")
	checkEqual(t, "the status", got.status, 200)
}

// oneByteConn cuts every line of a reply between reads.
type oneByteConn struct{ net.Conn }

func (c oneByteConn) Read(p []byte) (int, error) { return iotest.OneByteReader(c.Conn).Read(p) }

func TestReplyHeadersThatConnectionNamesAreDropped(t *testing.T) {
	const named = "X-Hop: 1\r\nKeep-Alive: timeout=5\r\nX-Kept: 1\r\n"
	for _, connection := range []string{
		"Connection: X-Hop\r\n", "Connection: close, X-Hop\r\n", "connection: x-hop\nCONNECTION:close\n", "Connection: close,\r\n X-Hop\r\n",
		"X-Long: " + strings.Repeat("x", 8<<10) + "\r\nConnection: close, X-Hop\r\n",
	} {
		for _, cut := range []bool{false, true} {
			// What one reply names is no concern of the other's, nor what a body seems to.
			const body = "Connection: X-Kept\r\n"
			f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
				readRequest(from)
				send(c, "HTTP/1.1 103 Early Hints\r\nConnection: X-Early\r\nX-Late: 1\r\n"+connection+named+"\r\n"+
					"HTTP/1.1 200 OK\r\nConnection: X-Late\r\nX-Early: 1\r\nContent-Length: 20\r\n"+connection+named+"\r\n"+body)
			}))
			if cut {
				f.proxy.conns.dialer.dialSocket = func(ctx context.Context, network, address string) (net.Conn, error) {
					return oneByteConn{must(dialTCP(ctx, network, address))}, nil
				}
			}
			_, from := f.dial(t, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
			for _, want := range []textproto.MIMEHeader{
				{"X-Kept": {"1"}, "X-Late": {"1"}}, {"X-Kept": {"1"}, "X-Early": {"1"}, "Content-Length": {"20"}},
			} {
				status, got := readRawHead(from)
				if delete(got, "X-Long"); !reflect.DeepEqual(got, want) {
					t.Errorf("%.40q, cut %t: %s has %v, want %v", connection, cut, status, got, want)
				}
			}
		}
	}
}

// readRawHead keeps a Connection header, which http.ReadResponse may not.
func readRawHead(from *bufio.Reader) (status string, header textproto.MIMEHeader) {
	r := textproto.NewReader(from)
	return must(r.ReadLine()), must(r.ReadMIMEHeader())
}

func TestHeadersThatTheServerSetOutlastAnInterimReply(t *testing.T) {
	upstream, _ := keepAliveUpstream(t, "HTTP/1.1 103 Early Hints\r\n\r\n"+wholeReply)
	p := newFront(t, upstream).proxy
	outer := &front{Server: httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		p.ServeHTTP(w, r)
	}))}
	defer outer.Close()
	_, from := outer.dial(t, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	for _, want := range []string{"", "close"} {
		status, header := readRawHead(from)
		checkEqual(t, "Connection in "+status, header.Get("Connection"), want)
	}
}

func TestASwitchLosesTheHeadersThatConnectionNames(t *testing.T) {
	upstream, _ := keepAliveUpstream(t, "HTTP/1.1 101 Switching\r\nConnection: upgrade, X-Hop\r\nUpgrade: WebSocket\r\nX-Hop: 1\r\nX-Kept: 1\r\n\r\n")
	_, from := newFront(t, upstream).dial(t, "GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n")
	want := textproto.MIMEHeader{"Connection": {"Upgrade"}, "Upgrade": {"WebSocket"}, "X-Kept": {"1"}}
	if status, got := readRawHead(from); !reflect.DeepEqual(got, want) {
		t.Errorf("%s has %v, want %v", status, got, want)
	}
}
