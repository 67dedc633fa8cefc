package prom

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tpsproxy/tpsproxy/meter"
)

// runningCount stands for the tokens so far. It is as wide as any count.
const runningCount = "##########"

var typicalEvents = map[string]string{
	"/v1/chat/completions": `data: {"id":"chatcmpl-0123456789abcdef0123456789abcdef","object":"chat.completion.chunk","created":1790000000,"model":"llama-3-8b",` +
		`"choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null,"token_ids":null}]}` + "\n\n",
	"/v1/completions":        `data: {"id":"cmpl-1","model":"m","choices":[{"index":0,"text":" \"word\"\n","finish_reason":null}],"usage":{"prompt_tokens":9,"completion_tokens":` + runningCount + `}}` + "\n\n",
	"/v1/responses":          "event: response.output_text.delta\n" + `data: {"type":"response.output_text.delta","item_id":"msg_1","delta":" word"}` + "\n\n",
	"/v1/messages":           "event: content_block_delta\n" + `data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" word"}}` + "\n\n",
	"/completion":            `data: {"index":0,"content":" word","tokens":[277],"stop":false,"id_slot":-1,"tokens_predicted":` + runningCount + `,"tokens_evaluated":8}` + "\n\n",
	"/inference/v1/generate": `data: {"request_id":"generate-1","choices":[{"index":0,"finish_reason":null,"token_ids":[51]}],"usage":null}` + "\n\n",
	"/generate":              `data: {"text":" word","output_ids":[51],"meta_info":{"id":"r","finish_reason":null,"prompt_tokens":5,"completion_tokens":` + runningCount + `}}` + "\n\n",
	"/generate_stream":       `data: {"index":1,"token":{"id":51,"text":" word","logprob":-0.4,"special":false},"generated_text":null,"details":null}` + "\n\n",
	"/models/m:streamGenerateContent": `data: {"candidates":[{"content":{"parts":[{"text":" word"}],"role":"model"},"index":0}],` +
		`"usageMetadata":{"promptTokenCount":4,"candidatesTokenCount":` + runningCount + `},"modelVersion":"m","responseId":"g"}` + "\r\n\r\n",
	"/v1/audio/transcriptions": `data: {"type":"transcript.text.delta","delta":" word"}` + "\n\n",
	"/api/chat":                `{"model":"m","created_at":"2026-01-01T00:00:00.1Z","message":{"role":"assistant","content":" word"},"done":false}` + "\n",
}

// nextEvent returns a function that passes one more event through a meter and
// into the metrics. Each must count as a token.
func nextEvent(t testing.TB, path string) func() {
	f, sent := newFixture(t, Config{}), 0
	event, countAt := []byte(strings.ReplaceAll(typicalEvents[path], "#", " ")), strings.Index(typicalEvents[path], runningCount)
	x := f.meter.Begin(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: path}}, f.now)
	x.RequestBody([]byte(`{"text":"Hello","stream":true}`), 0)
	x.ReplyHeader(200, nil, f.now)
	t.Cleanup(func() {
		if s := f.meter.InFlight(f.now); len(s) != 1 || s[0].OutputTokens != sent {
			t.Errorf("%s: %d events gave %+v", path, sent, s)
		}
	})
	return func() {
		if sent++; countAt >= 0 {
			strconv.AppendInt(event[:countAt], int64(sent), 10)
		}
		f.now = f.now.Add(20 * time.Millisecond)
		x.ReplyBody(event, f.now)
		x.Delivered(f.now)
	}
}

func TestAnEventAllocatesNothing(t *testing.T) {
	for path := range typicalEvents {
		next := nextEvent(t, path)
		// AllocsPerRun counts the whole process, in which the runtime may allocate at
		// any time. What events allocate shows in every round, so the least is theirs.
		least := math.Inf(1)
		for round := 0; round < 5 && least > 0; round++ {
			least = min(least, testing.AllocsPerRun(1, func() { // its uncounted first run fills the stream's sample
				for range 2000 {
					next()
				}
			}))
		}
		if least != 0 {
			t.Errorf("%s: 2,000 events made %v allocations", path, least)
		}
	}
}

func BenchmarkEvent(b *testing.B) {
	for path := range typicalEvents {
		b.Run(strings.ReplaceAll(path[1:], "/", "_"), func(b *testing.B) {
			b.ReportAllocs()
			for next := nextEvent(b, path); b.Loop(); {
				next()
			}
		})
	}
}

// BenchmarkScaling shows that ten times the work costs ten times as much.
func BenchmarkScaling(b *testing.B) {
	event := []byte(typicalEvents["/v1/chat/completions"])
	for _, c := range []struct{ streams, tokens, promptKiB int }{
		{100, 100, 1}, {1000, 100, 1}, {1, 1000, 1}, {1, 10_000, 1}, {1, 1, 512}, {1, 1, 5120},
	} {
		b.Run(fmt.Sprintf("streams=%d,tokens=%d,prompt=%dKiB", c.streams, c.tokens, c.promptKiB), func(b *testing.B) {
			const line = `Summarise the \"night shift\" maintenance log below.\n`
			body := []byte(`{"messages":[{"content":"` + strings.Repeat(line, c.promptKiB<<10/len(line)) + `"}],"stream":true}`)
			f, request := newFixture(b, Config{}), &http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/v1/chat/completions"}}
			streams := make([]*meter.Exchange, c.streams)
			for b.Loop() {
				for i := range streams {
					streams[i] = f.meter.Begin(request, f.now)
					streams[i].RequestBody(body, 0)
					streams[i].ReplyHeader(200, nil, f.now)
				}
				for range c.tokens {
					f.now = f.now.Add(20 * time.Millisecond)
					for _, x := range streams {
						x.ReplyBody(event, f.now)
					}
				}
				for _, x := range streams {
					f.finish(x, c.tokens)
				}
				f.records = nil
			}
		})
	}
}

// BenchmarkScrape has 100 models and 4,000 open streams, and asks as Prometheus does.
func BenchmarkScrape(b *testing.B) {
	f := newFixture(b, Config{})
	for i := range 4000 {
		c := call{model: fmt.Sprint("model-", i%100)}
		f.stream(c, 10, time.Duration(5+i%37)*time.Millisecond)
		f.emit(f.begin(c), c.model, 3, time.Millisecond)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(f.Collector)
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{EnableOpenMetrics: true})
	request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
	request.Header = http.Header{"Accept": {"application/openmetrics-text;version=1.0.0"}, "Accept-Encoding": {"gzip"}}
	for b.Loop() {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, request)
		n, _ := io.Copy(io.Discard, reply.Body)
		b.ReportMetric(float64(n), "bytes")
	}
}

// The scrape is kept waiting at each metric in turn, while a whole request runs.
func TestAScrapeHoldsUpNoStream(t *testing.T) {
	f, metrics := newFixture(t, Config{}), make(chan prometheus.Metric)
	f.stream(call{}, 5, time.Millisecond)
	f.emit(f.begin(call{}), "m", 5, time.Millisecond)
	go func() {
		defer close(metrics)
		f.Collect(metrics)
	}()
	requests := 1.0
	for range metrics {
		f.stream(call{model: fmt.Sprint("m", int(requests)%3)}, 5, 0)
		requests++
	}
	f.expect(map[string]float64{"requests_total": requests})
}
