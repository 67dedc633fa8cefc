package meter_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// The examples of docs/definitions.md.
func TestWorkedExamples(t *testing.T) {
	try(t, map[string]trial{
		"41 tokens":       {script{reads: steady(41, .4, 2.4)}, "ttft_s=0.4 output_tps=20 tpot_s=0.05 e2e_tps=17.083 rate_source=observed no_rate=-"},
		"two conventions": {script{reads: steady(200, .18, 2.68)}, "decode_tps=80 output_tps=79.6"},
		"a long wait":     {script{reads: steady(200, 6, 10)}, "output_tps=49.75 e2e_tps=20 total_tps=21 slo_output_tps=met slo_ttft=missed"},
		"a stop string": {
			script{body: `{"stream":true,"stop":"Observation:"}`, reads: append([]read{{at: 1, data: role}}, closing(repeat(19, 1.3, 2, word), finish, usage(10, 26))...)},
			"ttft_s=1.3 output_tps=25",
		},
		"in one piece": {
			wholeReply(10, `{"model":"m","choices":[{"message":{"content":"text"},"finish_reason":"stop"}],`+counts(10, 200)+`}`),
			"e2e_tps=20 ttft_s=- output_tps=- decode_tps=- no_rate=not_streamed streamed=false outcome=ok slo_ttft=-",
		},
	})
}

func TestTenStreamsAtOnce(t *testing.T) {
	b := newBench(meter.Config{})
	var streams []*meter.Exchange
	for range 10 {
		streams = append(streams, b.begin(script{}))
	}
	for _, x := range streams {
		feed(x, steady(71, 0, 2)...)
		x.End(nil, at(2))
		expect(t, b.last(), "output_tps=35 concurrency=10")
	}
}

func TestConcurrencyIsATimeAverageOfGeneration(t *testing.T) {
	b := newBench(meter.Config{})
	long, short, embedding := b.begin(script{}), b.begin(script{}), b.begin(script{path: "/v1/embeddings"})
	short.End(nil, at(1))
	expect(t, b.last(), "concurrency=2")
	long.End(nil, at(4))
	expect(t, b.last(), "concurrency=1.25")
	embedding.End(nil, at(4))
	expect(t, b.last(), "concurrency=-")
}

func TestWhatCountsAsOutput(t *testing.T) {
	thought := delta(`"reasoning":" think","reasoning_content":" think"`)
	try(t, map[string]trial{
		"not the role": {
			script{reads: slices.Concat([]read{{at: .9, data: role}, {at: 1.5, data: ": ping\n\n"}}, steady(101, 2.2, 4.2))},
			"ttft_s=2.2 output_tps=50 events=101 max_gap_s=0.02",
		},
		"reasoning, counted once": {
			script{reads: slices.Concat(repeat(100, .2, 2.18, thought), closing(repeat(101, 2.2, 4.2, word), finish, done))},
			"ttft_s=0.2 time_to_answer_s=2.2 output_tokens=201 token_source=estimate output_tps=50",
		},
		"a refusal": {script{reads: closing(repeat(11, 1, 2, delta(`"refusal":" no"`)), finish)}, "ttft_s=1 output_tps=10"},
		"a tool call": {
			script{reads: slices.Concat(
				[]read{{at: 1, data: delta(`"tool_calls":[{"index":0,"function":{"name":"f","arguments":""}}]`)}},
				closing(repeat(10, 1.1, 2, delta(`"tool_calls":[{"index":0,"function":{"arguments":"ab"}}]`)), finish, usage(5, 11)),
			)},
			"ttft_s=1 time_to_answer_s=1 output_tps=10 choices=1",
		},
		"the end-of-turn token": {
			script{reads: append(repeat(20, 1, 2.9, word), read{at: 3, data: finish}, read{at: 3.5, data: usage(5, 21) + done})},
			"output_tps=10 duration_s=3.5 finish_reason=stop",
		},
		"not JSON inside text": {
			script{reads: closing(repeat(11, 1, 2, text(`\"}}],\"error\":{},\"usage\":{\"completion_tokens\":999}\\`)), finish, usage(5, 22), done)},
			"outcome=ok output_tokens=22 output_tps=20",
		},
	})
}

