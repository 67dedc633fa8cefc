package meter_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestRoutes(t *testing.T) {
	for endpoint, paths := range map[string][]string{
		meter.EndpointChat: {
			"/v1/chat/completions", "/chat/completions", "/v1/chat/completions/", "/openai/deployments/d/chat/completions",
			"/v1beta/openai/chat/completions", "/v1/chat/completions/batch",
		},
		meter.EndpointCompletions:    {"/v1/completions", "/openai/deployments/d/completions", "/inference/v1/generate"},
		meter.EndpointResponses:      {"/v1/responses", "/responses"},
		meter.EndpointMessages:       {"/v1/messages", "/anthropic/v1/messages", "/messages"},
		meter.EndpointEmbeddings:     {"/v1/embeddings", "/embedding", "/api/embed", "/v2/embed", "/pooling", "/encode"},
		meter.EndpointRerank:         {"/rerank", "/v2/rerank", "/v1/reranking", "/score", "/v1/score", "/classify", "/generative_scoring"},
		meter.EndpointTranscriptions: {"/v1/audio/transcriptions", "/audio/translations"},
		meter.EndpointLlamaCpp:       {"/completion", "/infill"},
		meter.EndpointOllama:         {"/api/chat", "/x/api/generate"},
		meter.EndpointSGLang:         {"/generate"},
		meter.EndpointTGI:            {"/generate_stream"},
		meter.EndpointGemini:         {"/v1beta/models/m:streamGenerateContent", "/v1/projects/p/locations/l/publishers/google/models/m:generateContent"},
		meter.EndpointOther: {
			"/", "/v1/messages/count_tokens", "/v1/responses/r/cancel", "/v1/threads/t/messages", "/v1/chat/completions/render",
			"/v2/models/m/generate", "/v2/models/m/generate_stream", "/v1beta/models/m:countTokens",
		},
	} {
		for _, path := range paths {
			// An outage must reach the error alerts, whether or not the body was read.
			for _, body := range []string{`{"model":"m","text":"a"}`, " "} {
				expect(t, newBench(meter.Config{}).play(script{path: path, body: body, status: 502}), "outcome=upstream_error endpoint="+endpoint)
			}
			if got := meter.EndpointOf(httptest.NewRequest(http.MethodPost, path, nil)); got != endpoint {
				t.Errorf("EndpointOf %s is %s, want %s", path, got, endpoint)
			}
			if got := meter.EndpointOf(httptest.NewRequest(http.MethodGet, path, nil)); got != meter.EndpointOther {
				t.Errorf("EndpointOf a GET of %s is %s", path, got)
			}
			if got := meter.EndpointOf(httptest.NewRequest(http.MethodPut, path, nil)); got != meter.EndpointOther != (endpoint == meter.EndpointSGLang) {
				t.Errorf("EndpointOf a PUT of %s is %s", path, got)
			}
		}
	}
}

func TestAnotherServiceOnAPathLikeOurs(t *testing.T) {
	const call = `{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{}}`
	for name, s := range map[string]script{
		"MCP":                  {path: "/mcp/messages/", body: call, status: 202, contentType: "text/plain", reads: once(1, "Accepted")},
		"MCP, failing":         {path: "/mcp/messages/", body: call, status: 500},
		"MCP, streaming":       {path: "/mcp/messages/", body: call, reads: once(1, data(`{"jsonrpc":"2.0","id":1,"result":{}}`))},
		"a form":               {path: "/survey/responses", body: "a=1", status: 400},
		"work that is put off": {status: 202, contentType: jsonType, reads: once(1, `{"request":"r"}`)},
		"speech from text":     {path: "/generate", body: `{"text":"a"}`, contentType: "audio/wav", reads: once(1, "RIFF")},
		"a stream of progress": {path: "/generate", body: `{"text":"a"}`, reads: once(1, data(`{"progress":1}`))},
		"an image":             {path: "/generate", body: `{"prompt":"a"}`, status: 500},
		"vectors at the root":  wholeReply(1, `[[0.1]]`).to("/").asking(`{"inputs":"a"}`),
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(meter.Config{})
			expect(t, b.play(s), "endpoint=other model=unknown concurrency=-")
			expect(t, b.play(script{reads: steady(5, 1, 2)}), "concurrency=1")
			if len(b.errors) > 0 || len(b.InFlight(at(9))) > 0 {
				t.Errorf("errors are %v, and in flight %+v; want none", b.errors, b.InFlight(at(9)))
			}
		})
	}
	try(t, map[string]trial{"but a reply of ours with a 201": {script{status: 201, reads: steady(11, 1, 2)}, "endpoint=chat output_tps=10 outcome=ok"}})
}

func TestAnUploadThatHasStoppedIsNoLoad(t *testing.T) {
	b := newBench(meter.Config{})
	var stopped []*meter.Exchange
	for range 50 {
		stopped = append(stopped, b.begin(script{body: streamedChat[:30], status: -1}))
	}
	expect(t, b.play(script{reads: steady(5, 1, 2)}), "concurrency=1")
	stopped[0].End(context.Canceled, at(3))
	expect(t, b.last(), "outcome=client_abort concurrency=- input_tokens=-")
}
