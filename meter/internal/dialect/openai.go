package dialect

import (
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// This file has what OpenAI's chat and text completions share.

const openAIUsage = "openai"

var openAIRequest = requestFields{
	"stream": streamFlag,
	"stop":   stopString,
	"stop[]": stopString,
	"echo":   {Value: func(r *Request, v value) { r.Echo = v.IsWord("true") }},
	"n": {Value: func(r *Request, v value) {
		n, _ := v.Uint()
		r.N = int(min(n, wire.MaxChoices))
	}},
}

var openAIReply = fields{
	"choices[]":               {Close: endOpenAIChoice},
	"choices[].index":         choiceIndex,
	"choices[].finish_reason": finishReason,
	"choices[].token_ids[]":   tokenID,

	"usage.prompt_tokens":                              inputTokens,
	"usage.prompt_tokens_details.cached_tokens":        cachedTokens,
	"usage.completion_tokens":                          outputTokens,
	"usage.completion_tokens_details.reasoning_tokens": reasoningTokens,
	"usage.reasoning_tokens":                           reasoningTokens, // SGLang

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

func endOpenAIChoice(d *document) {
	d.delta.FinishMayLag = true // SGLang holds every finish until the longest choice is over
	d.endDelta()
}

func afterOpenAIDocument(d *document) {
	useTimings(d)
	dropPlaceholderUsage(d)
}
