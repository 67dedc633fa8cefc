package meter_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func ollamaLine(member, text string) string {
	return fmt.Sprintf(`{"model":"m","message":{"role":"assistant",%q:%q},"done":false}`+"\n", member, text)
}

func ollamaChat(runs ...[]read) script {
	s := reply(runs...).to("/api/chat")
	s.contentType = ndjsonType
	return s
}

func TestACountThatTheStreamContradicts(t *testing.T) {
	words := func(last ...string) script { return reply(closing(repeat(41, 1, 2, word), last...)) }
	const estimate = "output_tokens~41 token_source=estimate output_tps~40 outcome=ok"
	formatted := func(thinking, answer int) script {
		last := fmt.Sprintf(`{"model":"m","done":true,"done_reason":"stop","prompt_eval_count":9,"eval_count":%d,"eval_duration":400000000}`, answer)
		return ollamaChat(closing(spread(120, 1, 3.38, func(i int) string {
			return ollamaLine(map[bool]string{true: "thinking", false: "content"}[i < thinking], "a")
		}), last))
	}
	messages := func(first, last string) script {
		return reply(
			once(.9, event("message_start", `"message":{"usage":{`+first+`}},`)),
			closing(repeat(41, 1, 2, event("content_block_delta", `"delta":{"text":" word"},`)), event("message_delta", `"delta":{"stop_reason":"end_turn"},"usage":{`+last+`},`)),
		).to("/v1/messages")
	}
	byOllama := chunk(`"system_fingerprint":"fp_ollama",` + choice(0, `"content":"a"`, ""))
	try(t, map[string]trial{
		"Ollama's format leaves the thinking out": {
			formatted(100, 20), "output_tokens=120 token_source=estimate output_tps=50 slo_output_tps=met engine_output_tps=- input_tokens=9",
		},
		"a little thinking":     {formatted(10, 110), "output_tokens=120 token_source=estimate"},
		"on its OpenAI route":   {reply(closing(repeat(41, 1, 2, byOllama), finish, usage(9, 30))), estimate},
		"all zeros":             {words(finish, usage(0, 0), done), estimate + " input_token_source=estimate"},
		"zeros with the finish": {words(chunk(choice(0, "", `"stop"`) + "," + counts(0, 0))), estimate},
		"no output":             {words(finish, usage(9, 0)), estimate + " input_tokens=9 input_token_source=server"},
		"no input":              {words(finish, usage(0, 41)), "output_tokens=41 token_source=server input_token_source=estimate"},
		"far too few":           {words(finish, usage(9, 12)), estimate},
		"each event's own count": {
			reply(closing(repeat(41, 1, 2, chunk(choice(0, `"content":" word"`, "")+","+counts(0, 1))), finish)), estimate,
		},
		"in a whole reply of Ollama's": {
			wholeReply(1, `{"message":{"thinking":"`+soFar(99)+`","content":"`+soFar(19)+`"},"done":true,"eval_count":20}`).to("/api/chat"),
			"output_tokens=120 token_source=estimate",
		},
		"far too few for long events": {reply(closing(repeat(11, 1, 2, text(soFar(9))), finish, usage(9, 10))), "output_tokens=110 token_source=estimate output_tps=100"},
		"the total on every event": {
			reply(closing(repeat(41, 1, 2, chunk(choice(0, `"content":" word"`, "")+","+counts(9, 41))), finish)), "output_tokens=41 token_source=server output_tps=40",
		},
		"the count of only one choice": {
			reply(closing(repeat(41, 1, 2, word+chunk(choice(1, `"content":" word"`, ""))), finish, chunk(choice(1, "", `"stop"`)), usage(9, 41))).asking(`{"n":2}`),
			"output_tokens=82 token_source=estimate output_tps=40",
		},
		"zeros in a whole reply": {
			wholeReply(1, `{"choices":[{"message":{"content":"one two three"},"finish_reason":"stop"}],`+counts(0, 0)+`}`),
			"output_tokens=3 token_source=estimate no_rate=not_streamed",
		},
		"zeros after the true count": {
			words(finish, usage(900, 41, `,"prompt_tokens_details":{"cached_tokens":800}`), usage(0, 0, `,"prompt_tokens_details":{"cached_tokens":0}`)),
			"output_tokens=41 token_source=server input_tokens=900 cached_tokens=800",
		},
		"zeros after a count of hidden tokens": {reply(once(1, finish, usage(9, 100), usage(0, 0))), "output_tokens=100 input_tokens=9"},
		"zeros after a choice's count": {
			words(chunk(choice(0, "", `"stop"`)+","+counts(9, 42)), usage(0, 0)), "output_tokens=42 token_source=server input_tokens=9",
		},
		"messages, zeros at the end": {
			messages(`"input_tokens":5,"cache_read_input_tokens":2000`, `"input_tokens":0,"cache_read_input_tokens":0,"output_tokens":41`),
			"input_tokens=2005 cached_tokens=2000 output_tokens=41",
		},
		"messages, zeros at the start": {messages(`"input_tokens":0,"output_tokens":0`, `"input_tokens":5,"output_tokens":41`), "input_tokens=5"},
		"messages, zeros throughout":   {messages(`"input_tokens":0`, `"input_tokens":0,"output_tokens":0`), estimate + " input_token_source=estimate"},
		"no reasoning, after some": {
			reply(closing(repeat(41, 1, 2, delta(`"reasoning":" hm"`)), finish, usage(9, 41, `,"reasoning_tokens":0`))), "reasoning_tokens=- output_tokens=41",
		},
		"embeddings of nothing": {wholeReply(1, `{"data":[{"embedding":[1]}],"usage":{"prompt_tokens":0}}`).to("/v1/embeddings"), "input_tokens=- outcome=ok"},
	})
}

