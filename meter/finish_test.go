package meter_test

import (
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestOnlyAFinishThatMeansSuccessIsOK(t *testing.T) {
	trials := map[string]trial{}
	for reason, outcome := range map[string]string{
		"stop": "ok", "length": "ok", "tool_calls": "ok", "content_filter": "ok", "model_length": "ok", "STOP": "ok", "tool-calls": "ok", "end_turn": "ok",
		"network_error": "upstream_error", "error": "upstream_error", "insufficient_system_resource": "upstream_error",
		"MALFORMED_FUNCTION_CALL": "upstream_error", "never_seen": "upstream_error", "abort": "truncated",
	} {
		want, quoted := "outcome="+outcome+" finish_reason="+reason, `"`+reason+`"`
		trials[reason] = trial{reply(closing(repeat(11, 1, 2, word), chunk(choice(0, "", quoted)), done)), want}
		trials[reason+", whole"] = trial{wholeReply(1, `{"choices":[{"message":{"content":"a"},"finish_reason":`+quoted+`}]}`), want}
		trials[reason+", messages"] = trial{wholeReply(1, `{"content":[{"text":"a"}],"stop_reason":`+quoted+`}`).to("/v1/messages"), want}
		trials[reason+", ollama"] = trial{wholeReply(1, `{"response":"a","done_reason":`+quoted+`,"done":true}`).to("/api/generate"), want}
	}
	try(t, trials)
}

func TestAReplyWithNoFinishIsNotOK(t *testing.T) {
	words := func(last ...string) script { return reply(closing(repeat(11, 1, 2, word), last...)) }
	try(t, map[string]trial{
		"only [DONE]":            {words(usage(9, 11), done), "outcome=truncated output_tps=10"},
		"and the client leaves":  {words(done).abandoned(2), "outcome=truncated"},
		"a whole reply":          {wholeReply(1, `{"choices":[{"message":{"content":"a"},"finish_reason":null}]}`), "outcome=truncated"},
		"no choices":             {wholeReply(1, `{"code":1,"msg":"busy"}`), "outcome=truncated"},
		"ollama":                 {wholeReply(1, `{"response":"a","done":false}`).to("/api/generate"), "outcome=truncated"},
		"an HTML page":           {wholeReply(1, "<html>\n</html>"), "outcome=truncated no_rate=unmeasured"},
		"a word":                 {wholeReply(1, "busy\n"), "outcome=truncated no_rate=unmeasured"},
		"an error in the choice": {words(chunk(`"choices":[{"error":{"code":502},"finish_reason":"stop"}]`)), "outcome=upstream_error"},
		"Groq's error":           {words(chunk(choice(0, "", `"stop"`) + `,"x_groq":{"error":"over capacity"}`)), "outcome=upstream_error"},
		"LiteLLM's status":       {reply(once(1, data(`{"error":{"message":"too long","code":"400"}}`), done)), "outcome=client_error"},
		"an empty error is none": {words(chunk(choice(0, "", `"stop"`) + `,"error":{"message":"","param":null,"code":0}`)), "outcome=ok"},
		"a prompt too long for responses": {
			reply(once(1, event("response.failed", `"response":{"status":"failed","error":{"code":"context_length_exceeded"}},`))).to("/v1/responses"), "outcome=client_error",
		},
		"an HTML page on a shared path": {wholeReply(1, "<html>").to("/responses"), "endpoint=responses outcome=truncated"},
		"a failure after a stop":        {words(finish, chunk(choice(0, "", `"error"`))), "outcome=upstream_error finish_reason=error"},
		"one choice of two fails": {
			words(finish, chunk(choice(1, `"content":"a"`, `"error"`))).asking(`{"n":2}`), "outcome=upstream_error finish_reason=error",
		},
		"responses, still running": {wholeReply(1, `{"status":"in_progress","output":[]}`).to("/v1/responses"), "outcome=truncated"},
		"unless in the background": {wholeReply(1, `{"status":"queued","background":true,"output":[]}`).to("/v1/responses"), "outcome=ok"},
		"responses, incomplete by a failure": {
			wholeReply(1, `{"incomplete_details":{"reason":"server_error"},"status":"incomplete"}`).to("/v1/responses"), "outcome=upstream_error finish_reason=server_error",
		},
		"responses, incomplete by a limit": {
			wholeReply(1, `{"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"}}`).to("/v1/responses"), "outcome=ok finish_reason=incomplete",
		},
	})
}

func TestAFinishThatOutputFollows(t *testing.T) {
	ending := func(reason string) string { return chunk(choice(0, `"content":" word"`, `"`+reason+`"`)) }
	early, always := repeat(5, 1, 1.4, ending("stop")), func() []read { return repeat(11, 1, 2, ending("stop")) }
	try(t, map[string]trial{
		"then a hang":  {reply(early, repeat(6, 1.5, 2, word)).abandoned(21), "outcome=client_abort slo_output_tps=missed finish_reason=- max_gap_s=19"},
		"then a close": {reply(early, repeat(6, 1.5, 2, word)), "outcome=truncated"},
		"then the true one": {
			reply(early, closing(repeat(6, 1.5, 2, word), chunk(choice(0, "", `"length"`)), usage(9, 11), done)), "outcome=ok finish_reason=length output_tps=10",
		},
		"on every event":                 {reply(closing(always(), usage(9, 11), done)).abandoned(9), "outcome=ok finish_reason=stop output_tps=10 output_tokens=11"},
		"on every event, then a close":   {reply(always()), "outcome=ok finish_reason=stop"},
		"on every event, then a hang":    {reply(always()).abandoned(21), "outcome=client_abort slo_output_tps=missed"},
		"a terminator that text follows": {reply(once(1, word, finish, done), repeat(10, 1.1, 2, word)).abandoned(21), "outcome=client_abort"},
		"a gateway's last word":          {reply(closing(repeat(11, 1, 2, word), finish, text(`\n`), done)), "outcome=ok finish_reason=stop"},
		"with the role, then a hang":     {reply(once(0, chunk(choice(0, `"role":"assistant"`, `"stop"`)))).abandoned(30), "outcome=client_abort slo_ttft=missed"},
		"a new word, then a hang":        {reply(repeat(11, 1, 2, ending("generating"))).abandoned(21), "outcome=client_abort"},
		"a new word, then the true one":  {reply(repeat(10, 1, 1.9, ending("generating")), once(2, ending("stop"))), "outcome=ok finish_reason=stop"},
		"a failure, and its message":     {reply(closing(repeat(11, 1, 2, word), chunk(choice(0, "", `"error"`)), text("[failed]"), done)), "outcome=upstream_error"},
		"the word null":                  {reply(repeat(10, 1, 1.9, ending("null")), once(2, ending("length"))), "outcome=ok finish_reason=length output_tps=10"},
		"the word null, then a hang":     {reply(repeat(11, 1, 2, ending("null"))).abandoned(21), "outcome=client_abort finish_reason=-"},
	})

	b := newBench(meter.Config{})
	feed(b.begin(script{}), always()...)
	if s := b.InFlight(at(20))[0]; s.State != meter.StateStalled {
		t.Errorf("a hang after such finishes is %s, want %s", s.State, meter.StateStalled)
	}
}
