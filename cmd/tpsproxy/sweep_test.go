package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
)

// A sweptEngine is the simulated engine, and what it was asked.
type sweptEngine struct {
	url   string
	clock *fakeClock

	mu      sync.Mutex
	listed  bool
	prompts []string
}

// newSweptEngine lets gate answer a request first, if it wants to. Each request
// takes 5 s by the sweep's clock.
func newSweptEngine(t *testing.T, gate func(w http.ResponseWriter, r *http.Request, body string) bool) *sweptEngine {
	e := &sweptEngine{clock: newFakeClock()}
	e.clock.tick = 10 * time.Millisecond
	simulated := sim.New(sim.Config{Models: []sim.Model{{Name: "m"}}, Slots: 8, PrefillTPS: 1e6})
	e.url = strings.TrimPrefix(engine(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		_, prompt, _ := strings.Cut(string(body), `"content":"`)
		e.mu.Lock()
		if e.listed = e.listed || r.URL.Path == "/v1/models"; prompt != "" {
			e.prompts = append(e.prompts, prompt[:strings.IndexByte(prompt, '"')])
		}
		e.mu.Unlock()
		e.clock.advance(5 * time.Second)
		if gate == nil || !gate(w, r, string(body)) {
			simulated.ServeHTTP(lockstepWriter{w, e.clock, r}, r)
		}
	}), "UPSTREAM=")
	return e
}

func (e *sweptEngine) sweep(t *testing.T, words ...string) *instance {
	return spawnWithClock(t, e.clock, nil,
		append([]string{"sweep", "-upstream", e.url + "/v1", "-warmup", "0s", "-duration", "40s", "-output-tokens", "12"}, words...)...)
}

func (e *sweptEngine) asked() (listed bool, prompts []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.listed, e.prompts
}

func sweepResult(t *testing.T, in *instance) (group *report.Group, progress string) {
	t.Helper()
	status := in.status()
	stdout, stderr := in.said()
	if status != 0 {
		t.Fatalf("status %d: %s", status, stderr)
	}
	var result report.Report
	decodeJSON(t, stdout, &result)
	return result.Groups[0], stderr
}

func TestASweep(t *testing.T) {
	e, records := newSweptEngine(t, nil), filepath.Join(t.TempDir(), "records.jsonl")
	g, progress := sweepResult(t, e.sweep(t, "-concurrency", "1, 3", "-input-tokens", "300", "-target-tps", "0.01", "-format", "json", "-records", records))
	if len(g.ByConcurrency) != 2 {
		t.Fatalf("the levels are %+v, want two", g.ByConcurrency)
	}
	equal(t, "the second level", g.ByConcurrency[1].Concurrency, 3)
	equal(t, "model", g.Model, "m")
	equal(t, "input tokens", g.InputTokens.P50, 300)
	equal(t, "output tokens", g.OutputTokens.P50, 12)
	if !strings.Contains(progress, "3 at once") || !strings.Contains(progress, fmt.Sprintf("\nTPSPROXY_CAPACITY_TPS=%.0f\n", *g.CapacityTPS)) {
		t.Errorf("progress is %q", progress)
	}
	if kept := bytes.Count(must(os.ReadFile(records)), []byte("\n")); kept < g.Requests {
		t.Errorf("%d records of %d requests", kept, g.Requests)
	}
	listed, prompts := e.asked()
	firstWords := map[string]bool{}
	for _, prompt := range prompts {
		firstWords[strings.Fields(prompt)[0]] = true
	}
	equal(t, "the models were listed", listed, true)
	equal(t, "different first words", len(firstWords), len(prompts))

	again := newSweptEngine(t, nil)
	in := again.sweep(t, "-concurrency", "1", "-input-tokens", "300", "-model", "m")
	equal(t, "status", in.status(), 0)
	in.stdout.lines(t, 1, "Generation speed")
	in.stdout.lines(t, 1, "Prompt speed")
	listed, repeated := again.asked()
	equal(t, "the models were listed despite -model", listed, false)
	equal(t, "a prompt from the same seed", repeated[3], prompts[3])
}

