package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// serveOnSocket returns the URL of a Unix socket that serves handler, but only as the host localhost.
func serveOnSocket(t *testing.T, handler http.Handler) string {
	dir := must(os.MkdirTemp("", "")) // the test's own directory may be too long for a socket
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path, mux := filepath.Join(dir, "v1"), http.NewServeMux()
	mux.Handle("localhost/", handler)
	s := &httptest.Server{Listener: must(net.Listen("unix", path)), Config: &http.Server{Handler: mux}}
	s.Start()
	t.Cleanup(s.Close)
	return "unix://" + path
}

func TestSweepOnASocket(t *testing.T) {
	e := newSweptEngine(t, nil)
	in := e.sweep(t, "-upstream", serveOnSocket(t, httputil.NewSingleHostReverseProxy(must(url.Parse(e.url)))), "-concurrency", "1")
	status := in.status()
	if stdout, stderr := in.said(); status != 0 || !strings.Contains(stderr, "Sweeping m at unix:///") {
		t.Errorf("status %d:\n%s%s", status, stdout, stderr)
	}
}
