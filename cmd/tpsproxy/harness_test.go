package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/server/handover"
	"github.com/tpsproxy/tpsproxy/internal/server/testpaths"
	"github.com/tpsproxy/tpsproxy/meter"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(testpaths.Both{M: m}) }

// waitTimeout turns a hang into a failure. No test waits it out to pass.
const waitTimeout = 60 * time.Second

// An output is a process's standard output or error.
type output struct {
	mu      sync.Mutex
	text    []byte
	changed chan struct{}
}

func newOutput() *output { return &output{changed: make(chan struct{})} }

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, p...)
	close(o.changed)
	o.changed = make(chan struct{})
	return len(p), nil
}

// lines waits until n lines contain text, and returns all that do.
func (o *output) lines(t *testing.T, n int, text string) []string {
	t.Helper()
	for {
		o.mu.Lock()
		all, changed := string(o.text), o.changed
		o.mu.Unlock()
		found := slices.DeleteFunc(slices.Collect(strings.Lines(all)), func(line string) bool { return !strings.Contains(line, text) })
		if len(found) >= n {
			return found
		}
		select {
		case <-changed:
		case <-time.After(waitTimeout):
			t.Fatalf("no %d lines with %q in:\n%s", n, text, all)
		}
	}
}

// An instance is the command, running in this process on free ports.
type instance struct {
	t              *testing.T
	stdout, stderr *output
	signals        chan os.Signal
	status         func() int
	client         *http.Client
	urls           []string
	admin          string
}

// spawn runs the command. Settings are NAME=value, and the rest are arguments.
func spawn(t *testing.T, stdout io.Writer, words ...string) *instance {
	return spawnWithClock(t, newFakeClock(), stdout, words...)
}

func spawnWithClock(t *testing.T, clock *fakeClock, stdout io.Writer, words ...string) *instance {
	in := &instance{t: t, stdout: newOutput(), stderr: newOutput(), signals: make(chan os.Signal, 4)}
	in.client = &http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableCompression: true}}
	p := &process{
		environ: []string{"TPSPROXY_LISTEN=0", "TPSPROXY_ADMIN_LISTEN=0"},
		stdin:   strings.NewReader(""), stdout: in.stdout, stderr: in.stderr,
		now: clock.Now, signals: func() <-chan os.Signal { return in.signals },
		upgrader: func() (*handover.Upgrader, error) { return nil, nil }, // a process has only one
	}
	if !testpaths.Fast() {
		p.environ = append(p.environ, "TPSPROXY_FAST_PATH=false")
	}
	if stdout != nil {
		p.stdout = stdout
	}
	var args []string
	for _, word := range words {
		if name, _, ok := strings.Cut(word, "="); ok && name == strings.ToUpper(name) {
			p.environ = append(p.environ, config.EnvPrefix+word)
		} else {
			args = append(args, word)
		}
	}
	exited := make(chan int, 1)
	go func() { exited <- run(args, p) }()
	in.status = sync.OnceValue(func() int { return receive(t, exited) })
	t.Cleanup(func() { in.stop() })
	return in
}

// launch starts a proxy and waits until it listens.
func launch(t *testing.T, words ...string) *instance { return spawn(t, nil, words...).listening() }

func (in *instance) listening() *instance {
	in.t.Helper()
	var logged struct{ Listen, Admin string }
	decodeJSON(in.t, in.stderr.lines(in.t, 1, `"admin":`)[0], &logged)
	for _, line := range in.stderr.lines(in.t, 1, `"listen":`) {
		decodeJSON(in.t, line, &logged)
		in.urls = append(in.urls, "http://"+logged.Listen)
	}
	in.admin = "http://" + logged.Admin
	return in
}

func (in *instance) stop() int {
	in.client.CloseIdleConnections()
	in.signals <- syscall.SIGTERM
	return in.status()
}

// said returns all that a command has printed.
func (in *instance) said() (stdout, stderr string) {
	return strings.Join(in.stdout.lines(in.t, 0, ""), ""), strings.Join(in.stderr.lines(in.t, 0, ""), "")
}