func TestEventsAreNotTokens(t *testing.T) {
	four := text(" the quick brown fox")
	try(t, map[string]trial{
		"with usage":    {script{reads: closing(repeat(26, 1, 2, four), finish, usage(5, 104), done)}, "output_tokens=104 output_tps=100 events=26 token_source=server"},
		"with no usage": {script{reads: closing(repeat(26, 1, 2, four), finish, done)}, "output_tokens~104 output_tps~100 token_source=estimate"},
		"never under the events": {
			script{reads: closing(repeat(40, 1, 2, text("a")), finish, done)}, "output_tokens=40 token_source=estimate",
		},
		"several events in the first read": {
			script{reads: slices.Concat([]read{{at: 1, data: strings.Repeat(word, 10)}}, closing(repeat(10, 1.1, 2, word), finish, usage(5, 20)))},
			"output_tps=10",
		},
		"zero is a count": {script{reads: []read{{at: 1, data: role + finish + usage(5, 0) + done}}}, "output_tokens=0 token_source=server no_rate=no_output outcome=ok"},
	})
}

func TestHiddenTokens(t *testing.T) {
	reasoning := func(n int) string { return fmt.Sprintf(`,"completion_tokens_details":{"reasoning_tokens":%d}`, n) }
	try(t, map[string]trial{
		"counted and not streamed": {
			script{reads: closing(repeat(51, 5, 6, word), finish, usage(5, 551, reasoning(500)), done)},
			"output_tokens=551 reasoning_tokens=500 output_tps=50 decode_tps=51 e2e_tps=91.83 prompt_tps=-",
		},
		"counted and streamed": {
			script{reads: slices.Concat(repeat(50, 1, 1.98, delta(`"reasoning":" hm"`)), closing(repeat(51, 2, 3, word), finish, usage(5, 101, reasoning(50))))},
			"output_tps=50",
		},
		"streamed as content": {script{reads: closing(repeat(101, 1, 3, word), finish, usage(5, 101, reasoning(50)))}, "output_tps=50"},
		"only a summary streamed": {
			script{reads: slices.Concat(repeat(10, 1, 1.18, delta(`"reasoning":" hum"`)), closing(repeat(41, 1.2, 2, word), finish, usage(5, 2041, reasoning(2000))))},
			"output_tokens=2041 output_tps=50",
		},
		"not counted": {
			script{reads: closing(repeat(26, 1, 2, word), finish, usage(5, 666), done)},
			"output_tokens=666 no_rate=hidden_tokens output_tps=- slo_output_tps=-",
		},
		"nothing shown": {script{reads: []read{{at: 3, data: role + finish + usage(5, 100, reasoning(100)) + done}}}, "no_rate=hidden_tokens ttft_s=- output_tokens=100"},
	})
}

func TestSeveralChoices(t *testing.T) {
	each := func(n int, event func(index int) string) (all string) {
		for i := range n {
			all += event(i)
		}
		return all
	}
	words := func(n int) string {
		return each(n, func(i int) string { return chunk(choice(i, `"content":" word"`, "")) })
	}
	stop := func(i int) string { return chunk(choice(i, "", `"stop"`)) }
	running := func(i int) string {
		return each(3, func(c int) string { return chunk(choice(c, `"content":" a b"`, "") + "," + counts(9, 2*(i+1))) })
	}
	try(t, map[string]trial{
		"one total": {
			script{reads: closing(repeat(41, 1, 2, words(3)), each(3, stop), usage(9, 123), done)},
			"output_tps=40 decode_tps=41 tpot_s=0.025 output_tokens=123 input_tokens=9 choices=3",
		},
		"running usage, then a total": {
			script{reads: closing(spread(21, 1, 2, running), each(3, stop), usage(9, 126), done)},
			"output_tps=40 output_tokens=126 input_tokens=9",
		},
		"running usage alone": {script{reads: closing(spread(21, 1, 2, running), each(3, stop), done)}, "output_tokens=126 input_tokens=9 token_source=server"},
		"a report after each finish": {
			script{reads: closing(repeat(41, 1, 2, words(3)), each(3, func(i int) string { return stop(i) + usage(9, 41) }), done)},
			"output_tps=40 output_tokens=123 input_tokens=9",
		},
		"reports after all finishes": {
			script{reads: closing(repeat(41, 1, 2, words(2)), each(2, stop), usage(9, 41), usage(9, 41), done)}, "output_tokens=82 input_tokens=9",
		},
		"the total on the last finish": {
			script{reads: closing(repeat(41, 1, 2, words(2)), stop(0), chunk(choice(1, "", `"stop"`)+","+counts(9, 82)), done)},
			"output_tokens=82 token_source=server output_tps=40",
		},
		"a total sent twice": {script{reads: closing(steady(41, 1, 2), usage(10, 41))}, "output_tokens=41"},
		"left after one report": {
			script{reads: closing(repeat(41, 1, 2, words(2)), stop(0), usage(9, 41)), cause: context.Canceled},
			"output_tokens=82 token_source=estimate outcome=client_abort output_tps=40",
		},
		"of unequal length, finished together as SGLang does": {
			script{reads: slices.Concat(repeat(41, 1, 2, words(2)), closing(repeat(120, 2.025, 5, words(1)), each(2, stop), usage(9, 202)))},
			"output_tps=40",
		},
	})
}

