package listener

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tpsproxy/tpsproxy/internal/server/testcert"
)

func TestMain(m *testing.M) {
	// After a refusal, net/http sleeps for half a second before it closes.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait"))
}

// waitTimeout turns a hang into a failure. No test waits it out to pass.
const waitTimeout = 30 * time.Second

const get = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"

// A fixture is a running server. Its handler answers 200, but holds a request to /hold,
// with its body unread, until it is released or its client leaves.
type fixture struct {
	*Server
	t             *testing.T
	refusals      chan int
	held, release chan bool
	left          chan bool
}

func start(t *testing.T, cfg Config) *fixture {
	f := &fixture{t: t, refusals: make(chan int, 100), held: make(chan bool, 100), release: make(chan bool), left: make(chan bool, 100)}
	cfg.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/hold" {
			n, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, n, r.TLS != nil)
			return
		}
		if r.ContentLength == 0 {
			w.WriteHeader(http.StatusOK)
			_ = http.NewResponseController(w).Flush()
		}
		f.held <- true
		select {
		case <-f.release:
			fmt.Fprint(w, "released")
		case <-r.Context().Done():
			f.left <- true
		}
	})
	cfg.OverLimit = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	cfg.OnRefusal = func(status int, _ string) { f.refusals <- status }
	cfg.ErrorLog = log.New(t.Output(), "", 0)
	cfg.Context, cfg.HTTP2, cfg.MaxExcess = t.Context(), true, 2
	if cfg.MaxConnections == 0 {
		cfg.MaxConnections = 100
	}
	if cfg.HeaderTimeout == 0 {
		cfg.HeaderTimeout = time.Hour
	}
	f.Server = New(must(net.Listen("tcp", "127.0.0.1:0")), cfg)
	f.Start(make(chan error, 1))
	t.Cleanup(f.Close)
	return f
}

// overBoth runs a test in the clear and over TLS.
func overBoth(t *testing.T, cfg Config, test func(*testing.T, *fixture)) {
	t.Run("plain", func(t *testing.T) { test(t, start(t, cfg)) })
	t.Run("TLS", func(t *testing.T) {
		cfg.TLS = serverTLS(t)
		test(t, start(t, cfg))
	})
}

func serverTLS(t *testing.T) *tls.Config {
	chain, key := testcert.New(t, time.Now().Add(time.Hour))
	return &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair([]byte(chain), []byte(key)))}}
}

// age makes it seem that every connection was accepted or fell idle an hour ago.
func (f *fixture) age() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for c := range f.conns {
		c.since = c.since.Add(-time.Hour)
	}
}

// awaitIdle waits for the server to have n idle connections, of which it tells no client.
func (f *fixture) awaitIdle(n int) {
	f.t.Helper()
	for deadline := time.Now().Add(waitTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		f.mu.Lock()
		idle := f.idle.Len()
		f.mu.Unlock()
		if idle == n {
			return
		}
	}
	f.t.Fatalf("there are never %d idle connections", n)
}

func (f *fixture) drain(grace time.Duration) <-chan bool {
	f.StopKeepAlives()
	drained := make(chan bool, 1)
	go func() { drained <- f.Drain(f.t.Context(), grace) }()
	f.accepting.Wait()
	return drained
}

type client struct {
	net.Conn
	t       *testing.T
	socket  *net.TCPConn
	replies *bufio.Reader
}

func (f *fixture) dial() *client {
	socket := must(net.Dial("tcp", f.socket.Addr().String())).(*net.TCPConn)
	f.t.Cleanup(func() { _ = socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(waitTimeout))
	c := &client{Conn: socket, t: f.t, socket: socket}
	if f.cfg.TLS != nil {
		secure := tls.Client(socket, &tls.Config{InsecureSkipVerify: true})
		if err := secure.Handshake(); err != nil {
			f.t.Fatal(err)
		}
		c.Conn = secure
	}
	c.replies = bufio.NewReader(c.Conn)
	return c
}

// begin sends a request and returns the reply's head.
func (c *client) begin(request string) *http.Response {
	c.t.Helper()
	_, _ = io.WriteString(c, request) // the server may refuse it before its end
	reply, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	return reply
}

// expect sends a request, and checks the reply's status and whether it closes the connection.
func (c *client) expect(request string, status int, closes bool) {
	c.t.Helper()
	reply := c.begin(request)
	defer reply.Body.Close()
	_, _ = io.Copy(io.Discard, reply.Body) // a refusal may end in a reset
	if reply.StatusCode != status || reply.Close != closes {
		c.t.Errorf("got %s and close=%t, want %d and %t", reply.Status, reply.Close, status, closes)
	}
}

func (c *client) expectClosed() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.replies); len(rest) > 0 || err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		c.t.Errorf("got %q and %v, want a silent close", rest, err)
	}
}

