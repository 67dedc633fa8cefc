package sweep

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/meter"
)

// simulated runs a subtest on a simulated clock, so that its times are exact and it does not wait.
func simulated(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// queueingEngine takes 1 s for a reply of 11 tokens, and so serves as many a second as it has slots.
func queueingEngine(slots int) *sim.Engine {
	return sim.New(sim.Config{Models: []sim.Model{{Name: "m", Step: 100 * time.Millisecond}}, Slots: slots, PrefillTPS: 1e9})
}

// gated lets gate answer a request in the engine's place.
func gated(engine http.Handler, gate func(w http.ResponseWriter, r *http.Request, body string) (answered bool)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); !gate(w, r, string(body)) {
			engine.ServeHTTP(w, r)
		}
	})
}

// A pipeListener stands in for sockets, on which a simulated clock cannot wait.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	l <- server
	return client, nil
}

// A result is what a sweep wrote and returned.
type result struct {
	report.Report
	*report.Group
	said string
	err  error
}

// sweepOf fills in a config, with targets of 5 tokens/s and 2 s, and runs it.
func sweepOf(ctx context.Context, t *testing.T, engine http.Handler, cfg Config) result {
	t.Helper()
	listener, server := make(pipeListener), &http.Server{Handler: engine}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	defer synctest.Wait() // for connections that were still being made

	var stdout, stderr bytes.Buffer
	cfg.URL, cfg.Model, cfg.Format, cfg.Stdout, cfg.Stderr = &url.URL{Scheme: "http", Host: "localhost"}, "m", report.JSON, &stdout, &stderr
	cfg.Warmup, cfg.Duration = cmp.Or(cfg.Warmup, 5*time.Second), cmp.Or(cfg.Duration, 30*time.Second)
	cfg.InputTokens, cfg.OutputTokens = 20, cmp.Or(cfg.OutputTokens, 11)
	cfg.Meter = meter.New(meter.Config{Targets: func(string) meter.Targets { return meter.Targets{OutputTPS: 5} }})
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	var r result
	r.err = runOver(ctx, cfg, &http.Transport{DialContext: listener.dial, DisableKeepAlives: true}, cfg.URL.String())
	if r.said = stderr.String(); stdout.Len() > 0 {
		if err := json.Unmarshal(stdout.Bytes(), &r.Report); err != nil {
			t.Fatal(err)
		}
		if len(r.Groups) != 1 {
			t.Fatalf("%d groups, want one", len(r.Groups))
		}
		r.Group = r.Groups[0]
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.said, r.err)
		}
	})
	return r
}

// says checks that the sweep wrote these, in this order.
func (r result) says(t *testing.T, parts ...string) {
	t.Helper()
	rest, found := r.said, false
	for _, part := range parts {
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("it did not say %q, or not in its place", part)
		}
	}
}

func (r result) omits(t *testing.T, part string) {
	t.Helper()
	if strings.Contains(r.said, part) {
		t.Errorf("it said %q", part)
	}
}

func within(t *testing.T, what string, got, least, most float64) {
	t.Helper()
	if !(got >= least && got <= most) {
		t.Errorf("%s is %v, want %v to %v", what, got, least, most)
	}
}
