package meter_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/common/overload"
	"github.com/tpsproxy/tpsproxy/meter"
)

func TestARequestThatTheProxyCouldNotServe(t *testing.T) {
	cause := fmt.Errorf("%w: out of descriptors", overload.Err)
	const refused = "outcome=proxy_error status=503 concurrency=- slo_ttft=- slo_output_tps=- input_tokens=- "
	try(t, map[string]trial{
		"after a wait past the target": {script{status: 503, end: 9, cause: cause}, refused + "endpoint=chat no_rate=no_output"},
		"with its body unread":         {script{body: " ", status: 503, cause: cause}, refused + "endpoint=chat"},
		"where the body picks the API": {script{path: "/invocations", body: " ", status: 503, cause: cause}, refused + "endpoint=chat"},
		"on another path":              {script{path: "/", status: 503, cause: cause}, refused + "endpoint=other"},
	})

	t.Run("is no load on the engine", func(t *testing.T) {
		b := newBench(meter.Config{})
		served := b.begin(script{})
		x := b.Begin(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/v1/chat/completions"}}, at(0))
		x.ReplyHeader(503, nil, at(1))
		x.End(cause, at(1))
		feed(served, steady(9, 1, 2)...)
		served.End(nil, at(2))
		expect(t, b.last(), "outcome=ok concurrency=1")
		if left := b.InFlight(at(2)); len(left) > 0 {
			t.Errorf("still in flight: %+v", left)
		}
	})
}