func TestNoRate(t *testing.T) {
	timings := `"timings":{"cache_n":0,"prompt_n":5,"prompt_ms":50,"predicted_n":21,"predicted_ms":200,"predicted_per_second":105}`
	try(t, map[string]trial{
		"one read":       {script{reads: []read{{at: 1, data: strings.Repeat(word, 50) + finish + usage(5, 50) + done}}}, "no_rate=burst output_tps=- tpot_s=- decode_tps=- ttft_s=1"},
		"one token":      {script{reads: steady(1, 1, 1)}, "no_rate=too_short output_tps=- ttft_s=1 max_gap_s=-"},
		"no time at all": {script{reads: steady(50, 0, 0)}, "no_rate=burst e2e_tps=- total_tps=- prompt_tps=- duration_s=0"},
		"four tokens":    {script{reads: steady(4, 1, 2)}, "no_rate=too_short"},
		"four slow ones": {script{reads: steady(4, 1, 4)}, "output_tps=1 slo_output_tps=missed"},
		"under 10 ms":    {script{reads: steady(50, 1, 1.009)}, "no_rate=burst"},
		"too fast":       {script{reads: steady(500, 1, 1.02)}, "no_rate=burst"},
		"a whole reply with timings": {
			wholeReply(1, `{"choices":[{"message":{"content":"text"},"finish_reason":"stop"}],`+timings+`}`),
			"output_tps=100 tpot_s=0.01 rate_source=engine no_rate=not_streamed engine_output_tps=100 decode_tps=- prompt_tps=100 prompt_rate_source=engine",
		},
		"a whole tool call with timings": {
			script{reads: []read{
				{at: 1, data: delta(`"tool_calls":[{"function":{"name":"weather","arguments":"{\"city\":\"Rio\"}"}}]`)},
				{at: 1.02, data: chunk(choice(0, "", `"tool_calls"`)+","+timings) + done},
			}},
			"output_tps=100 rate_source=engine no_rate=burst output_tokens=21",
		},
	})
}

func TestSlowClient(t *testing.T) {
	blocked := func(seconds float64, tail string) []read {
		reads := slices.Concat(repeat(50, 1, 2, word), closing(repeat(50, 2.02+seconds, 3+seconds, word), finish, tail))
		reads[49].blocked = seconds
		return reads
	}
	slowEngine := chunk(`"choices":[],"timings":{"predicted_n":100,"predicted_ms":22000}`)
	try(t, map[string]trial{
		"for seconds":          {script{reads: blocked(20, usage(5, 100))}, "no_rate=slow_client output_tps=- slo_output_tps=- max_gap_s~0.02"},
		"holding the engine":   {script{reads: blocked(20, slowEngine)}, "no_rate=slow_client rate_source=engine slo_output_tps=-"},
		"for a moment":         {script{reads: blocked(.05, usage(5, 100))}, "output_tps~49 no_rate=-"},
		"after the last token": {script{reads: append(steady(51, 1, 2), read{at: 2, data: "\n", blocked: 9}), end: 11}, "output_tps=50"},
		"and then gone": {
			script{reads: append(repeat(50, 1, 2, word), read{at: 2.02, data: word, blocked: 30}), end: 32.02, cause: context.Canceled},
			"no_rate=slow_client outcome=client_abort slo_output_tps=-",
		},
	})
}

