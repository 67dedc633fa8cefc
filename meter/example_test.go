package meter_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

func Example() {
	m := meter.New(meter.Config{Upstream: "engine"})
	m.Observe(meter.Observer{Record: func(r *meter.Record) {
		fmt.Printf("%s: %d tokens at %v a second, after %v s\n", r.Model, *r.OutputTokens, *r.OutputTPS, *r.TTFTSeconds)
	}})

	now := time.Now()
	x := m.Begin(httptest.NewRequest(http.MethodPost, "/v1/chat/completions", nil), now)
	x.RequestBody([]byte(`{"model":"llama","stream":true}`), 0)
	x.ReplyHeader(http.StatusOK, http.Header{"Content-Type": {"text/event-stream"}}, now)
	now = now.Add(350 * time.Millisecond)
	for range 41 {
		now = now.Add(50 * time.Millisecond)
		x.ReplyBody([]byte(`data: {"model":"llama","choices":[{"delta":{"content":" word"}}]}`+"\n\n"), now)
	}
	x.ReplyBody([]byte(`data: {"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":41}}`+"\n\n"), now)
	x.End(nil, now)
	m.Wait()
	// Output: llama: 41 tokens at 20 a second, after 0.4 s
}
