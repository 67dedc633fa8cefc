package dialect

import (
	"regexp"
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// This file has the usage of OpenAI's chat and text completions, as its many
// imitators write it.

const openAIUsage = "openai"

var openAIUsageFields = merged(
	under("usage", usageObject),
	under("x_groq.usage", usageObject),
	under("choices[].usage", usageObject), // Moonshot
	under("time_info", secondsSpent),      // Cerebras
	vllmMetrics,
)

var usageObject = merged(secondsSpent, fields{
	"prompt_tokens":     inputTokens,
	"input_tokens":      inputTokens,
	"completion_tokens": outputTokens,
	"output_tokens":     outputTokens,
	"total_tokens":      count(func(d *document) *wire.Count { return &stateOf[usageState](d).total }),

	"completion_tokens_details.reasoning_tokens": reasoningTokens,
	"reasoning_tokens":                           reasoningTokens, // SGLang

	"prompt_tokens_details.cached_tokens": cachedTokens,
	"prompt_token_details.cached_tokens":  cachedTokens, // Mistral
	"num_cached_tokens":                   cachedTokens, // Mistral
	"prompt_cache_hit_tokens":             cachedTokens, // DeepSeek
	"cached_tokens":                       cachedTokens, // Moonshot
	"cache_read_input_tokens":             cachedTokens, // gateways in front of Anthropic

	"cache_creation_input_tokens": count(func(d *document) *wire.Count { return &stateOf[usageState](d).cacheWrites }),
})

// secondsSpent is how Groq and Cerebras give their own times.
var secondsSpent = fields{
	"prompt_time":     duration(time.Second, prefillTime),
	"completion_time": duration(time.Second, decodeTime),
}

// vllmMetrics comes with --enable-per-request-metrics. Neither time includes
// the queue.
var vllmMetrics = fields{
	"metrics.time_to_first_token_ms": duration(time.Millisecond, prefillTime),
	"metrics.generation_time_ms":     duration(time.Millisecond, decodeTime),
}

type usageState struct {
	total, cacheWrites wire.Count // of the current document
}

func (s *usageState) endDocument() { s.total, s.cacheWrites = wire.Count{}, wire.Count{} }

// settleOpenAIUsage adds what the server has left out of its input and output counts.
// A total that exceeds their sum shows that it has, if the excess can be explained.
func settleOpenAIUsage(d *document) {
	u := &d.Usage
	if !u.Input.Known && !u.Output.Known {
		return
	}
	s := stateOf[usageState](d)
	excess := func() int { return s.total.N - u.Input.N - u.Output.N }
	addUncountedReasoning(u)
	if cache := u.Cached.N + s.cacheWrites.N; u.Input.Known && excess() == cache {
		u.Input.N += cache
	}
	addUncountedCache(u, s.cacheWrites.N)
	if n := excess(); n > 0 && u.Input.N > 0 && u.Output.Known && isThinking(d, n) {
		u.Output.N += n
		u.Reasoning = wire.Count{N: max(u.Reasoning.N, n), Known: true}
	}
}

// isThinking reports whether the reply shows that its total's excess is thinking,
// which Gemini and xAI leave out of completion_tokens. It does so by a reasoning count
// of just that size, or by its model's name.
func isThinking(d *document, excess int) bool {
	return d.Usage.Reasoning.N == excess || geminiName.Match(d.names.latest.model)
}

var geminiName = regexp.MustCompile(`(?i)gemini`)
