package wire

import "time"

// openAI is what chat and completions share.
var openAI = fields{
	"choices[]":               {Close: (*document).endDelta},
	"choices[].index":         choiceIndex,
	"choices[].finish_reason": finishReason,
	"choices[].token_ids[]":   tokenID,

	"usage.prompt_tokens":                              inputTokens,
	"usage.prompt_tokens_details.cached_tokens":        cachedTokens,
	"usage.completion_tokens":                          outputTokens,
	"usage.completion_tokens_details.reasoning_tokens": reasoningTokens,
	"usage.reasoning_tokens":                           reasoningTokens, // SGLang
	"usage.total_tokens":                               count(func(d *document) *Count { return &d.total }),

	// Older vLLM and its derivatives do not wrap their errors.
	"object": {Once: true, Value: func(d *document, v value) {
		d.Failed = d.Failed || len(v.Raw) == len("error") && v.IsString("error")
	}},
	"code":    errorDetails["code"],
	"message": errorDetails["message"],
}

var logprob = field{Value: func(d *document, _ value) { d.delta.Logprobs++ }}

// vllmMetrics comes with --enable-per-request-metrics. Neither time includes
// the queue.
var vllmMetrics = fields{
	"metrics.time_to_first_token_ms": duration(time.Millisecond, prefillTime),
	"metrics.generation_time_ms":     duration(time.Millisecond, decodeTime),
}

func settleOpenAI(d *document) {
	u := &d.Usage
	// Gemini leaves thinking out of completion_tokens, but not out of the total.
	if thinking := d.total.N - u.Input.N - u.Output.N; thinking > 0 && u.Input.N > 0 && u.Output.Known {
		u.Output.N += thinking
		u.Reasoning = Count{max(u.Reasoning.N, thinking), true}
	}
	settleTimings(d)
}
