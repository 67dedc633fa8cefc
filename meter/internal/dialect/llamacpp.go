package dialect

import (
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// llamacpp is llama.cpp's native API. Its requests are written like OpenAI's
// text completions.
var llamacpp = &Dialect{
	Endpoint: "llamacpp",
	paths:    []string{"/completion", "/infill"},
	request:  completions.request,
	reply:    compileReply(afterLlamacppDocument, chunkIdentity, timings, llamacppReply),
}

// completionsOrLlamacpp reads /completions without /v1, which is OpenAI's
// format on most servers and the native one on llama.cpp. Only the native one
// has a top-level "stop".
var completionsOrLlamacpp = &Dialect{
	Endpoint: completions.Endpoint, UsageFormat: openAIUsage,
	paths:   []string{"/completions"},
	request: completions.request,
	reply: compileReply(
		func(d *document) {
			if d.reply.Dialect == llamacpp {
				afterLlamacppDocument(d)
			} else {
				afterOpenAIDocument(d)
			}
		},
		openAIReply, llamacppReply, fields{"stop": {Value: func(d *document, v value) {
			d.reply.Dialect = llamacpp
			llamacppStop(d, v)
		}}},
	),
}

// "tokens_cached" is left out on purpose: it is not the cache hit.
var llamacppReply = fields{
	"index":            choiceIndex,
	"content":          prose,
	"tokens_predicted": outputTokens,
	"tokens_evaluated": inputTokens,
	"stop":             {Value: llamacppStop},
	"stop_type":        reason,
}

func llamacppStop(d *document, v value) {
	if v.IsWord("true") {
		d.succeed()
	}
}

func afterLlamacppDocument(d *document) {
	useTimings(d)
	d.Usage.OneChoice = true
	if !d.Failed {
		d.endDelta()
	}
	screenFiller(d)
}

// timings is llama.cpp's own clock, which it adds to the other APIs that it serves
// too. Its rate fields are not read: their formula differs between versions.
var timings = fields{
	"timings.cache_n":      count(func(d *document) *wire.Count { return &d.timings.cacheHits }),
	"timings.prompt_n":     count(func(d *document) *wire.Count { return &d.timings.evaluated }),
	"timings.predicted_n":  count(func(d *document) *wire.Count { return &d.timings.decoded }),
	"timings.prompt_ms":    duration(time.Millisecond, prefillTime),
	"timings.predicted_ms": duration(time.Millisecond, decodeTime),
}

type timingCounts struct{ cacheHits, evaluated, decoded wire.Count }

// useTimings fills in the counts that the usage object did not give.
func useTimings(d *document) {
	u, t := &d.Usage, &d.timings
	if !t.decoded.Known {
		return
	}
	u.OneChoice = true
	u.Output = u.Output.Or(t.decoded)
	u.Cached = u.Cached.Or(t.cacheHits)
	if t.evaluated.Known {
		u.Input = u.Input.Or(t.evaluated.Plus(t.cacheHits))
		// prompt_n is what prefill worked on, so the rest came from the cache.
		if u.Input.N > t.evaluated.N {
			u.Cached = u.Cached.Or(wire.Count{N: u.Input.N - t.evaluated.N, Known: true})
		}
	}
}
