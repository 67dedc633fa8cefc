package askusage

import (
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// options is where a request's body says what about streaming.
type options struct {
	stream bool
	// object, includeUsage and continuous are the values found, if any.
	object, includeUsage *jsonscan.Value
	continuous           bool
	repeated             bool
}

var optionsSchema = jsonscan.Compile(jsonscan.Fields[options]{
	"stream": {Value: func(o *options, v jsonscan.Value) { o.stream = v.IsWord("true") }},
	"stream_options": {Value: func(o *options, v jsonscan.Value) {
		o.repeated, o.object = o.repeated || o.object != nil, new(v)
	}},
	"stream_options.include_usage": {Value: func(o *options, v jsonscan.Value) {
		o.repeated, o.includeUsage = o.repeated || o.includeUsage != nil, new(v)
	}},
	"stream_options.continuous_usage_stats": {Value: func(o *options, v jsonscan.Value) {
		o.continuous = v.IsWord("true")
	}},
})

// addOption returns body with stream_options.include_usage on and every other
// byte as it was, or false if the body should be left alone.
func addOption(body []byte) ([]byte, bool) {
	var (
		o    options
		scan jsonscan.Scanner[options]
	)
	scan.Init(optionsSchema, &o)
	end := scan.Scan(body) // in one piece, so values still point into body
	// On vLLM, asking would wake continuous_usage_stats and change every event.
	if scan.Status() != jsonscan.Complete || !o.stream || o.continuous || o.repeated {
		return nil, false
	}
	splice := func(from, to int, text string) ([]byte, bool) {
		return slices.Concat(body[:from], []byte(text), body[to:]), true
	}
	replace := func(v *jsonscan.Value, text string) ([]byte, bool) {
		return splice(int(v.End)-len(v.Raw), int(v.End), text)
	}
	switch {
	case o.object == nil:
		return splice(end-1, end-1, `,"stream_options":{"include_usage":true}`)
	case o.object.IsWord("null"):
		return replace(o.object, `{"include_usage":true}`)
	case o.includeUsage == nil:
		// Once there are options at all, vLLM 0.10 sends usage unless told not to,
		// and later versions do not. So there is no telling whether to hide it.
		return nil, false
	case o.includeUsage.IsWord("false"), o.includeUsage.IsWord("null"):
		return replace(o.includeUsage, "true")
	}
	return nil, false
}
