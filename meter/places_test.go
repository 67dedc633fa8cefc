package meter_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestEveryPlaceOfReasoning(t *testing.T) {
	trials := map[string]trial{}
	for name, members := range map[string]string{
		"Mistral":              `"content":[{"type":"thinking","thinking":[{"type":"text","text":" hm"}]}]`,
		"Databricks":           `"content":[{"type":"reasoning","summary":[{"type":"summary_text","text":" hm"}]}]`,
		"OpenRouter's details": `"reasoning_details":[{"type":"reasoning.text","text":" hm"}]`,
		"OpenRouter's both":    `"content":"","reasoning":" hm","reasoning_details":[{"text":" hm"}]`,
		"LiteLLM's both":       `"thinking_blocks":[{"type":"thinking","thinking":" hm"}],"reasoning_content":" hm"`,
		"thinking blocks":      `"thinking_blocks":[{"type":"thinking","thinking":" hm"}]`,
		"reasoning_text":       `"reasoning_text":" hm"`,
	} {
		trials[name] = trial{
			reply(repeat(60, .2, 1.675, delta(members)), closing(repeat(21, 1.7, 2.2, delta(`"content":[{"type":"text","text":" word"}]`)), finish)),
			"ttft_s=0.2 time_to_answer_s=1.7 output_tps=40 output_tokens=81",
		}
	}
	repeated := delta(`"thinking_blocks":[{"thinking":"` + strings.Repeat(" hm", 20) + `","signature":"a"}]`)
	trials["repeated with its signature"] = trial{
		reply(closing(repeat(20, 1, 1.475, delta(`"reasoning_content":" hm"`)), repeated), closing(repeat(21, 1.5, 2, word), finish)), "output_tokens=41 output_tps=40",
	}
	try(t, trials)
}

func TestEveryPlaceOfOutput(t *testing.T) {
	const want = "ttft_s=0.2 output_tps=40 output_tokens=81 outcome=ok"
	chat := func(each string) script { return reply(closing(repeat(81, .2, 2.2, each), finish)) }
	responses := func(kind string) script {
		return reply(repeat(40, .2, 1.175, event(kind, `"delta":" a",`)), closing(repeat(41, 1.2, 2.2, event("response.output_text.delta", `"delta":" a",`)),
			event("response.completed", `"response":{"status":"completed","usage":{"output_tokens":81}},`))).to("/v1/responses")
	}
	try(t, map[string]trial{
		"a custom tool":           {chat(delta(`"tool_calls":[{"index":0,"custom":{"input":" a"}}]`)), want},
		"chat chunks for a FIM":   {chat(word).to("/v1/fim/completions"), want + " endpoint=completions"},
		"text on the chat route":  {chat(chunk(`"choices":[{"text":" a"}]`)), want},
		"text beside the delta":   {chat(chunk(`"choices":[{"text":" a","delta":{"content":" a"}}]`)), want},
		"messages for deltas":     {chat(chunk(`"choices":[{"message":{"content":" a"}}]`)), want},
		"a shell command":         {responses("response.shell_call_command.delta"), want + " time_to_answer_s=0.2"},
		"a patch":                 {responses("response.apply_patch_call_operation_diff.delta"), want},
		"reasoning, by that name": {responses("response.reasoning.delta"), want + " time_to_answer_s=1.2"},
		"not a tool's result": {
			reply(repeat(40, .2, .9, event("response.shell_call_output_content.delta", `"delta":{"stdout":"a b"},`)),
				closing(repeat(41, 1, 2, event("response.output_text.delta", `"delta":" a",`)), event("response.done", ""))).to("/v1/responses"),
			"ttft_s=1 output_tps=40 output_tokens=41 outcome=ok",
		},
	})
}