func (f *fixture) http2Client() (*http.Client, string) {
	protocols, scheme := new(http.Protocols), "http://"
	if protocols.SetUnencryptedHTTP2(true); f.cfg.TLS != nil {
		protocols.SetHTTP2(true)
		scheme = "https://"
	}
	transport := &http.Transport{Protocols: protocols, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, MaxConnsPerHost: 1}
	f.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: waitTimeout}, scheme + f.socket.Addr().String()
}

func TestWhatTheServerRefusesIsCounted(t *testing.T) {
	overBoth(t, Config{}, func(t *testing.T, f *fixture) {
		for request, status := range map[string]int{
			"utter-nonsense\r\n\r\n":                                         400,
			"GET / HTTP/1.1\r\n\r\n":                                         400,
			"GET / HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n":        400,
			"GET / HTTP/1.1\r\nHost: a\r\nExpect: more\r\n\r\n":              417,
			"GET / HTTP/1.1\r\nA: " + strings.Repeat("a", 270<<10):           431,
			"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: other\r\n\r\n": 501,
			"GET / HTTP/3.0\r\nHost: a\r\n\r\n":                              505,
		} {
			fresh, used := f.dial(), f.dial()
			used.expect(get, 200, false)
			for _, c := range []*client{fresh, used} {
				c.expect(request, status, true)
				equal(t, "the status counted", receive(t, f.refusals), status)
			}
		}
		pipelined := f.dial()
		pipelined.expect(get+"nonsense\r\n\r\n", 200, false)
		pipelined.expect("", 400, true)
		equal(t, "the status counted", receive(t, f.refusals), 400)
		equal(t, "other refusals", len(f.refusals), 0)
	})
}

func TestAGoodRequestIsNeverRefused(t *testing.T) {
	overBoth(t, Config{}, func(t *testing.T, f *fixture) {
		c := f.dial()
		for range 2000 { // for the times that net/http's watch on the client starts before the handler
			c.expect(get+get, 200, false)
			c.expect("", 200, false)
		}
		equal(t, "refusals", len(f.refusals), 0)
	})
}

func TestBadHTTP2IsCounted(t *testing.T) {
	f := start(t, Config{})
	const pingInPlaceOfSettings = "\x00\x00\x08\x06\x00\x00\x00\x00\x00" + "12345678"
	fmt.Fprint(f.dial(), "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"+pingInPlaceOfSettings)
	equal(t, "the status counted", receive(t, f.refusals), 400)
}

func TestFailedHandshakes(t *testing.T) {
	f := start(t, Config{TLS: serverTLS(t)})
	check := must(net.Dial("tcp", f.socket.Addr().String()))
	f.awaitIdle(1)
	_ = check.Close()
	f.awaitIdle(0)
	equal(t, "refusals of a client that only connects", len(f.refusals), 0)

	reply := must(http.Get("http://" + f.socket.Addr().String()))
	defer reply.Body.Close()
	equal(t, "the status of plain HTTP", reply.StatusCode, 400)
	equal(t, "the status counted", receive(t, f.refusals), 400)
}

func TestTheHeaderTimeoutRunsFromTheFirstByte(t *testing.T) {
	overBoth(t, Config{HeaderTimeout: 500 * time.Millisecond}, func(t *testing.T, f *fixture) {
		spare, used := f.dial(), f.dial()
		used.expect("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\na", 200, false)
		f.awaitIdle(2)
		fmt.Fprint(used, "\r\n") // which is not the start of a request
		var slow []*client
		for _, start := range []string{"G", "PRI * HTTP", "GET / HTTP/1.1\r\nHo", "GET / HTTP/1.1\r\nHost: a\r\n"} {
			slow = append(slow, f.dial())
			fmt.Fprint(slow[len(slow)-1], start)
		}
		for _, c := range slow {
			c.expectClosed()
			equal(t, "the status counted", receive(t, f.refusals), 408)
		}
		spare.expect(get, 200, false)
		used.expect(get, 200, false)
		equal(t, "other refusals", len(f.refusals), 0)
	})
}

func TestTheLimitOnConnections(t *testing.T) {
	overBoth(t, Config{MaxConnections: 2}, func(t *testing.T, f *fixture) {
		busy, idle := f.dial(), f.dial()
		stream := busy.begin("GET /hold HTTP/1.1\r\nHost: a\r\n\r\n")
		defer stream.Body.Close()
		idle.expect(get, 200, false)
		f.awaitIdle(1)
		f.mu.Lock()
		f.idle.Front().Value.(*conn).since = time.Now().Add(time.Minute) // however slowly the test runs
		f.mu.Unlock()

		for range 5 { // more than MaxExcess, and they never send
			silent := must(net.Dial("tcp", f.socket.Addr().String()))
			defer silent.Close()
		}
		f.dial().expect(get, 503, true)
		for range 3 {
			equal(t, "the status counted for a silent connection", receive(t, f.refusals), 503)
		}

		early := f.dial()
		f.age()
		early.expect(get, 200, false)
		idle.expectClosed()
		close(f.release)
		must(io.ReadAll(stream.Body))
	})
}

