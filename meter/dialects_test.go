package meter_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func event(name, fields string) string {
	return fmt.Sprintf("event: %s\ndata: {%s\"type\":%q}\n\n", name, fields, name)
}

func data(document string) string { return "data: " + document + "\n\n" }

func TestACachedPromptInEveryDialect(t *testing.T) {
	const (
		want    = "input_tokens=97052 cached_tokens=96593 prompt_tps=252.2 outcome=ok prompt_rate_source="
		details = `,"prompt_tokens_details":{"cached_tokens":96593}`
		timings = `"timings":{"cache_n":96593,"prompt_n":459,"prompt_ms":1820,"predicted_n":11,"predicted_ms":1000}`
	)
	stream := func(path, first, each, last string) script {
		return script{path: path, reads: slices.Concat([]read{{at: .1, data: first}}, closing(repeat(11, 1.82, 2.82, each), last))}
	}
	try(t, map[string]trial{
		"chat":           {stream("", role, word, finish+usage(97052, 11, details)), want + "ttft"},
		"chat's timings": {stream("", role, word, chunk(choice(0, "", `"stop"`)+","+timings)), want + "engine"},
		"completions": {
			stream("/v1/completions", "", data(`{"choices":[{"text":"a"}]}`), data(`{"choices":[{"finish_reason":"stop"}],`+counts(97052, 11, details)+`}`)),
			want + "ttft",
		},
		"responses": {
			stream("/v1/responses", "", event("response.output_text.delta", `"delta":"a",`), event("response.completed",
				`"response":{"status":"completed","usage":{"input_tokens":97052,"input_tokens_details":{"cached_tokens":96593},"output_tokens":11}},`)),
			want + "ttft",
		},
		"messages": {
			stream("/v1/messages",
				event("message_start", `"message":{"usage":{"input_tokens":59,"cache_creation_input_tokens":400,"cache_read_input_tokens":96593,"output_tokens":1}},`),
				event("content_block_delta", `"delta":{"text":"a"},`),
				event("message_delta", `"delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":59,"output_tokens":11},`)),
			want + "ttft",
		},
		"llamacpp": {
			stream("/completion", "", data(`{"content":"a","stop":false}`), data(`{"stop":true,"tokens_evaluated":97052,"tokens_cached":97062,`+timings+`}`)),
			want + "engine",
		},
		"ollama": {
			script{path: "/api/chat", contentType: ndjsonType, reads: []read{
				{at: 2, data: `{"done":true,"prompt_eval_count":97052,"prompt_eval_cached_count":96593,"prompt_eval_duration":1820000000}`},
			}},
			want + "engine",
		},
		"an older ollama, which does not say": {
			script{path: "/api/chat", contentType: ndjsonType, reads: []read{{at: 2, data: `{"done":true,"prompt_eval_count":97052,"prompt_eval_duration":1820000000}`}}},
			"input_tokens=97052 cached_tokens=- prompt_tps=53325 prompt_rate_source=apparent",
		},
	})
}