func TestEveryPlaceOfACount(t *testing.T) {
	with := func(members string) script {
		return reply(closing(repeat(41, 1, 2, word), chunk(choice(0, "", `"stop"`)+","+members)))
	}
	cached := func(members string) trial {
		return trial{with(counts(900, 41, ","+members)), "input_tokens=900 cached_tokens=800 output_tokens=41"}
	}
	try(t, map[string]trial{
		"Groq": {
			with(`"x_groq":{"id":"r","usage":{"queue_time":0.5,"prompt_tokens":9,"prompt_time":0.01,"completion_tokens":42,"completion_time":0.5}}`),
			"output_tokens=42 token_source=server input_tokens=9 engine_output_tps=82 prompt_tps=900",
		},
		"Cerebras":               {with(counts(9, 41) + `,"time_info":{"prompt_time":0.01,"completion_time":0.5}`), "engine_output_tps=80"},
		"Moonshot":               {reply(closing(repeat(41, 1, 2, word), chunk(`"choices":[{"finish_reason":"stop",`+counts(9, 42)+`}]`))), "output_tokens=42"},
		"both spellings":         {with(counts(9, 42, `,"input_tokens":0,"output_tokens":0`)), "input_tokens=9 output_tokens=42"},
		"DeepSeek's cache":       cached(`"prompt_cache_hit_tokens":800,"prompt_cache_miss_tokens":100`),
		"Mistral's cache":        cached(`"num_cached_tokens":800`),
		"Moonshot's cache":       cached(`"cached_tokens":800`),
		"LiteLLM's, in the sum":  cached(`"cache_read_input_tokens":800,"cache_creation_input_tokens":50,"prompt_tokens_details":{"cached_tokens":800}`),
		"a cache beside the sum": {with(counts(200, 41, `,"cache_read_input_tokens":12000`)), "input_tokens=12200 cached_tokens=12000"},
		"a cache that only the total includes": {
			with(`"usage":{"prompt_tokens":200,"completion_tokens":41,"cache_read_input_tokens":12000,"total_tokens":12241}`),
			"output_tokens=41 reasoning_tokens=- input_tokens=12200 cached_tokens=12000 output_tps=40",
		},
		"a small one": {
			with(`"usage":{"prompt_tokens":200,"completion_tokens":41,"cache_read_input_tokens":100,"cache_creation_input_tokens":50,"total_tokens":391}`),
			"output_tokens=41 input_tokens=350 cached_tokens=100",
		},
		"a total that nothing explains": {with(`"usage":{"prompt_tokens":200,"completion_tokens":41,"total_tokens":999}`), "output_tokens=41 input_tokens=200"},
		"nor in a running count": {
			reply(closing(spread(41, 1, 2, func(i int) string {
				return chunk(choice(0, `"content":" word"`, "") + fmt.Sprintf(`,"usage":{"prompt_tokens":200,"completion_tokens":%d,"total_tokens":%d}`, i+1, 12201+i))
			}), finish)),
			"output_tokens=41 reasoning_tokens=- output_tps=40",
		},
		"as much reasoning as cache": {
			with(`"usage":{"prompt_tokens":200,"completion_tokens":41,"total_tokens":341,"cached_tokens":100,"reasoning_tokens":100}`), "input_tokens=200 output_tokens=141",
		},
		"reasoning beside the sum": {
			with(counts(9, 41, `,"completion_tokens_details":{"reasoning_tokens":300}`)), "output_tokens=341 reasoning_tokens=300 output_tps=40",
		},
		"Ollama's cache": {
			wholeReply(1, `{"done":true,"prompt_eval_count":4000,"prompt_eval_cached_count":3990,"prompt_eval_duration":20000000}`).to("/api/chat"),
			"prompt_tps=500 prompt_rate_source=engine",
		},
	})
}

func thinkTagTrials() map[string]trial {
	// pieces has an event each 0.1 s from 1 s on.
	pieces := func(format, texts string, last ...string) script {
		each := strings.Split(texts, "|")
		return reply(closing(spread(len(each), 1, 1+float64(len(each)-1)/10, func(i int) string { return fmt.Sprintf(format, each[i]) }), last...))
	}
	chat := func(texts string) script { return pieces(text("%s"), texts, finish) }
	const tagged, want = `<think>|\n| a| b|</think>|\n\n| c| d`, "ttft_s=1 time_to_answer_s=1.6"
	return map[string]trial{
		"as tokens":             {chat(tagged), want + " output_tps=10"},
		"in pieces":             {chat(`\n|<th|ink>a| b</|thi|nk> |c`), want},
		"escaped":               {chat(`\u003cthink\u003e|a|b|c|d|e|\u003c/think\u003eanswer`), want},
		"opened by the prompt":  {chat(`So| a| b|.\n|</think>|\n\n|c`), want},
		"Mistral's":             {chat(`[THINK]|a|b|c|d|[/THINK]|e`), want},
		"never closed":          {chat(`<think>|a|b`), "ttft_s=1 time_to_answer_s=-"},
		"empty":                 {chat(`<think>\n\n</think>\n\nc|d`), "time_to_answer_s=1"},
		"again in the answer":   {chat(`<think>|a|b|c|d|</think>|e|</think>|f`), want},
		"a mention":             {chat(`Write| <think>|a|</think>|b`), "time_to_answer_s=1"},
		"a mention of the last": {chat(`Split at \"|</think>|\"`), "time_to_answer_s=1"},
		"other markup":          {chat(`<table>|<thead>|a`), "time_to_answer_s=1"},
		"completions":           {pieces(data(`{"choices":[{"text":"%s"}]}`), tagged, finish).to("/v1/completions"), want},
		"llamacpp":              {pieces(data(`{"content":"%s"}`), tagged).to("/completion"), want},
		"ollama":                {pieces(`{"response":"%s"}`+"\n", tagged).to("/api/generate"), want},
		"messages":              {pieces(event("content_block_delta", `"delta":{"text":"%s"},`), tagged).to("/v1/messages"), want},
		"responses":             {pieces(event("response.output_text.delta", `"delta":"%s",`), tagged).to("/v1/responses"), want},
		"two choices": {
			pieces(chunk(choice(1, `"content":"%[1]s"`, ""))+chunk(choice(0, `"content":"%[1]s"`, "")), `<th|ink>|a|b|</th|ink>|c`).asking(`{"n":2}`), want,
		},
	}
}

func TestReasoningBetweenTags(t *testing.T) { try(t, thinkTagTrials()) }