// record waits for the nth record on standard output, counting from 1.
func (in *instance) record(n int) (r meter.Record) {
	in.t.Helper()
	decodeJSON(in.t, in.stdout.lines(in.t, n, `"v":1`)[n-1], &r)
	return r
}

// open sends a request, with headers given as name and value.
func (in *instance) open(method, url string, body io.Reader, header ...string) *http.Response {
	in.t.Helper()
	r := must(http.NewRequest(method, url, body))
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	reply, err := in.client.Do(r)
	if err != nil {
		in.t.Fatal(err)
	}
	return reply
}

func (in *instance) fetch(method, url string, body io.Reader, header ...string) (int, string) {
	in.t.Helper()
	reply := in.open(method, url, body, header...)
	defer reply.Body.Close()
	return reply.StatusCode, string(must(io.ReadAll(reply.Body)))
}

func (in *instance) get(url string, header ...string) int {
	in.t.Helper()
	status, _ := in.fetch(http.MethodGet, url, nil, header...)
	return status
}

const (
	chatPath = "/v1/chat/completions"
	chatBody = `{"model":"m","stream":true,"messages":[{"role":"user","content":"Hello"}]}`

	wordEvent   = `data: {"model":"m","choices":[{"delta":{"content":" word"}}]}` + "\n\n"
	finishEvent = `data: {"model":"m","choices":[{"delta":{},"finish_reason":"stop"}]}` + "\n\n"
	usageEvent  = `data: {"model":"m","choices":[],"usage":{"prompt_tokens":3,"completion_tokens":7}}` + "\n\n"
	doneEvent   = "data: [DONE]\n\n"
	wholeStream = wordEvent + finishEvent + usageEvent + doneEvent
)

func (in *instance) chat(body string, header ...string) (int, string) {
	in.t.Helper()
	return in.fetch(http.MethodPost, in.urls[0]+chatPath, strings.NewReader(body), header...)
}

// stream starts a chat and reads its first event.
func (in *instance) stream() io.ReadCloser {
	in.t.Helper()
	reply := in.open(http.MethodPost, in.urls[0]+chatPath, strings.NewReader(chatBody))
	in.t.Cleanup(func() { _ = reply.Body.Close() })
	must(io.ReadFull(reply.Body, make([]byte, len(wordEvent))))
	return reply.Body
}

// metric adds up the samples of a metric that have the given labels.
func (in *instance) metric(name string, labels ...string) (sum float64) {
	in.t.Helper()
	_, text := in.fetch(http.MethodGet, in.admin+"/metrics", nil)
	found := false
	for lines := bufio.NewScanner(strings.NewReader(text)); lines.Scan(); {
		rest, ok := strings.CutPrefix(lines.Text(), "tpsproxy_"+name)
		if ok && rest[0] != '_' && !slices.ContainsFunc(labels, func(l string) bool { return !strings.Contains(rest, l) }) {
			var v float64
			must(fmt.Sscan(rest[strings.LastIndexByte(rest, ' '):], &v))
			sum, found = sum+v, true
		}
	}
	if !found {
		in.t.Fatalf("no %s%s in the scrape", name, labels)
	}
	return sum
}

// engine serves handler, and returns the setting that names it.
func engine(t *testing.T, handler http.HandlerFunc) string {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return "UPSTREAM=" + s.URL
}

func emit(w http.ResponseWriter, events string) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(w, events)
	w.(http.Flusher).Flush()
}

func answer(w http.ResponseWriter, r *http.Request) {
	must(io.Copy(io.Discard, r.Body))
	emit(w, wholeStream)
}

// answerOnCue sends one event, and the rest when it is told to.
func answerOnCue(cue <-chan bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		emit(w, wordEvent)
		select {
		case <-cue:
			emit(w, wholeStream[len(wordEvent):])
		case <-r.Context().Done():
		}
	}
}

func decodeJSON[T any](t *testing.T, text string, into *T) {
	t.Helper()
	if err := json.NewDecoder(bytes.NewReader([]byte(text))).Decode(into); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
}

// equal reports a difference between two values.
func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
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