func TestAPlaceThatIsJustBeingFreedIsWaitedFor(t *testing.T) {
	f := start(t, Config{MaxConnections: 1})
	refused := 0
	for range 200 {
		c := f.dial()
		reply := c.begin(get)
		if _, _ = reply.Body.Close(), c.Close(); reply.StatusCode != http.StatusOK {
			refused++
		}
	}
	if refused > 4 { // a busy machine may outlast the wait
		t.Errorf("%d of 200 connections were refused, though each came after the last had closed", refused)
	}
}

func TestAReplyThatStartsDuringADrainCloses(t *testing.T) {
	f := start(t, Config{})
	c := f.dial()
	fmt.Fprint(c, "POST /hold HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\na")
	receive(t, f.held)
	f.StopKeepAlives()
	close(f.release)
	c.expect("", 200, true)
}

func TestADrainLetsEachClientSendAgain(t *testing.T) {
	overBoth(t, Config{}, func(t *testing.T, f *fixture) {
		streaming, idle, spare, silent := f.dial(), f.dial(), f.dial(), f.dial()
		stream := streaming.begin("GET /hold HTTP/1.1\r\nHost: a\r\n\r\n")
		defer stream.Body.Close()
		idle.expect(get, 200, false)
		f.awaitIdle(3)

		drained := f.drain(time.Minute)
		if c, err := net.Dial("tcp", f.socket.Addr().String()); err == nil {
			t.Errorf("a new connection is accepted, and closes with %v", c.Close())
		}
		close(f.release)
		must(io.ReadAll(stream.Body))
		for _, c := range []*client{streaming, idle, spare} {
			c.expect(get, 200, true)
			c.expectClosed()
		}
		equal(t, "drained with a connection open", len(drained), 0)
		f.age()
		silent.expectClosed()
		equal(t, "drained", receive(t, drained), true)
		equal(t, "refusals", len(f.refusals), 0)
	})
}

func TestADrainOfHTTP2(t *testing.T) {
	overBoth(t, Config{}, func(t *testing.T, f *fixture) {
		client, url := f.http2Client()
		stream := must(client.Get(url + "/hold"))
		defer stream.Body.Close()
		idle, _ := f.http2Client()
		reply := must(idle.Get(url))
		defer reply.Body.Close()
		equal(t, "the reply", string(must(io.ReadAll(reply.Body))), fmt.Sprint(0, f.cfg.TLS != nil))
		equal(t, "its version", reply.ProtoMajor, 2)

		drained := f.drain(time.Hour)
		f.awaitIdle(0) // GOAWAY has closed the idle one
		close(f.release)
		must(io.ReadAll(stream.Body))
		equal(t, "drained", receive(t, drained), true)
	})
}

func TestADrainClosesIdleHTTP2BesideABusyHTTP1(t *testing.T) {
	overBoth(t, Config{}, func(t *testing.T, f *fixture) {
		overHTTP1 := f.dial().begin("GET /hold HTTP/1.1\r\nHost: a\r\n\r\n")
		defer overHTTP1.Body.Close()
		busy, url := f.http2Client()
		overHTTP2 := must(busy.Get(url + "/hold"))
		defer overHTTP2.Body.Close()
		idle, _ := f.http2Client()
		reply := must(idle.Get(url))
		defer reply.Body.Close()
		must(io.ReadAll(reply.Body))
		f.awaitIdle(1)

		drained := f.drain(0)
		f.awaitIdle(0)
		close(f.release)
		equal(t, "the stream", string(must(io.ReadAll(overHTTP2.Body))), "released")
		equal(t, "drained", receive(t, drained), true)
		equal(t, "refusals", len(f.refusals), 0)
	})
}

func TestADrainGivesUpWithItsContext(t *testing.T) {
	f := start(t, Config{})
	stream := f.dial().begin("GET /hold HTTP/1.1\r\nHost: a\r\n\r\n")
	defer stream.Body.Close()
	defer close(f.release)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	equal(t, "drained", f.Drain(ctx, 0), false)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestUnreadUploadsDoNotHoldUpTheirNeighbours(t *testing.T) {
	f := start(t, Config{})
	client, url := f.http2Client()
	for range 20 {
		go func() {
			if reply, err := client.Post(url+"/hold", "", zeros{}); err == nil {
				_ = reply.Body.Close()
			}
		}()
		receive(t, f.held)
	}
	reply := must(client.Post(url, "", io.LimitReader(zeros{}, 8<<20)))
	defer reply.Body.Close()
	equal(t, "the reply", string(must(io.ReadAll(reply.Body))), "8388608 false")
	close(f.release)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(waitTimeout):
		t.Fatal("nothing arrived")
	}
	return v
}
