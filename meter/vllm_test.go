package meter_test

import (
	"context"
	"slices"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestTheSourceOfAnErrorInsideA200(t *testing.T) {
	const mistake = `{"error": {"message": "logit_bias is out of range", "type": "BadRequestError", "param": null, "code": 400}}`
	only := func(event string) script { return script{reads: []read{{at: 3, data: event + done}}} }
	try(t, map[string]trial{
		"a mistake":            {only(data(mistake)), "outcome=client_error status=200 slo_ttft=-"},
		"an unwrapped mistake": {only(data(`{"object":"error","message":"too long","code":400}`)), "outcome=client_error"},
		"a mistake by its type": {
			only(event("error", `"error":{"type":"invalid_request_error","message":"too long"},`)).to("/v1/messages"), "outcome=client_error",
		},
		"a dead engine": {
			only(data(`{"error": {"message": "EngineCore encountered an issue.", "type": "BadRequestError", "code": 400}}`)),
			"outcome=upstream_error slo_ttft=missed",
		},
		"a dead engine of the older kind": {only(data(`{"error":{"message":"Background loop has errored already.","code":400}}`)), "outcome=upstream_error"},
		"a timeout":                       {only(data(`{"error":{"message":"timeout","code":408}}`)), "outcome=upstream_error"},
		"a mistake, and then its summary": {
			only(event("error", `"error":{"type":"invalid_request_error"},`) + event("response.failed", `"response":{"status":"failed"},`)).to("/v1/responses"),
			"outcome=client_error",
		},
		"a crash with no message":                  {only(data(`{"error": {"message": "", "type": "BadRequestError", "code": 400}}`)), "outcome=upstream_error"},
		"another server's mistake with no message": {only(data(`{"error":{"message":"","code":400}}`)), "outcome=client_error"},
		"a 500 of the wrong type":                  {only(data(`{"error":{"code":500,"type":"invalid_request_error"}}`)), "outcome=upstream_error"},
		"a mistake after output":                   {script{reads: closing(repeat(5, 1, 2, word), data(mistake), done)}, "outcome=upstream_error"},
	})
}

func TestAbortedReplies(t *testing.T) {
	stream := func(path, each string, last ...string) script {
		return script{path: path, reads: closing(repeat(11, 1, 2, each), last...)}
	}
	block, stop := event("content_block_delta", `"delta":{"text":"a"},`), event("message_stop", "")
	summary := func(reason string) string { return event("message_delta", `"delta":{"stop_reason":`+reason+`},`) }
	leaves := stream("/v1/messages", block, summary("null"))
	leaves.cause = context.Canceled
	try(t, map[string]trial{
		"responses": {
			stream("/v1/responses", event("response.output_text.delta", `"delta":"a",`), event("response.completed", `"response":{"status":"cancelled"},`)),
			"outcome=truncated finish_reason=cancelled output_tps=10",
		},
		"responses, whole":  {wholeReply(1, `{"status":"cancelled","output":[]}`).to("/v1/responses"), "outcome=truncated"},
		"messages":          {stream("/v1/messages", block, summary("null"), stop), "outcome=truncated"},
		"messages, whole":   {wholeReply(1, `{"type":"message","content":[{"text":"a"}],"stop_reason":null}`).to("/v1/messages"), "outcome=truncated"},
		"no reason at all":  {wholeReply(1, `{"type":"message","content":[{"text":"a"}]}`).to("/v1/messages"), "outcome=truncated"},
		"the reason later":  {stream("/v1/messages", block, summary("null"), summary(`"end_turn"`), summary("null"), stop), "outcome=ok"},
		"the client leaves": {leaves, "outcome=client_abort"},
		"the second choice": {stream("", word+chunk(choice(1, `"content":"a"`, "")), finish, chunk(choice(1, "", `"abort"`)), done), "outcome=truncated"},
	})
}

func TestResponsesWithTheEnginesTimings(t *testing.T) {
	const reply = `{"status":"completed","output":[{"content":[{"text":"a"}]}],"usage":{"input_tokens":9,"output_tokens":21},` +
		`"metrics":{"time_to_first_token_ms":100,"generation_time_ms":400}}`
	try(t, map[string]trial{
		"whole": {wholeReply(1, reply).to("/v1/responses"), "output_tps=50 rate_source=engine prompt_tps=90"},
		"streamed": {
			script{path: "/v1/responses", reads: []read{{at: 1, data: event("response.completed", `"response":`+reply+",")}}}, "engine_output_tps=50",
		},
	})
}

func TestInvocations(t *testing.T) {
	const vectors = `{"object":"list","data":[{"embedding":[0.1]}],"usage":{"prompt_tokens":9,"completion_tokens":0}}`
	invoke := func(body string, s script) script {
		s.path, s.body = "/invocations", body
		return s
	}
	try(t, map[string]trial{
		"chat": {invoke(streamedChat, script{reads: steady(11, 1, 2)}), "endpoint=chat output_tps=10 concurrency=1"},
		"completions": {
			invoke(`{"prompt":"a","stream":true}`, script{reads: closing(repeat(11, 1, 2, data(`{"choices":[{"text":" a"}]}`)), finish)}),
			"endpoint=completions output_tps=10",
		},
		"embeddings":             {invoke(`{"input":["a"]}`, wholeReply(1, vectors)), "endpoint=embeddings input_tokens=9 output_tokens=- concurrency=-"},
		"embeddings of messages": {invoke(wholeChat, wholeReply(1, vectors)), "endpoint=embeddings input_tokens=9 output_tokens=-"},
		"a failure":              {invoke(streamedChat, script{status: 503, end: 1}), "endpoint=chat outcome=upstream_error"},
		"an outage, so that its body is not read": {invoke(" ", script{status: 502, end: 1}), "endpoint=chat outcome=upstream_error"},
		"another API": {invoke(`{"instances":[[1]]}`, wholeReply(1, `[1]`)), "endpoint=other outcome=ok"},
		"not JSON":    {invoke("1,2,3", wholeReply(1, "0.5")), "endpoint=other outcome=ok"},
	})
}

func TestAnInvocationIsInFlightOnceItsAPIIsKnown(t *testing.T) {
	b := newBench(meter.Config{})
	b.begin(script{path: "/invocations", status: -1})
	b.begin(script{path: "/invocations", body: `{"instances":[]}`, status: -1})
	if all := b.InFlight(at(1)); !slices.EqualFunc(all, []meter.State{meter.StateWaiting}, func(s meter.Snapshot, want meter.State) bool { return s.State == want }) {
		t.Errorf("in flight: %+v, want one that waits", all)
	}
}