func TestASweepOfRealPromptsOnAStrictServer(t *testing.T) {
	file := filepath.Join(t.TempDir(), "prompts.txt")
	if err := os.WriteFile(file, []byte("The only prompt\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	e := newSweptEngine(t, func(w http.ResponseWriter, r *http.Request, body string) bool {
		strict := strings.Contains(body, "ignore_eos") || r.Header.Get("Authorization") != "Bearer k"
		if strict {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		return strict
	})
	g, progress := sweepResult(t, e.sweep(t, "API_KEY=k", "-concurrency", "2", "-prompts", file, "-format", "json"))
	_, prompts := e.asked()
	equal(t, "failed", g.Failed, 0)
	equal(t, "the last prompt", prompts[len(prompts)-1], "The only prompt")
	if !strings.Contains(progress, "prefix cache") {
		t.Errorf("no warning of the prefix cache in %q", progress)
	}
}

func TestFailedRequestsAreNotThroughput(t *testing.T) {
	var requests atomic.Int32
	e := newSweptEngine(t, func(w http.ResponseWriter, _ *http.Request, _ string) bool {
		broken := requests.Add(1) > 6 // after the probes
		if broken {
			emit(w, strings.Repeat(wordEvent, 50)+`data: {"error":{}}`+"\n\n")
		}
		return broken
	})
	in := e.sweep(t, "-model", "m")
	equal(t, "status", in.status(), 1)
	equal(t, "steps with no throughput", len(in.stderr.lines(t, 1, " 0 tokens/s aggregate")), 1)
	equal(t, "lines that tell of failures", len(in.stderr.lines(t, 2, "failed")), 2)
}

func TestAnInterruptedSweepReportsWhatItHas(t *testing.T) {
	var requests atomic.Int32
	underWay := make(chan bool, 1)
	e := newSweptEngine(t, func(http.ResponseWriter, *http.Request, string) bool {
		if requests.Add(1) == 12 {
			underWay <- true
		}
		return false
	})
	in := e.sweep(t, "-duration", "100000h", "-format", "json")
	receive(t, underWay)
	in.signals <- syscall.SIGINT
	if g, _ := sweepResult(t, in); len(g.ByConcurrency) != 1 || g.Requests < 3 {
		t.Errorf("%d levels of %d requests, want one of 3 or more", len(g.ByConcurrency), g.Requests)
	}
}

func TestASweepThatCannotStartSaysWhy(t *testing.T) {
	answering := func(status int, body string) *sweptEngine {
		return newSweptEngine(t, func(w http.ResponseWriter, _ *http.Request, _ string) bool {
			w.WriteHeader(status)
			fmt.Fprint(w, body)
			return true
		})
	}
	fine := newSweptEngine(t, nil)
	for want, in := range map[string]*instance{
		"connection refused":   (&sweptEngine{url: "127.0.0.1:1", clock: newFakeClock()}).sweep(t),
		"TPSPROXY_API_KEY":     answering(401, `{"error":{"message":"Invalid API Key"}}`).sweep(t),
		"check -upstream":      answering(404, "").sweep(t),
		"not a stream":         answering(200, "<html>").sweep(t, "-model", "m"),
		"lists no model":       answering(200, "{}").sweep(t),
		"`absent` does not":    fine.sweep(t, "-model", "absent"),
		"-upstream must name":  spawn(t, nil, "sweep", "UPSTREAM="+fine.url),
		"a whole number":       fine.sweep(t, "-concurrency", "1,0"),
		"-duration must":       fine.sweep(t, "-duration", "0s"),
		"no such file":         fine.sweep(t, "-prompts", "absent.txt"),
		"(-target-tps) is \"x": fine.sweep(t, "-target-tps", "x"),
	} {
		status := in.status()
		if _, message := in.said(); status == 0 || !strings.Contains(message, want) {
			t.Errorf("status %d, and no %q in %q", status, want, message)
		}
	}
}

// likeFile has 30 records, one every 2 s, of two sizes in turn.
func likeFile(t *testing.T) string {
	var text strings.Builder
	for i := range 30 {
		fmt.Fprintf(&text, `{"v":1,"time":"2026-03-01T12:00:%02dZ","model":"m","outcome":"ok","duration_s":1,"input_tokens":%d,"cached_tokens":%d,"output_tokens":%d}`+"\n",
			2*i, 100+i%2*300, i%2*250, 6+i%2*4)
	}
	file := filepath.Join(t.TempDir(), "like.jsonl")
	if err := os.WriteFile(file, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// The clock is a fake, so what is checked is what was sent, and not how fast.
func TestASweepOfArrivalsLikeRecords(t *testing.T) {
	simulated, records := sim.New(sim.Config{Models: []sim.Model{{Name: "m"}}, Slots: 8, PrefillTPS: 1e9}), filepath.Join(t.TempDir(), "records.jsonl")
	clock, url := newFakeClock(), strings.TrimPrefix(engine(t, simulated.ServeHTTP), "UPSTREAM=")
	clock.tick = time.Millisecond
	in := spawnWithClock(t, clock, nil, "sweep", "-upstream", url, "-like", likeFile(t), "-scale", "2", "-rate", "200",
		"-warmup", "0s", "-duration", "100ms", "-target-ttft", "1h", "-records", records)
	equal(t, "status", in.status(), 0)
	in.stderr.lines(t, 1, "250 tokens of prompt, 50% of them cached, and 8 of reply")
	in.stderr.lines(t, 1, "200 a second:")
	in.stdout.lines(t, 1, "The traffic is 1 requests/s: 2 times the records' peak of 0.5, over all 58 s of them")
	kept := string(must(os.ReadFile(records)))
	small := strings.Count(kept, `"input_tokens":100,"cached_tokens":0,"output_tokens":6,`)
	large := strings.Count(kept, `"input_tokens":400,"cached_tokens":250,"output_tokens":10,`)
	if small == 0 || large == 0 || small+large < 20 {
		t.Errorf("%d small and %d large requests, want 20 or more of both together:\n%s", small, large, kept)
	}
}

func TestASweepRefusesWhatItCannotDo(t *testing.T) {
	e, like, one := newSweptEngine(t, nil), likeFile(t), filepath.Join(t.TempDir(), "one.jsonl")
	first, _, _ := bytes.Cut(must(os.ReadFile(like)), []byte("\n"))
	if err := os.WriteFile(one, first, 0o600); err != nil {
		t.Fatal(err)
	}
	for want, flags := range map[string][]string{
		`"NaN" is not a number`:     {"-rate", "1,NaN"},
		"from 0.001 to 1000":        {"-rate", "0"},
		"the list is empty":         {"-rate", ","},
		"less than one request":     {"-rate", "0.01"},
		"-rate and -concurrency":    {"-rate", "1", "-concurrency", "1"},
		"-scale and -concurrency":   {"-like", like, "-scale", "1", "-concurrency", "1"},
		"-like and -output-tokens":  {"-like", like, "-output-tokens", "5"},
		"-scale needs -like":        {"-scale", "2"},
		`"-2" is not a number`:      {"-like", like, "-scale", "-2"},
		"name one file":             {"-like", like, "-like", like},
		"no such file":              {"-like", "absent.jsonl"},
		"-like: no usable record":   {"-like", "-"},
		"-records names the same":   {"-like", like, "-records", like},
		"the records show no peak,": {"-like", one, "-scale", "2"},
	} {
		in := spawn(t, nil, append([]string{"sweep", "-upstream", e.url}, flags...)...)
		status := in.status()
		if _, message := in.said(); status != 2 || !strings.Contains(message, want) {
			t.Errorf("status %d, and no %q in %q", status, want, message)
		}
	}
	if _, prompts := e.asked(); len(prompts) > 0 {
		t.Errorf("the engine was sent %d prompts", len(prompts))
	}
}
