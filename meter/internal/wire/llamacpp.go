package wire

import "time"

// llamacpp is llama.cpp's native /completion and /infill.
var llamacpp = &Dialect{Endpoint: "llamacpp", Generates: true, schema: compile(settleLlamacpp,
	identity, timings, llamacppFields,
)}

// "tokens_cached" is left out on purpose: it is not the cache hit.
var llamacppFields = fields{
	"index":            choiceIndex,
	"content":          answer,
	"tokens_predicted": outputTokens,
	"tokens_evaluated": inputTokens,
	"stop_type": {Value: func(d *document, v value) {
		if !v.IsString("none") {
			finishReason.Value(d, v)
		}
	}},
	"stop": {Value: func(d *document, v value) {
		d.kind = answerKind
		d.delta.Finished = d.delta.Finished || v.IsWord("true")
	}},
}

func settleLlamacpp(d *document) {
	settleTimings(d)
	d.Usage.OneChoice = true
	if !d.Failed {
		d.endDelta()
	}
}

// timings is llama.cpp's own clock, which it adds to several dialects. Its
// rate fields are not read: their formula differs between versions.
var timings = fields{
	"timings.cache_n":      count(func(d *document) *Count { return &d.cacheHits }),
	"timings.prompt_n":     count(func(d *document) *Count { return &d.evaluated }),
	"timings.predicted_n":  count(func(d *document) *Count { return &d.decoded }),
	"timings.prompt_ms":    duration(time.Millisecond, prefillTime),
	"timings.predicted_ms": duration(time.Millisecond, decodeTime),
}

// settleTimings fills in the counts that usage did not give.
func settleTimings(d *document) {
	if !d.decoded.Known {
		return
	}
	u := &d.Usage
	u.OneChoice = true
	u.Output = u.Output.Or(d.decoded)
	u.Cached = u.Cached.Or(d.cacheHits)
	if d.evaluated.Known {
		u.Input = u.Input.Or(d.evaluated.Plus(d.cacheHits))
		// prompt_n is what prefill worked on, so the rest came from the cache.
		if u.Input.N > d.evaluated.N {
			u.Cached = u.Cached.Or(Count{u.Input.N - d.evaluated.N, true})
		}
	}
}
