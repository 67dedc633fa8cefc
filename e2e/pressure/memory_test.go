package pressure

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	apps "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A heldKind is a kind of request that the engine keeps open.
type heldKind int

const (
	warmUp     heldKind = iota // finishes at once with no count, so that the proxy starts to ask
	smallBody                  // waits after its first event
	largeBody                  // has 3 MiB, and waits for headers
	compressed                 // asks for usage itself, and waits in a reply whose decoder takes 9 MiB
)

const (
	heldOption = `,"stream_options":{"include_usage":true}`
	heldUsage  = `data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2}}` + "\n\n"
	heldDone   = "data: [DONE]\n\n"
)

var largePrompt = strings.Repeat("say ", 3<<20/4)

// A heldRequest is known to both ends by its kind and number.
type heldRequest struct {
	kind heldKind
	n    int
}

func (h heldRequest) body(withOption bool) io.Reader {
	prompt, end := "Hello", `"}]}`
	if h.kind == largeBody {
		prompt = largePrompt
	}
	if withOption {
		end = `"}]` + heldOption + "}"
	}
	start := fmt.Sprintf(`{"model":"m","stream":true,"user":"%d","messages":[{"role":"user","content":"`, h.n)
	return io.MultiReader(strings.NewReader(start), strings.NewReader(prompt), strings.NewReader(end))
}

// reply returns what the engine sends before it waits, and after.
func (h heldRequest) reply(withUsage bool) (first, rest []byte) {
	first = fmt.Appendf(nil, `data: {"model":"m","choices":[{"delta":{"content":"reply %d"}}]}`+"\n\n", h.n)
	rest = []byte(`data: {"model":"m","choices":[{"delta":{"content":"."},"finish_reason":"stop"}]}` + "\n\n")
	if withUsage {
		rest = append(rest, heldUsage...)
	}
	rest = append(rest, heldDone...)
	if h.kind != compressed {
		return first, rest
	}
	var out bytes.Buffer
	encoder, _ := zstd.NewWriter(&out, zstd.WithWindowSize(8<<20), zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	_, _ = encoder.Write(first) // nothing fails on a buffer
	_ = encoder.Flush()
	split := out.Len()
	_, _ = encoder.Write(rest)
	_ = encoder.Close()
	return out.Bytes()[:split], out.Bytes()[split:]
}

func sizeAndChecksum(r io.Reader) (size int64, sum uint32) {
	hash := crc32.NewIEEE()
	size, _ = io.Copy(hash, r) // a cut body has the wrong size
	return size, hash.Sum32()
}

// A heldLoad is an engine and its clients, which keep their requests open until finish is closed.
type heldLoad struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	client  *http.Client
	clients sync.WaitGroup
	sent    int
	waiting chan struct{} // gets a value as each request comes to wait
	finish  chan struct{}
}

func (l *heldLoad) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var h heldRequest
	if _, err := fmt.Sscan(r.Header.Get("X-Held"), &h.kind, &h.n); err != nil {
		l.fail(err)
		return
	}
	size, sum := sizeAndChecksum(r.Body)
	is := func(body io.Reader) bool {
		wantSize, wantSum := sizeAndChecksum(body)
		return size == wantSize && sum == wantSum
	}
	asked := is(h.body(true))
	if !asked && !is(h.body(false)) {
		l.fail(fmt.Errorf("request %d reached the engine changed, with %d bytes", h.n, size))
		return
	}
	if h.kind == largeBody {
		l.waiting <- struct{}{}
		l.awaitFinish()
	}
	w.Header().Set("Content-Type", "text/event-stream")
	if h.kind == compressed {
		w.Header().Set("Content-Encoding", "zstd")
	}
	first, rest := h.reply(asked)
	_, _ = w.Write(first) // the client checks what arrives
	_ = http.NewResponseController(w).Flush()
	if h.kind != warmUp {
		l.awaitFinish()
	}
	_, _ = w.Write(rest)
}

func (l *heldLoad) awaitFinish() {
	select {
	case <-l.finish:
	case <-l.ctx.Done():
	}
}