func TestVLLM(t *testing.T) {
	metrics := `"metrics":{"queue_time_ms":500,"time_to_first_token_ms":100,"generation_time_ms":400,"mean_itl_ms":20,"tokens_per_second":42}`
	continuous := func(i int) string { return chunk(choice(0, `"content":" a b c"`, "") + "," + counts(9, 7+3*i)) }
	completion := func(index int, text, finish string) string {
		return chunk(fmt.Sprintf(`"choices":[{"index":%d,"text":%q,"logprobs":null,"finish_reason":%s,"prompt_token_ids":null,"token_ids":null}]`, index, text, finish))
	}
	prompt := strings.Repeat("a long prompt ", 100)
	try(t, map[string]trial{
		"text on the finish event": {
			script{reads: append(repeat(10, 1, 1.9, word), read{at: 2, data: chunk(choice(0, `"content":" end"`, `"length"`)) + usage(9, 11) + done})},
			"output_tps=10 events=11 finish_reason=length id=chatcmpl-1 model=m",
		},
		"a stream interval": {
			script{reads: slices.Concat(repeat(1, 1, 1, word), closing(repeat(10, 1.1, 2, text(strings.Repeat(" word", 10))), finish, usage(9, 101)))},
			"output_tps=100",
		},
		"continuous usage, with a merged first event": {
			script{reads: slices.Concat([]read{{at: 1, data: chunk(choice(0, `"role":"assistant"`, "") + "," + counts(9, 0))}},
				closing(spread(11, 1, 2, continuous), finish, usage(9, 37), done))},
			"output_tokens=37 output_tps=30",
		},
		"continuous usage, abandoned": {
			script{reads: spread(11, 1, 2, continuous), cause: context.Canceled}, "output_tokens=37 token_source=server input_tokens=9 output_tps=30",
		},
		"token ids": {
			script{reads: slices.Concat(
				[]read{{at: .5, data: chunk(choice(0, `"role":"assistant"`, "") + `,"prompt_token_ids":[` + strings.Repeat("1,", 1e5) + `1],"prompt_text":"` + prompt + `"`)}},
				closing(repeat(11, 1, 2, chunk(`"choices":[{"index":0,"delta":{"content":""},"token_ids":[5,6]}]`)), finish, done),
			)},
			"ttft_s=1 output_tokens=22 token_source=server output_tps=20",
		},
		"text held back for a stop string": {
			script{reads: slices.Concat(repeat(2, .96, .98, text("")), closing(repeat(201, 1, 5, word), finish, usage(9, 203)))},
			"ttft_s=1 output_tps=50 output_tokens=203",
		},
		"reasoning left out": {script{reads: closing(repeat(20, 9, 10, word), finish, usage(9, 400))}, "no_rate=hidden_tokens"},
		"an echoed prompt": {
			script{path: "/v1/completions", body: `{"stream":true,"echo":true,"prompt":"` + prompt + `"}`, reads: slices.Concat(
				[]read{{at: 1, data: completion(0, prompt+" a", "null")}},
				closing(repeat(20, 1.05, 2, completion(0, " a b", "null")), completion(0, "", `"stop"`), usage(300, 41)),
			)},
			"output_tps=40",
		},
		"batched prompts": {
			script{path: "/v1/completions", body: `{"stream":true,"prompt":["a","b c"]}`, reads: closing(
				repeat(11, 1, 2, completion(0, " a", "null")+completion(1, " a", "null")),
				completion(0, "", `"stop"`), completion(1, "", `"stop"`), usage(3, 22), done)},
			"input_tokens=3 output_tokens=22 choices=2 output_tps=10",
		},
		"per-request metrics on a stream": {
			script{reads: closing(repeat(21, .6, 1, word), finish, chunk(`"choices":[],`+counts(9, 21)+","+metrics), done)},
			"output_tps=50 rate_source=observed engine_output_tps=50 prompt_tps=90 prompt_rate_source=apparent",
		},
		"per-request metrics on a whole reply": {
			wholeReply(1, `{"choices":[{"message":{"content":"a","reasoning":"b"},"finish_reason":"stop"}],`+counts(9, 21)+","+metrics+`}`),
			"output_tps=50 rate_source=engine",
		},
		"an error as the first event": {script{reads: []read{{at: 1, data: data(`{"error": {"code": 500}}`) + done}}}, "outcome=upstream_error no_rate=no_output"},
		"an unwrapped error":          {script{reads: []read{{at: 1, data: data(`{"object":"error","message":"x"}`) + done}}}, "outcome=upstream_error"},
		"keep-alive comments":         {script{reads: slices.Concat(repeat(3, 1, 3, ": keep-alive\n\n"), steady(11, 4, 5))}, "ttft_s=4 output_tps=10"},
		"a repetition stop":           {script{reads: closing(repeat(11, 1, 2, word), chunk(choice(0, "", `"repetition"`)))}, "outcome=ok finish_reason=repetition"},
		"messages, whose input changes its meaning": {
			script{path: "/v1/messages", reads: slices.Concat(
				[]read{{at: 1, data: event("message_start", `"message":{"usage":{"input_tokens":100,"output_tokens":0}},`)}},
				closing(repeat(11, 1, 2, event("content_block_delta", `"delta":{"text":"a"},`)),
					event("message_delta", `"delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":30,"cache_read_input_tokens":70,"output_tokens":11},`)),
			)},
			"input_tokens=100 cached_tokens=70",
		},
		"responses, created at once and completed though incomplete": {
			script{path: "/v1/responses", reads: slices.Concat(
				[]read{{at: 0, data: event("response.created", `"response":{"id":"resp_1","model":"m","status":"in_progress","usage":null},`)}},
				repeat(5, 1, 1.4, event("response.reasoning_text.delta", `"delta":" hm",`)),
				closing(repeat(6, 1.5, 2, event("response.function_call_arguments.delta", `"delta":"ab",`)), event("response.completed",
					`"response":{"status":"incomplete","output":[{"arguments":"abababababab"}],"usage":{"input_tokens":9,"output_tokens":11,"output_tokens_details":{"reasoning_tokens":5}}},`)),
			)},
			"ttft_s=1 time_to_answer_s=1.5 output_tps=10 events=11 outcome=ok finish_reason=incomplete id=resp_1",
		},
	})
}

