package proxy

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func listenUnix(t *testing.T) *net.UnixListener {
	dir := must(os.MkdirTemp("", "")) // the test's own directory may be too long for a socket
	l := must(net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "engine.sock")}))
	_ = l.SetDeadline(time.Now().Add(waitTimeout))
	t.Cleanup(func() {
		_ = l.Close()
		_ = os.RemoveAll(dir)
	})
	return l
}

func TestAnUpstreamOnAUnixSocket(t *testing.T) {
	back := &httptest.Server{Listener: listenUnix(t), Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "http://"+r.Host+"/moved?q")
		send(w, r.Host+" "+r.RequestURI)
	})}}
	back.Start()
	defer back.Close()
	path := back.Listener.Addr().String()
	const request = "GET /v1/a%2Fb?q HTTP/1.1\r\nHost: public.example\r\n\r\n"
	for preserve, host := range map[bool]string{false: "localhost", true: "public.example"} {
		got := newFront(t, "unix://"+path, func(cfg *Config, _ *httptest.Server) { cfg.PreserveHost = preserve }).raw(t, request)
		checkEqual(t, "the host and target", got.body, host+" /v1/a%2Fb?q")
		checkEqual(t, "the location", got.header.Get("Location"), "http://public.example/moved?q")
	}

	back.Close()
	f := newFront(t, "unix://"+path)
	checkErrorReply(t, f.raw(t, request), 502)
	if cause := receive(t, f.ended).cause; !strings.HasPrefix(cause.Error(), "upstream "+path+": ") {
		t.Errorf("the cause is %v, want it to name %s", cause, path)
	}
}

func TestAnUpstreamOverTLS(t *testing.T) {
	back := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { send(w, r.Proto) }))
	back.Config.ErrorLog = log.New(io.Discard, "", 0)
	back.StartTLS()
	defer back.Close()
	f := newFront(t, back.URL, func(cfg *Config, _ *httptest.Server) {
		cfg.TLS = back.Client().Transport.(*http.Transport).TLSClientConfig
	})
	checkEqual(t, "the protocol", f.post(nil).body, "HTTP/1.1")
	checkErrorReply(t, newFront(t, back.URL).post(nil), 502) // its certificate is not trusted
}

func TestABadConfigIsRefused(t *testing.T) {
	for _, cfg := range []Config{
		{},
		{Upstream: &url.URL{Scheme: "unix"}},
		{Upstream: &url.URL{Scheme: "unix", Host: "run", Path: "/engine.sock"}},
		{Upstream: &url.URL{Scheme: "http", Path: "/engine.sock"}},
		{Upstream: &url.URL{Scheme: "http", Host: "engine"}, MaxConnections: -1},
	} {
		if _, err := New(cfg); err == nil {
			t.Errorf("%v with %d connections was taken", cfg.Upstream, cfg.MaxConnections)
		}
	}
}