func (l *heldLoad) send(url string, h heldRequest) error {
	ownUsage := h.kind == compressed
	r, err := http.NewRequestWithContext(l.ctx, http.MethodPost, url+"/v1/chat/completions", h.body(ownUsage))
	if err != nil {
		return err
	}
	if h.n%2 == 0 { // the others are chunked
		r.ContentLength, _ = io.Copy(io.Discard, h.body(ownUsage))
	}
	r.Header.Set("X-Held", fmt.Sprint(h.kind, h.n))
	reply, err := l.client.Do(r)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	first, rest := h.reply(ownUsage)
	got := make([]byte, len(first))
	if _, err := io.ReadFull(reply.Body, got); err != nil {
		return err
	}
	if h.kind != largeBody {
		l.waiting <- struct{}{}
	}
	gotRest, err := io.ReadAll(reply.Body)
	if err == nil && (!bytes.Equal(got, first) || !bytes.Equal(gotRest, rest)) {
		err = fmt.Errorf("request %d got %s: %q", h.n, reply.Status, append(got, gotRest...))
	}
	return err
}

// open sends so many requests at once, and returns when all of them wait.
func (l *heldLoad) open(t *testing.T, url string, kind heldKind, count int) {
	t.Helper()
	for range count {
		h := heldRequest{kind, l.sent}
		l.sent++
		l.clients.Go(func() {
			if err := l.send(url, h); err != nil {
				l.fail(err)
			}
		})
	}
	for range count {
		select {
		case <-l.waiting:
		case <-l.ctx.Done():
			t.Fatal(context.Cause(l.ctx))
		}
	}
}

// startCappedSidecar runs the proxy with the environment and the memory limit of the
// Kubernetes manifest. The kernel's limit on data needs no privilege. It counts all the
// memory that the Go runtime has ever mapped for use, resident or not.
func startCappedSidecar(t *testing.T, args ...string) (proxy *rig.Proxy, limitMiB int64) {
	text, err := os.ReadFile(filepath.Join(rig.Root(), "deploy/kubernetes/sidecar/proxy.yaml"))
	var manifest apps.Deployment
	if err := errors.Join(err, yaml.Unmarshal(text, &manifest)); err != nil {
		t.Fatal(err)
	}
	sidecar := manifest.Spec.Template.Spec.InitContainers[0]
	limit := sidecar.Resources.Limits.Memory().Value()
	command := []string{"--data=" + strconv.FormatInt(limit, 10), rig.Tool(t, "env")}
	for _, v := range sidecar.Env {
		command = append(command, v.Name+"="+v.Value)
	}
	return rig.StartProxy(t, rig.Tool(t, "prlimit"), slices.Concat(command, []string{rig.Binary(t)}, args)...), limit >> 20
}

func TestTheManifestsMemoryLimitHolds(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the cap is Linux's")
	}
	t.Run("with large bodies", func(t *testing.T) { holdStreamsUnderCap(t, 0) })
	t.Run("with large bodies and every decoder in use", func(t *testing.T) { holdStreamsUnderCap(t, 40) })
}

func holdStreamsUnderCap(t *testing.T, compressedReplies int) {
	const streams, largeBodies, lateStreams = 2000, 200, 100
	bounded, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	l := &heldLoad{
		client:  &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}},
		waiting: make(chan struct{}, streams), finish: make(chan struct{}),
	}
	l.ctx, l.fail = context.WithCancelCause(bounded)
	engine := httptest.NewServer(l)
	t.Cleanup(engine.Close)
	t.Cleanup(l.clients.Wait)
	proxy, limitMiB := startCappedSidecar(t, "-upstream", engine.URL)

	l.open(t, proxy.URL, warmUp, 1)
	proxy.Records(t, 1)
	smallBodies := streams - largeBodies - compressedReplies
	l.open(t, proxy.URL, smallBody, smallBodies-lateStreams)
	l.open(t, proxy.URL, compressed, compressedReplies)
	l.open(t, proxy.URL, largeBody, largeBodies)
	for range lateStreams { // these find the budget as full as large bodies can make it
		l.open(t, proxy.URL, smallBody, 1)
	}
	close(l.finish)
	if l.clients.Wait(); l.ctx.Err() != nil {
		t.Fatal(context.Cause(l.ctx))
	}

	counted := 0
	for _, r := range proxy.Records(t, l.sent) {
		if r.Outcome != meter.OutcomeOK {
			t.Fatalf("a request's outcome is %s", r.Outcome)
		}
		if r.TokenSource == meter.TokensFromServer {
			counted++
		}
	}
	t.Logf("at most %d MiB were resident, under a cap of %d; %d of %d streams have the engine's count",
		proxy.PeakResidentMiB(t), limitMiB, counted, streams)
	if counted <= smallBodies || counted >= streams {
		t.Errorf("%d streams have the engine's count, want the %d with small bodies and only some others", counted, smallBodies)
	}
	if !strings.Contains(proxy.Output(), "too many request bodies are held") {
		t.Error("the log does not say that bodies passed unedited")
	}
}
