package main

import (
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestARequestIsMeasuredWhileItRuns(t *testing.T) {
	cue := make(chan bool, 1)
	in := launch(t, engine(t, answerOnCue(cue)), "INSTANCE=box", "TARGET_TPS=m=50")
	rest := in.stream()
	if tokens, streaming := in.metric("output_tokens_total"), in.metric("requests_in_flight", `"streaming"`); tokens != 1 || streaming != 1 {
		t.Errorf("%v tokens and %v streams", tokens, streaming)
	}
	if cue <- true; wordEvent+string(must(io.ReadAll(rest))) != wholeStream {
		t.Error("the stream was changed")
	}
	r := in.record(1)
	equal(t, "output tokens", *r.OutputTokens, 7)
	equal(t, "instance", r.Instance, "box")
	equal(t, "targets", [2]float64{r.TargetTPS, r.TargetTTFTSeconds}, [2]float64{50, 2})
	if !strings.HasPrefix(r.Upstream, "127.0.0.1:") {
		t.Errorf("the upstream is named %q", r.Upstream)
	}
	for name, want := range map[string]float64{"output_tokens_total": 7, "requests_in_flight": 0, "build_info": 1} {
		equal(t, name, in.metric(name), want)
	}
}

func TestAClientThatLeaves(t *testing.T) {
	for sent, want := range map[string]meter.Outcome{wordEvent: meter.OutcomeClientAbort, wholeStream: meter.OutcomeOK} {
		in := launch(t, engine(t, func(w http.ResponseWriter, r *http.Request) {
			must(io.Copy(io.Discard, r.Body))
			emit(w, sent)
			<-r.Context().Done()
		}))
		rest := in.stream()
		must(io.ReadFull(rest, make([]byte, len(sent)-len(wordEvent))))
		_ = rest.Close()
		equal(t, "outcome", in.record(1).Outcome, want)
		equal(t, "in flight", in.metric("requests_in_flight"), 0)
	}
}

func TestAnUpstreamThatFails(t *testing.T) {
	in := launch(t, "UPSTREAM=127.0.0.1:1")
	for range 50 {
		if status, _ := in.fetch(http.MethodPost, in.urls[0]+chatPath+"?key=secret", strings.NewReader(chatBody)); status != 502 {
			t.Fatalf("status %d", status)
		}
	}
	equal(t, "outcome", in.record(50).Outcome, meter.OutcomeUpstreamError)
	equal(t, "recorded status", in.record(50).Status, 502)
	equal(t, "/readyz", in.get(in.admin+"/readyz"), 200)
	equal(t, "/healthz", in.get(in.admin+"/healthz"), 200)
	in.stop()
	if records, logs := in.said(); strings.Contains(records+logs, "secret") || len(in.stderr.lines(t, 1, "connection refused")) > 9 {
		t.Errorf("a secret, or over 9 lines of one error, in:\n%s%s", records, logs)
	}
}

func TestAnUpstreamThatBreaksOff(t *testing.T) {
	in := launch(t, engine(t, func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		emit(w, wordEvent)
		panic(http.ErrAbortHandler)
	}))
	if _, err := io.ReadAll(in.stream()); err == nil || in.record(1).Outcome != meter.OutcomeTruncated {
		t.Errorf("the client saw %v, and the record is %+v", err, in.record(1))
	}
}

// repeated is a long text that takes no memory.
func repeated(head, filler string, megabytes int, tail string) io.Reader {
	parts, block := []io.Reader{strings.NewReader(head)}, strings.Repeat(filler, 1<<20/len(filler))
	for range megabytes {
		parts = append(parts, struct{ io.Reader }{strings.NewReader(block)})
	}
	return io.MultiReader(append(parts, strings.NewReader(tail))...)
}

func digest(r io.Reader) string {
	hash := sha256.New()
	return fmt.Sprintf("%d %x", must(io.Copy(hash, r)), hash.Sum(nil))
}