func TestOutcomes(t *testing.T) {
	reset := errors.New("connection reset")
	slow := func() []read { return repeat(11, 1, 3, word) }
	failure := `data: {"error": {"message": "Internal server error", "type": "InternalServerError", "param": null, "code": 500}}` + "\n\n"
	try(t, map[string]trial{
		"an error inside a 200": {script{reads: closing(slow(), failure, done)}, "outcome=upstream_error status=200 output_tps=5"},
		"a hang, then an error": {
			script{reads: append(repeat(21, 1, 2, word), read{at: 5, data: failure + done})},
			"outcome=upstream_error output_tps=5 max_gap_s=3 slo_output_tps=missed",
		},
		"leaves between two choices": {
			script{body: `{"stream":true,"n":2}`, reads: closing(slow(), finish), cause: context.Canceled}, "outcome=client_abort",
		},
		"a null error": {script{reads: closing(slow(), chunk(choice(0, "", `"stop"`)+`,"error":null`))}, "outcome=ok"},
		"a 429":        {script{status: 429, end: 3}, "outcome=client_error no_rate=no_output output_tokens=- slo_ttft=- model=unknown"},
		"a 503":        {script{status: 503, end: 1}, "outcome=upstream_error status=503"},
		"gives up on a slow stream": {
			script{reads: slow(), end: 3.1, cause: context.Canceled},
			"outcome=client_abort ttft_s=1 output_tokens=11 output_tps=5 slo_output_tps=missed",
		},
		"gives up on a hang": {
			script{reads: append(repeat(51, 1, 2, word), read{at: 15, data: ":\n\n"}), end: 21, cause: context.Canceled},
			"output_tps=2.5 max_gap_s=19 slo_output_tps=missed",
		},
		"one event, then a hang":    {script{reads: repeat(1, 1, 1, word), end: 30, cause: context.Canceled}, "output_tps=0 tpot_s=- slo_output_tps=missed"},
		"gives up waiting":          {script{status: -1, end: 5, cause: context.Canceled}, "outcome=client_abort status=- ttft_s=- slo_ttft=missed streamed=true"},
		"gives up early":            {script{end: 1, cause: context.Canceled}, "outcome=client_abort slo_ttft=-"},
		"gives up on a whole reply": {script{body: wholeChat, status: -1, end: 5, cause: context.Canceled}, "outcome=client_abort slo_ttft=-"},
		"leaves after the finish":   {script{reads: closing(slow(), finish), cause: context.Canceled}, "outcome=ok"},
		"ends with no finish":       {script{reads: slow()}, "outcome=truncated output_tps=5"},
		"breaks off":                {script{reads: slow(), cause: reset}, "outcome=truncated"},
		"half a whole reply":        {wholeReply(1, `{"choices":[{"message":{"content":"te`), "outcome=truncated output_tokens=-"},
		"the engine aborts":         {script{reads: closing(slow(), chunk(choice(0, "", `"abort"`)), done)}, "outcome=truncated finish_reason=abort"},
		"shutdown":                  {script{reads: slow(), cause: http.ErrServerClosed}, "outcome=shutdown output_tps=5"},
	})
}

func TestASlowUploadIsNotTheEnginesTime(t *testing.T) {
	b := newBench(meter.Config{})
	x := b.Begin(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/v1/chat/completions"}}, at(0))
	x.RequestBody([]byte(streamedChat[:20]), time.Second)
	x.RequestBody([]byte(streamedChat[20:]), 2*time.Second)
	x.ReplyHeader(200, http.Header{"Content-Type": {"text/event-stream"}}, at(3.2))
	x.RequestBody(nil, time.Hour) // the engine has answered, so it was not waiting for this
	feed(x, steady(11, 3.5, 4.5)...)
	x.End(nil, at(4.5))
	expect(t, b.last(), "ttft_s=0.5 duration_s=1.5 time=2026-01-02T03:04:08Z")
}

func TestGapsAreThoseOfOneChoice(t *testing.T) {
	b := newBench(meter.Config{})
	second := chunk(choice(1, `"content":"b"`, ""))
	b.play(script{body: `{"stream":true,"n":2}`, reads: []read{{at: 1, data: role + word}, {at: 1.1, data: second}, {at: 1.5, data: word}, {at: 1.8, data: second}, {at: 3, data: finish}}})
	if want := []time.Duration{500 * time.Millisecond, 700 * time.Millisecond}; !slices.Equal(b.gaps, want) {
		t.Errorf("gaps are %v, want %v", b.gaps, want)
	}
}

func TestTargetsAreByModel(t *testing.T) {
	b := newBench(meter.Config{Targets: func(model string) meter.Targets {
		return map[string]meter.Targets{"m": {OutputTPS: 50, TTFT: time.Second}}[model]
	}})
	if r := b.play(script{reads: steady(51, 1, 2)}); !r.Good() {
		t.Errorf("a request exactly on both targets is not goodput: outcome %q, speed %q, TTFT %q", r.Outcome, r.SpeedVerdict, r.TTFTVerdict)
	}
	r := b.play(script{reads: steady(50, 1.1, 2.1)})
	if expect(t, r, "slo_output_tps=missed slo_ttft=missed target_tps=50 target_ttft_s=1"); r.Good() {
		t.Error("a request that missed is goodput")
	}
}
