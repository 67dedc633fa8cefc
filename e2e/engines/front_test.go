package engines

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

// A frontProxy is a reverse proxy that operators put before an engine. Its
// configuration has only what it needs to start, in a directory of its own.
type frontProxy struct{ command, config string }

var frontProxies = map[string]frontProxy{
	"nginx": {"nginx -p DIR -e stderr -c CONFIG", `
daemon off; master_process off; pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {
    listen LISTEN;
    location / { proxy_pass http://UPSTREAM; }
  }
}`},
	"HAProxy": {"haproxy -db -f CONFIG", `
global
  maxconn 100
defaults
  mode http
  timeout connect 5s
  timeout client 50s
  timeout server 50s
listen llm
  bind LISTEN
  server engine UPSTREAM
`},
	"Caddy": {"caddy run --adapter caddyfile --config CONFIG", `
{
  admin off
}
http://LISTEN {
  bind 127.0.0.1
  reverse_proxy UPSTREAM
}`},
}

// start returns the front's URL.
func (f frontProxy) start(t *testing.T, upstream string) string {
	dir, addr := t.TempDir(), rig.FreeAddr(t)
	config := filepath.Join(dir, "config")
	fill := strings.NewReplacer("LISTEN", addr, "UPSTREAM", strings.TrimPrefix(upstream, "http://"), "CONFIG", config, "DIR", dir)
	if err := os.WriteFile(config, []byte(fill.Replace(f.config)), 0o600); err != nil {
		t.Fatal(err)
	}
	words := strings.Fields(f.command)
	for i := range words {
		words[i] = fill.Replace(words[i])
	}
	cmd := exec.Command(rig.Tool(t, words[0]), words[1:]...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	rig.Start(t, cmd)
	rig.AwaitOK(t, "http://"+addr+"/health")
	return "http://" + addr
}

// pacedEvents is how many events of a stream a pacer sends one at a time.
const pacedEvents = 8

// A pacer passes an engine's bytes on unchanged, but holds each of a stream's
// first chunks until the client has the events before it. So a hop that buffers
// stops the stream, however fast the engine and the machine are.
type pacer struct {
	url      string
	received chan bool // one for each event that the client has
	giveUp   chan bool
}

func startPacer(t *testing.T, engine string) *pacer {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	p := &pacer{url: "http://" + l.Addr().String(), received: make(chan bool, pacedEvents), giveUp: make(chan bool)}
	go func() {
		for front, err := l.Accept(); err == nil; front, err = l.Accept() {
			go p.relay(front, strings.TrimPrefix(engine, "http://"))
		}
	}()
	return p
}

// relay leaves it to the client to notice a failure.
func (p *pacer) relay(front net.Conn, engine string) {
	defer front.Close()
	back, err := net.Dial("tcp", engine)
	if err != nil {
		return
	}
	defer back.Close()
	go func() {
		_, _ = io.Copy(back, front)
		_ = back.Close()
	}()
	// It reads bytes and not lines, because a reply that is no stream may end without one.
	from, line, sent, received := bufio.NewReader(back), []byte(nil), 0, 0
	to := bufio.NewWriter(front)
	for b, err := from.ReadByte(); err == nil; b, err = from.ReadByte() {
		_ = to.WriteByte(b)
		line = append(line, b)
		chunkEnded := string(line) == "\r\n"
		if string(line) == "\n" {
			sent++
		}
		if b == '\n' {
			line = line[:0]
		}
		if chunkEnded || from.Buffered() == 0 {
			_ = to.Flush()
		}
		for ; chunkEnded && received < min(sent, pacedEvents); received++ {
			select {
			case <-p.received:
			case <-p.giveUp:
			}
		}
	}
}

// streams reports whether the paced events arrive one by one at url, before
// patience runs out. The whole reply must arrive either way.
func (p *pacer) streams(t *testing.T, url string, patience time.Duration) bool {
	giveUp := sync.OnceFunc(func() { close(p.giveUp) })
	defer giveUp()
	timer := time.AfterFunc(patience, giveUp)
	reply, err := (&http.Client{Timeout: time.Minute}).Post(url+"/v1/chat/completions", "application/json", strings.NewReader(
		`{"model":"tiny","stream":true,"max_tokens":30,"messages":[{"role":"user","content":"Tell me a story."}]}`))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	events, last, inTime := 0, "", false
	lines := bufio.NewScanner(reply.Body)
	for lines.Scan() {
		if lines.Text() != "" {
			last = lines.Text()
			continue
		}
		if events++; events == pacedEvents {
			inTime = timer.Stop()
		}
		if events <= pacedEvents {
			p.received <- true
		}
	}
	if lines.Err() != nil || events <= 2*pacedEvents || last != "data: [DONE]" {
		t.Fatalf("got %s with %d events, the last %q, and error %v; want a whole stream", reply.Status, events, last, lines.Err())
	}
	return inTime
}

func TestWhatStreamsThroughAFrontProxyStillDoes(t *testing.T) {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	engine, binary := rig.StartLlamaCpp(t, 2), rig.Binary(t)
	streams := func(t *testing.T, front frontProxy, measured bool, patience time.Duration) bool {
		p := startPacer(t, engine)
		upstream := p.url
		if measured {
			upstream = rig.StartProxy(t, binary, "-upstream", upstream).URL
		}
		return p.streams(t, front.start(t, upstream), patience)
	}
	for name, front := range frontProxies {
		t.Run(name, func(t *testing.T) {
			if without, with := streams(t, front, false, 30*time.Second), streams(t, front, true, 30*time.Second); !without || !with {
				t.Errorf("it streams without tpsproxy: %t, and with it: %t", without, with)
			}
		})
	}

	t.Run("nginx needs X-Accel-Buffering for that", func(t *testing.T) {
		ignoring := frontProxies["nginx"]
		ignoring.config = strings.Replace(ignoring.config, "proxy_pass", "proxy_ignore_headers X-Accel-Buffering; proxy_pass", 1)
		if streams(t, ignoring, true, 3*time.Second) {
			t.Error("it streams without the header, so this test would not notice its loss")
		}
	})
}
