package askusage

import (
	"bytes"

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
		o.repeated, o.object = o.repeated || o.object != nil, keep(v)
	}},
	"stream_options.include_usage": {Value: func(o *options, v jsonscan.Value) {
		o.repeated, o.includeUsage = o.repeated || o.includeUsage != nil, keep(v)
	}},
	"stream_options.continuous_usage_stats": {Value: func(o *options, v jsonscan.Value) {
		o.continuous = v.IsWord("true")
	}},
})

// keep copies a value, whose text the scanner may overwrite.
func keep(v jsonscan.Value) *jsonscan.Value {
	v.Raw = bytes.Clone(v.Raw)
	return &v
}

// addOption returns the splice that turns stream_options.include_usage on in a
// body, or false if the body should be left alone.
func addOption(body [][]byte) (splice, bool) {
	var (
		o    options
		scan jsonscan.Scanner[options]
		end  int64
	)
	scan.Init(optionsSchema, &o)
	for _, chunk := range body {
		end += int64(scan.Scan(chunk))
	}
	// On vLLM, asking would wake continuous_usage_stats and change every event.
	if scan.Status() != jsonscan.Complete || !o.stream || o.continuous || o.repeated {
		return splice{}, false
	}
	replace := func(word *jsonscan.Value, text string) (splice, bool) {
		return splice{word.End - int64(len(word.Raw)), word.End, text}, true
	}
	switch {
	case o.object == nil:
		return splice{end - 1, end - 1, `,"stream_options":{"include_usage":true}`}, true
	case o.object.IsWord("null"):
		return replace(o.object, `{"include_usage":true}`)
	case o.includeUsage == nil:
		// Once there are options at all, vLLM 0.10 sends usage unless told not to,
		// and later versions do not. So there is no telling whether to hide it.
		return splice{}, false
	case o.includeUsage.IsWord("false"), o.includeUsage.IsWord("null"):
		return replace(o.includeUsage, "true")
	}
	return splice{}, false
}
