//go:build linux

package pressure

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

func TestWhenDescriptorsRunOut(t *testing.T) {
	binary, prlimit := rig.Binary(t), rig.Tool(t, "prlimit")
	t.Run("at a limit that was known at the start", func(t *testing.T) {
		exhaustDescriptors(t, func(engine string) *rig.Proxy {
			return rig.StartProxy(t, prlimit, "--nofile=128", binary, "-upstream", engine)
		})
	})
	// A stream takes two descriptors, so these run out at the accept and at the dial.
	for _, limit := range []int{63, 64} {
		t.Run(fmt.Sprint("at a limit that was lowered to ", limit), func(t *testing.T) {
			exhaustDescriptors(t, func(engine string) *rig.Proxy {
				p := rig.StartProxy(t, binary, "-upstream", engine)
				rig.Run(t, exec.Command(prlimit, fmt.Sprint("--pid=", p.PID()), fmt.Sprint("--nofile=", limit)))
				return p
			})
		})
	}
}

func exhaustDescriptors(t *testing.T, start func(engine string) *rig.Proxy) {
	const requests = 60
	release := make(chan struct{})
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // so that the server sees its client leave
		sendNetworkEvents(w, networkEvent)
		select {
		case <-release:
			sendNetworkEvents(w, heldDone)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(engine.Close)
	p := start(engine.URL)

	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}
	var streams []io.Reader
	for range requests {
		reply, err := client.Post(p.URL+"/v1/chat/completions", "application/json", strings.NewReader(networkChat))
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		if reply.StatusCode == http.StatusOK {
			streams = append(streams, reply.Body)
		} else if body, _ := io.ReadAll(reply.Body); reply.StatusCode != http.StatusServiceUnavailable || !strings.Contains(string(body), "proxy_overloaded") {
			t.Fatalf("got %s: %s", reply.Status, body)
		}
	}
	for _, probe := range []string{"/healthz", "/readyz"} {
		if _, err := rig.Get(p.Admin + probe); err != nil {
			t.Error(err)
		}
	}

	close(release)
	for _, stream := range streams {
		if got, err := io.ReadAll(stream); err != nil || string(got) != networkStream {
			t.Errorf("a stream got %q and %v", got, err)
		}
	}
	p.AwaitRecords(t, requests)
	served, refused := p.Sum(t, "tpsproxy_requests_total", `outcome="ok"`), p.Sum(t, "tpsproxy_requests_total", `outcome="proxy_error"`)
	if int(served) != len(streams) || int(refused) != requests-len(streams) || served == 0 || refused == 0 {
		t.Errorf("%d of %d were served, and the counts are %v ok and %v proxy_error; want some of each", len(streams), requests, served, refused)
	}
	if err := checkNetworkChat(p, networkChat, http.StatusOK, networkStream); err != nil {
		t.Errorf("afterwards: %v", err)
	}
}
