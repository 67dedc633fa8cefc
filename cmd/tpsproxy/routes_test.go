package main

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestCompressedBodiesPassUnchangedAndAreMeasured(t *testing.T) {
	encoder := must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))
	request, reply := encoder.EncodeAll([]byte(chatBody), nil), encoder.EncodeAll([]byte(wordEvent+finishEvent), nil)
	received := make(chan []byte, 1)
	in := launch(t, engine(t, func(w http.ResponseWriter, r *http.Request) {
		received <- must(io.ReadAll(r.Body))
		w.Header().Set("Content-Encoding", "zstd")
		emit(w, string(reply))
	}))
	_, body := in.fetch(http.MethodPost, in.urls[0]+chatPath, bytes.NewReader(request), "Content-Encoding", "zstd", "Accept-Encoding", "zstd")
	equal(t, "the request", string(receive(t, received)), string(request))
	equal(t, "the reply", body, string(reply))
	if r := in.record(1); r.Outcome != meter.OutcomeOK || r.TTFTSeconds == nil || r.InputTokenSource != meter.TokensEstimated {
		t.Errorf("got %+v, want an ok reply with a TTFT, and an input estimated from the request", r)
	}
}

func TestFailuresAreCountedUnderTheirRoute(t *testing.T) {
	in := launch(t, engine(t, func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		if strings.HasPrefix(r.URL.Path, "/mcp/") {
			http.Error(w, "Accepted", http.StatusAccepted)
		} else {
			emit(w, `data: {"error":{"code":500}}`+"\n\n")
		}
	}))
	in.fetch(http.MethodPost, in.urls[0]+"/mcp/messages/", strings.NewReader(`{"jsonrpc":"2.0"}`))
	for _, path := range []string{"/generate", "/generate_stream", "/v1beta/models/m:streamGenerateContent", "/v1/rerank", "/v1/audio/transcriptions"} {
		in.fetch(http.MethodPost, in.urls[0]+path, strings.NewReader(`{"text":"a"}`))
	}
	in.record(5)
	for _, endpoint := range []string{"sglang", "tgi", "gemini", "rerank", "transcriptions"} {
		equal(t, "failures of "+endpoint, in.metric("requests_total", `endpoint="`+endpoint+`"`, `outcome="upstream_error"`), 1)
	}
	equal(t, "other requests", in.metric("requests_total", `endpoint="other"`, `code="202"`), 1)
	equal(t, "meter errors", in.metric("meter_errors_total"), 0)
}
