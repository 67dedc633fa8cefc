package proxy

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tpsproxy/tpsproxy/internal/server/listener"
	"github.com/tpsproxy/tpsproxy/internal/server/testpaths"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(testpaths.Both{M: m}) }

// waitTimeout turns a hang into a failure. No test waits it out to pass.
const waitTimeout = 30 * time.Second

// A front is a proxy on a loopback port, with what its taps saw.
type front struct {
	*httptest.Server
	proxy  *Proxy
	ended  chan *spy
	client *http.Client

	// These are set if it runs in the command's own server.
	own      *listener.Server
	cutShort context.CancelCauseFunc
	// requests shows the race detector that a request follows its sending. It cannot see that server's reads.
	requests atomic.Int64
}

func newFront(t *testing.T, upstream string, options ...func(*Config, *httptest.Server)) *front {
	t.Helper()
	return newFrontOn(t, testpaths.Fast(), upstream, options...)
}

// newFrontOn runs the proxy in the command's own server for the fast path, unless an option needs another.
func newFrontOn(t *testing.T, fast bool, upstream string, options ...func(*Config, *httptest.Server)) *front {
	t.Helper()
	f := &front{Server: httptest.NewUnstartedServer(nil), ended: make(chan *spy, 10_000)}
	cfg := Config{
		Upstream: must(url.Parse(upstream)),
		Tap:      func(*http.Request, time.Time) Tap { return &spy{ended: f.ended} },
	}
	for _, option := range options {
		option(&cfg, f.Server)
	}
	f.proxy = must(New(cfg))
	f.Config.Handler, f.Config.DisableGeneralOptionsHandler = f.proxy, true
	t.Cleanup(f.proxy.Close)
	_, wrapped := f.Listener.(wrappingListener)
	switch {
	case f.EnableHTTP2:
		f.StartTLS()
		f.client = f.Client()
		t.Cleanup(f.Close)
	case fast && !wrapped:
		f.startOwnServer(t)
	default:
		f.Start()
		f.client = f.Client()
		t.Cleanup(f.Close)
	}
	f.client.Timeout = waitTimeout
	f.client.Transport.(*http.Transport).DisableCompression = true
	f.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return f
}

func (f *front) startOwnServer(t *testing.T) {
	ctx := context.Background()
	if f.Config.BaseContext != nil {
		ctx = f.Config.BaseContext(f.Listener)
	}
	ctx, f.cutShort = context.WithCancelCause(ctx)
	f.own = listener.New(f.Listener, listener.Config{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f.requests.Load()
			f.proxy.ServeHTTP(w, r)
		}),
		Context: ctx, Detach: true, HTTP2: true, HeaderTimeout: waitTimeout, MaxConnections: 10_000, MaxExcess: 1,
	})
	f.own.Start(make(chan error, 1))
	f.URL, f.client = "http://"+f.Listener.Addr().String(), &http.Client{Transport: new(http.Transport)}
	t.Cleanup(func() {
		f.client.CloseIdleConnections()
		f.cutShort(http.ErrServerClosed)
		f.own.Close()
		ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
		defer cancel()
		if !f.own.Drain(ctx, 0) {
			t.Error("a request outlasted its server")
		}
	})
}

// newFrontFor puts a proxy in front of a handler.
func newFrontFor(t *testing.T, upstream http.HandlerFunc, options ...func(*Config, *httptest.Server)) *front {
	back := httptest.NewServer(upstream)
	t.Cleanup(back.Close)
	return newFront(t, back.URL, options...)
}

// rawUpstream serves each connection by hand, and returns its URL.
func rawUpstream(t *testing.T, serve func(net.Conn, *bufio.Reader)) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	var all sync.WaitGroup
	all.Go(func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			all.Go(func() {
				defer c.Close()
				_ = c.SetDeadline(time.Now().Add(waitTimeout))
				serve(c, bufio.NewReader(c))
			})
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		all.Wait()
	})
	return "http://" + l.Addr().String()
}

// readRequest reads a request and its body, and reports whether there was one.
func readRequest(from *bufio.Reader) bool {
	r, err := http.ReadRequest(from)
	if err == nil {
		_, err = io.Copy(io.Discard, r.Body)
	}
	return err == nil
}

// dial sends text on a new connection.
func (f *front) dial(t *testing.T, text string) (net.Conn, *bufio.Reader) {
	f.requests.Add(1)
	c := must(net.Dial("tcp", f.Listener.Addr().String()))
	t.Cleanup(func() { _ = c.Close() })
	_ = c.SetDeadline(time.Now().Add(waitTimeout))
	send(c, text)
	return c, bufio.NewReader(c)
}

// A result is a reply that has been read to its end.
type result struct {
	status          int
	header, trailer http.Header
	body            string
	err             error
}

// String shows the error's text, where %+v would show its address.
func (r result) String() string {
	return fmt.Sprintf("status %d, header %v, trailer %v, body %q, error %v", r.status, r.header, r.trailer, r.body, r.err)
}

func collect(reply *http.Response, err error) result {
	if err != nil {
		return result{err: err}
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return result{reply.StatusCode, reply.Header, reply.Trailer, string(body), err}
}

func (f *front) raw(t *testing.T, request string) result {
	_, from := f.dial(t, request)
	return collect(http.ReadResponse(from, nil))
}

func (f *front) post(body io.Reader) result {
	f.requests.Add(1)
	return collect(f.client.Post(f.URL, "text/plain", body))
}

// send writes and flushes. The test at the other end notices a failure.
func send(w io.Writer, text string) {
	_, _ = io.WriteString(w, text)
	if f, ok := w.(http.Flusher); ok {
		f.Flush()
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func checkEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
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

// A spy is a tap that keeps the start of what it is shown.
type spy struct {
	mu             sync.Mutex
	request, reply bytes.Buffer
	status         int
	cause          error
	ended          chan *spy
}

func (s *spy) keep(into *bytes.Buffer, p []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if into.Len() < 1<<16 {
		into.Write(p)
	}
}

func (s *spy) RequestBody(p []byte, _ time.Duration)              { s.keep(&s.request, p) }
func (s *spy) ReplyHeader(status int, _ http.Header, _ time.Time) { s.status = status }
func (s *spy) ReplyBody(p []byte, _ time.Time)                    { s.keep(&s.reply, p) }
func (*spy) Delivered(time.Time)                                  {}

func (s *spy) End(cause error, _ time.Time) {
	s.cause = cause
	s.ended <- s
}
