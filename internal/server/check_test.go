package server

import (
	"context"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/config"
)

func TestASilentUpstreamIsAProblem(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	got := tryUpstream(ctx, config.Upstream{URL: &url.URL{Scheme: "http", Host: listener.Addr().String()}}, nil)
	if !got.problem || !strings.Contains(got.text, "no answer") {
		t.Errorf("got %+v", got)
	}
}