func TestACountThatTheStreamAllows(t *testing.T) {
	cut := func(s string, size, tokens int) script {
		letters := []rune(s)
		n := len(letters) / size
		return reply(closing(spread(n, 1, 2, func(i int) string { return text(string(letters[i*size : (i+1)*size])) }), finish, usage(9, tokens)))
	}
	trials := map[string]trial{
		"an echo with no token": {reply(once(1, text(" the prompt"), finish, usage(2, 0))).asking(`{"echo":true}`), "output_tokens=0 token_source=server"},
	}
	for language, s := range map[string]string{
		"English": " The keeper counted the ships, and wrote down when their bows appeared.",
		"Russian": " Смотритель считал корабли и записывал время их появления.",
		"Hindi":   " रखवाले ने जहाज़ों की गिनती की और उनके आने का समय लिखा।",
		"Chinese": "看守人数着船只，记下船头出现的时间。",
	} {
		s = strings.Repeat(s, 10)
		tokens, _ := tokenizer.Count(s)
		for size := 1; size <= 4; size++ {
			trials[fmt.Sprintf("%s, cut by a gateway every %d characters", language, size)] = trial{
				cut(s, size, tokens), fmt.Sprintf("output_tokens=%d token_source=server", tokens),
			}
		}
	}
	try(t, trials)
}