func TestHugeBodiesPassUnchangedInBoundedMemory(t *testing.T) {
	const end = "\n\n" + finishEvent + usageEvent
	small := func() io.Reader { return strings.NewReader(chatBody) }
	for name, c := range map[string]struct {
		path           string
		request, reply func() io.Reader
	}{
		"a 200 MB request": {chatPath,
			func() io.Reader { return repeated(`{"messages":[{"content":"`, "text", 200, `"}],"stream":true}`) },
			func() io.Reader { return strings.NewReader(wholeStream) }},
		"50 MB of embeddings": {"/v1/embeddings", small,
			func() io.Reader {
				return repeated(`{"data":[{"embedding":[`, "0.12345,", 50, `0]}],"usage":{"prompt_tokens":3}}`)
			}},
		"a 32 MB line": {chatPath, small,
			func() io.Reader { return repeated(`data: {"choices":[{"delta":{"content":"`, "text", 32, `"}}]}`+end) }},
		"JSON a million deep": {chatPath,
			func() io.Reader { return repeated(`{"messages":`, "[", 1, "") },
			func() io.Reader {
				return io.MultiReader(repeated(`data: {"a":`, "[", 1, ""), repeated("", "]", 1, "}"+end))
			}},
	} {
		t.Run(name, func(t *testing.T) {
			in := launch(t, engine(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Digest", digest(r.Body))
				must(io.Copy(w, c.reply()))
			}))
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			reply := in.open(http.MethodPost, in.urls[0]+c.path, struct{ io.Reader }{c.request()})
			defer reply.Body.Close()
			got := digest(reply.Body)
			runtime.ReadMemStats(&after)
			equal(t, "the reply's digest", got, digest(c.reply()))
			equal(t, "the request's digest", reply.Header.Get("X-Digest"), digest(c.request()))
			equal(t, "input tokens", *in.record(1).InputTokens, 3)
			equal(t, "outcome", in.record(1).Outcome, meter.OutcomeOK)
			if grown := int64(after.HeapSys - before.HeapSys); grown > 24<<20 {
				t.Errorf("the heap grew by %d bytes", grown)
			}
		})
	}
}

func TestSlowAndOversizedHeaders(t *testing.T) {
	upstream := engine(t, answer)
	in := launch(t, upstream)
	if large, tooLarge := in.get(in.urls[0], "X-A", strings.Repeat("a", 100<<10)), in.get(in.urls[0], "X-A", strings.Repeat("a", 270<<10)); large != 200 || tooLarge != 431 {
		t.Errorf("statuses %d and %d", large, tooLarge)
	}
	c := must(net.Dial("tcp", strings.TrimPrefix(launch(t, upstream, "HEADER_TIMEOUT=50ms").urls[0], "http://")))
	defer c.Close()
	fmt.Fprint(c, "GET / HTTP/1.1\r\nHost: a\r\n")
	if _, err := bufio.NewReader(c).ReadString(0); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the connection closed", err)
	}
}