func TestOtherServersQuirks(t *testing.T) {
	tgi := func(index int, finish, usage string) string {
		return data(fmt.Sprintf(`{"id":"","choices":[{"index":%d,"text":" a","finish_reason":%q}]%s}`, index, finish, usage))
	}
	zeros := data(`{"choices":[{"text":" a"}],` + counts(0, 0) + `}`)
	gemini := func(i int) string {
		return data(`{"model":"gemini-2.5-pro",` + choice(0, `"content":" a b c d e"`, "") + fmt.Sprintf(`,"usage":{"prompt_tokens":4,"completion_tokens":%d,"total_tokens":%d}`, 5*(i+1), 5*(i+1)+304) + "}")
	}
	try(t, map[string]trial{
		"SGLang's reasoning count": {
			script{reads: closing(repeat(11, 1, 2, delta(`"reasoning_content":" a","content":null`)), finish, usage(9, 11, `,"prompt_tokens_details":null,"reasoning_tokens":11`))},
			"reasoning_tokens=11 output_tps=10 time_to_answer_s=- cached_tokens=-",
		},
		"SGLang's usage after an error": {
			script{reads: closing(repeat(11, 1, 2, word), chunk(`"choices":[],"sglext":{},"usage":null`), data(`{"error":{"object":"error"}}`), usage(9, 11), done)},
			"outcome=upstream_error output_tokens=11 token_source=server",
		},
		"TGI's usage for each prompt": {
			script{path: "/v1/completions", body: `{"stream":true,"prompt":["a","b"]}`, reads: append(repeat(10, 1, 1.9, tgi(0, "", "")+tgi(1, "", "")),
				read{at: 2, data: tgi(0, "eos_token", ","+counts(7, 11)) + tgi(1, "length", ","+counts(7, 11)) + done})},
			"input_tokens=14 output_tokens=22 output_tps=10 finish_reason=eos_token id=-",
		},
		"TGI's empty finish reason": {script{path: "/v1/completions", reads: repeat(11, 1, 2, tgi(0, "", ""))}, "outcome=truncated"},
		"TensorRT-LLM's blanks":     {script{reads: slices.Concat([]read{{data: `data: {"choices":[{"delta":{"role":"assistant"}}]} ` + "\n\n"}}, steady(11, 1, 2))}, "output_tps=10"},
		"Ollama's zeros":            {script{path: "/v1/completions", reads: closing(repeat(11, 1, 2, zeros), finish, usage(9, 11), done)}, "input_tokens=9 output_tokens=11 output_tps=10"},
		"Ollama's zeros, abandoned": {script{path: "/v1/completions", reads: repeat(11, 1, 2, zeros), cause: context.Canceled}, "output_tokens=11 token_source=estimate input_token_source=estimate"},
		"Gemini's thinking":         {script{reads: closing(spread(11, 1, 2, gemini), finish, done)}, "output_tokens=355 reasoning_tokens=300 output_tps=50"},
		"Gemini's thinking in a whole reply": {
			wholeReply(1, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}],"model":"gemini-2.5-pro","usage":{"prompt_tokens":4,"completion_tokens":5,"total_tokens":309}}`),
			"output_tokens=305 reasoning_tokens=300",
		},
		"a reasoning count that only the total includes": {
			script{reads: closing(repeat(11, 1, 2, word), finish,
				chunk(`"choices":[],"usage":{"prompt_tokens":4,"completion_tokens":11,"total_tokens":315,"completion_tokens_details":{"reasoning_tokens":300}}`))},
			"output_tokens=311 reasoning_tokens=300 output_tps=10",
		},
		"Gemini's bare error":     {script{reads: closing(repeat(11, 1, 2, word), "{\n  \"error\": {\n    \"code\": 503\n  }\n}\n")}, "outcome=upstream_error"},
		"Azure's opening event":   {script{reads: slices.Concat([]read{{data: data(`{"id":"","model":"","choices":[],"prompt_filter_results":[{}]}`)}}, steady(11, 1, 2))}, "model=m id=chatcmpl-1 output_tps=10"},
		"llama.cpp's error field": {script{reads: closing(repeat(11, 1, 2, word), `error: {"code":500}`+"\n\n")}, "outcome=upstream_error"},
		"llama.cpp's count of only the first whole choice": {
			wholeReply(1, `{"choices":[{"index":0,"message":{"content":"one two three four five six"}},{"index":1,"message":{"content":"one two three four five six"}}],`+
				counts(22, 6)+`,"timings":{"cache_n":0,"prompt_n":22,"predicted_n":6,"predicted_ms":50}}`),
			"output_tokens=12 token_source=estimate input_tokens=22 output_tps=100",
		},
		"llama.cpp's array of native replies": {
			wholeReply(1, `[{"index":0,"content":"a","stop":true,"tokens_predicted":6,"tokens_evaluated":3},{"index":1,"content":"b","stop":true,"tokens_predicted":7,"tokens_evaluated":8}]`).to("/completion"),
			"output_tokens=13 input_tokens=11 choices=2 streamed=false outcome=ok",
		},
		"/completions as llama.cpp has it": {
			script{path: "/completions", reads: closing(repeat(11, 1, 2, data(`{"content":"a","stop":false}`)), data(`{"stop":true,"tokens_predicted":11}`))},
			"endpoint=llamacpp output_tps=10",
		},
		"/completions as others have it": {
			script{path: "/completions", reads: closing(repeat(11, 1, 2, tgi(0, "", "")), finish, usage(1, 11))}, "endpoint=completions output_tps=10",
		},
	})
}

func TestTypedEvents(t *testing.T) {
	opening := read{at: .5, data: event("message_start", `"message":{"id":"msg_1","model":"m","usage":{"input_tokens":4,"output_tokens":2}},`) + event("ping", "")}
	words := func() []read {
		return repeat(11, 1, 2, event("content_block_delta", `"delta":{"type":"text_delta","text":" a b"},`))
	}
	try(t, map[string]trial{
		"messages, abandoned": {
			script{path: "/v1/messages", reads: append([]read{opening}, words()...), cause: context.Canceled},
			"input_tokens=4 output_tokens=22 token_source=estimate output_tps=20 ttft_s=1",
		},
		"messages, a tool's name and no signature": {
			script{path: "/v1/messages", reads: []read{
				opening, {at: .7, data: event("content_block_delta", `"delta":{"signature":"abc"},`)},
				{at: 1, data: event("content_block_start", `"content_block":{"type":"tool_use","name":"f","input":{}},`)},
				{at: 1, data: event("message_delta", `"delta":{"stop_reason":"tool_use"},`) + event("message_stop", "")},
			}},
			"ttft_s=1 events=1 outcome=ok",
		},
		"messages, an error": {script{path: "/v1/messages", reads: closing(words(), "event: error\ndata: {}\n\n")}, "outcome=upstream_error"},
		"responses, audio and repeats": {
			script{path: "/v1/responses", reads: []read{
				{at: 1, data: event("response.audio.delta", `"delta":"AAAA",`)},
				{at: 2, data: event("response.output_item.added", `"item":{"type":"function_call","name":"f"},`)},
				{at: 3, data: event("response.output_item.done", `"item":{"name":"f"},`) + event("response.output_text.done", `"text":"abc",`)},
				{at: 3, data: event("response.incomplete", `"response":{"status":"incomplete"},`)},
			}},
			"ttft_s=2 events=1 outcome=ok",
		},
		"responses, failed": {script{path: "/v1/responses", reads: []read{{at: 1, data: event("response.failed", `"response":{"status":"failed"},`)}}}, "outcome=upstream_error"},
		"ollama, an error":  {script{path: "/api/chat", contentType: ndjsonType, reads: []read{{at: 1, data: `{"message":{"content":"a"}}` + "\n" + `{"error":"text"}` + "\n"}}}, "outcome=upstream_error"},
		"ollama's embeddings": {
			wholeReply(1, `{"model":"e","embeddings":[[0.1]],"load_duration":500000000,"prompt_eval_count":8}`).to("/api/embed"),
			"endpoint=embeddings input_tokens=8 output_tokens=- load_s=0.5 no_rate=no_output",
		},
	})
}