func TestEventsThatCannotBeRead(t *testing.T) {
	const none = "no_rate=hidden_tokens output_tps=- slo_output_tps=- max_gap_s=- outcome=ok "
	const noTTFT = none + "ttft_s=- slo_ttft=- time_to_answer_s=- prompt_tps=-"
	before := func(unread, each string, last ...string) script {
		return reply(repeat(40, .2, 1.175, unread), closing(repeat(40, 1.2, 2.175, each), last...))
	}
	var (
		novel     = delta(`"musing":" hm"`)
		outputs   = event("response.output_text.delta", `"delta":" word",`)
		completed = event("response.completed", `"response":{"status":"completed","usage":{"input_tokens":9,"output_tokens":80}},`)
	)
	try(t, map[string]trial{
		"a new member":           {before(novel, word, finish, usage(9, 80)), noTTFT + " output_tokens=80"},
		"with no count":          {before(novel, word, finish), noTTFT},
		"among longer events":    {before(novel, text(" a b c"), finish, usage(9, 160)), noTTFT},
		"a new kind of part":     {before(delta(`"content":[{"type":"musing","musing":{"text":" hm"}}]`), word, finish, usage(9, 80)), noTTFT},
		"a new kind of tool":     {before(delta(`"tool_calls":[{"index":0,"shell":{"command":"ls"}}]`), word, finish, usage(9, 80)), noTTFT},
		"beside the delta":       {before(chunk(`"choices":[{"delta":{},"musing":" hm"}]`), word, finish, usage(9, 80)), noTTFT},
		"an object for a string": {before(delta(`"reasoning":{"text":" hm"}`), word, finish), noTTFT},
		"a list for a string":    {before(delta(`"content":[" hm"]`), word, finish), noTTFT},
		"a string for the delta": {before(chunk(`"choices":[{"delta":" hm"}]`), word, finish), noTTFT},
		"a new member of a call": {before(delta(`"tool_calls":[{"function":{"input":" hm"}}]`), word, finish), noTTFT},
		"where nothing looks":    {before(chunk(`"choices":[],"musing":" hm"`), word, finish, usage(9, 80)), noTTFT},
		"audio":                  {before(delta(`"audio":{"data":"AAAA"}`), word, finish, usage(9, 80)), noTTFT},
		"broken JSON":            {before(data(`{"choices":[{"delta":{"content":" a"`), word, finish, usage(9, 80)), noTTFT},
		"responses":              {before(event("response.musing.delta", `"delta":" hm",`), outputs, completed).to("/v1/responses"), noTTFT},
		"responses, elsewhere":   {before(event("response.musing.delta", `"musing":" hm",`), outputs, completed).to("/v1/responses"), noTTFT},
		"messages": {
			before(event("content_block_delta", `"delta":{"type":"musing_delta","musing":" hm"},`), event("content_block_delta", `"delta":{"text":" word"},`),
				event("message_delta", `"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":80},`)).to("/v1/messages"),
			noTTFT,
		},
		"ollama": {before(ollamaLine("musing", " hm"), ollamaLine("content", " word"), `{"done":true,"eval_count":80}`).to("/api/chat"), noTTFT},
		"responses, only in a finished item": {
			reply(once(1, event("response.output_item.done", `"item":{"content":[{"text":" hm hm"}]},`)), closing(repeat(40, 1.2, 2, outputs), completed)).to("/v1/responses"), noTTFT,
		},
		"one that holds many": {reply(once(.2, novel), closing(repeat(40, 1, 2, word), finish, usage(9, 80))), noTTFT},
		"after the first output": {
			reply(repeat(40, 1, 2, word), closing(repeat(40, 2, 3, novel), finish, usage(9, 80))), none + "ttft_s=1 time_to_answer_s=1",
		},
		"and nothing else, until the client leaves": {reply(repeat(40, .2, 5, novel)).abandoned(5), "no_rate=hidden_tokens slo_ttft=- outcome=client_abort"},
		"with the engine's own time": {
			before(novel, word, finish, chunk(`"choices":[],"timings":{"predicted_n":80,"predicted_ms":1975}`)), "output_tps=40 rate_source=engine ttft_s=-",
		},
	})
}

func TestEventsThatHoldNoOutput(t *testing.T) {
	before := func(n int, other string, last ...string) script {
		return reply(repeat(n, .2, .9, other), closing(repeat(41, 1, 2, word), last...))
	}
	const want = "ttft_s=1 output_tps=40 output_tokens=41"
	try(t, map[string]trial{
		"as the count shows":            {before(20, delta(`"progress":"queued"`), finish, usage(9, 41)), want},
		"a single one":                  {before(1, delta(`"role":"assistant","vendor":{"region":"a"}`), finish), want},
		"empty members":                 {before(20, delta(`"a":"","b":null,"c":[],"d":{ },"e":7`), finish), want},
		"known metadata":                {before(20, delta(`"annotations":[{"url":"a"}],"reasoning_details":[{"data":"AAAA"}]`), finish), want},
		"a filter's results":            {before(20, chunk(`"choices":[{"content_filter_results":{"hate":{"filtered":false}}}]`), finish), want},
		"pings":                         {before(20, data("ping"), finish), want},
		"events with nothing":           {before(20, chunk(`"choices":[]`), finish, usage(9, 41)), want},
		"while the model thinks unseen": {before(20, chunk(`"choices":[]`), finish, usage(9, 541, `,"reasoning_tokens":500`)), "ttft_s=1 output_tps=40"},
		"empty text":                    {before(20, text(""), finish), want},
	})
}

func TestUnreadEventsAreNeitherAWaitNorAGap(t *testing.T) {
	b := newBench(meter.Config{})
	x := b.begin(script{})
	feed(x, reply(once(1, word), repeat(100, 1.2, 30, delta(`"musing":" hm"`))).reads...)
	if s := b.InFlight(at(30))[0]; s.State != meter.StateStreaming || s.RecentTPS != nil {
		t.Errorf("got %+v, want streaming at no known speed", s)
	}
	if feed(x, once(30, word)...); len(b.gaps) != 0 {
		t.Errorf("gaps are %v, want none", b.gaps)
	}
}