func TestAdminRoutes(t *testing.T) {
	upstream := engine(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	open, guarded := launch(t, upstream), launch(t, upstream, "ADMIN_TOKEN=s3cret", "PPROF=true")
	for path, want := range map[string][2]int{"/metrics": {200, 401}, "/": {200, 401}, "/debug/pprof/": {404, 401}, "/healthz": {200, 200}, "/readyz": {200, 200}} {
		got := [...]int{
			open.get(open.urls[0] + path), open.get(open.admin + path), guarded.get(guarded.admin + path),
			guarded.get(guarded.admin+path, "Authorization", "Bearer wrong"),
			guarded.get(guarded.admin+path, "Authorization", "Bearer s3cret"),
			guarded.get(strings.Replace(guarded.admin, "//", "//anyone:s3cret@", 1) + path),
		}
		if got != [...]int{418, want[0], want[1], want[1], 200, 200} {
			t.Errorf("%s: statuses %v", path, got)
		}
	}
	equal(t, "healthcheck of a live proxy", spawn(t, nil, "healthcheck", "ADMIN_LISTEN="+guarded.admin).status(), 0)
	equal(t, "healthcheck of none", spawn(t, nil, "healthcheck", "ADMIN_LISTEN=1").status(), 1)
}

func TestTLSOnBothSides(t *testing.T) {
	back := httptest.NewUnstartedServer(http.HandlerFunc(answer))
	back.EnableHTTP2, back.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	back.StartTLS()
	defer back.Close()
	// With a byte-order mark, as some editors save them.
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "pem")
		if err := os.WriteFile(path, append([]byte("\uFEFF"), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	cert, key := write("CERTIFICATE", back.Certificate().Raw), write("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(back.TLS.Certificates[0].PrivateKey)))

	in := launch(t, "UPSTREAM="+back.URL, "UPSTREAM_CA="+cert, "TLS_CERT="+cert, "TLS_KEY="+key)
	in.client = back.Client()
	checkHTTP2(in, strings.Replace(in.urls[0], "http", "https", 1))

	distrusting := launch(t, "UPSTREAM="+back.URL)
	if status, _ := distrusting.chat(chatBody); status != 502 || len(distrusting.stderr.lines(t, 1, "certificate")) != 1 {
		t.Errorf("an unknown CA gives %d", status)
	}
}

func TestH2C(t *testing.T) {
	in, protocols := launch(t, engine(t, answer)), new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	in.client.Transport.(*http.Transport).Protocols = protocols
	checkHTTP2(in, in.urls[0])
}

func checkHTTP2(in *instance, url string) {
	in.t.Helper()
	reply := in.open(http.MethodPost, url+chatPath, strings.NewReader(chatBody))
	defer reply.Body.Close()
	equal(in.t, "HTTP version", reply.ProtoMajor, 2)
	equal(in.t, "body", string(must(io.ReadAll(reply.Body))), wholeStream)
	equal(in.t, "output tokens", *in.record(1).OutputTokens, 7)
}

func TestSeveralUpstreams(t *testing.T) {
	named := func(name string) string {
		return name + strings.TrimPrefix(engine(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) }), "UPSTREAM")
	}
	in := launch(t, "UPSTREAM="+named("a")+","+named("b"), "LISTEN=0,0", "CAPACITY_TPS=b=900")
	for i, name := range []string{"a", "b"} {
		_, body := in.fetch(http.MethodPost, in.urls[i]+chatPath, nil)
		equal(t, "the engine that answered", body, name)
		equal(t, "the record's upstream", in.record(i+1).Upstream, name)
	}
	equal(t, "capacity", in.metric("capacity_tokens_per_second"), 900)
	equal(t, "requests to b", in.metric("requests_total", `upstream="b"`), 1)
}

func TestTheDemo(t *testing.T) {
	in := launch(t, "demo", "LOG_LEVEL=info", "RECORDS=-")
	in.stderr.lines(t, 1, "SIMULATED")
	in.stderr.lines(t, 1, in.admin+"/metrics")
	if line := in.stdout.lines(t, 1, `"output_tps"`)[0]; !strings.Contains(line, `"upstream":"simulated"`) {
		t.Errorf("got %s", line)
	}
	equal(t, "exit status", in.stop(), 0)
}

func TestAnOutageIsCountedAgainstTheModel(t *testing.T) {
	back := httptest.NewServer(http.HandlerFunc(answer))
	in := launch(t, "UPSTREAM="+back.URL)
	in.chat(chatBody)
	back.Close()
	in.chat(chatBody)
	equal(t, "model", in.record(2).Model, "m")
	equal(t, "502s of that model", in.metric("requests_total", `code="502"`, `model="m"`), 1)
}

func TestMetricsAreCompressedOnRequest(t *testing.T) {
	in := launch(t, engine(t, answer))
	_, packed := in.fetch(http.MethodGet, in.admin+"/metrics", nil, "Accept-Encoding", "zstd, gzip")
	if text := must(io.ReadAll(must(gzip.NewReader(strings.NewReader(packed))))); !strings.Contains(string(text), "tpsproxy_build_info") {
		t.Errorf("got %.100q", text)
	}
}
