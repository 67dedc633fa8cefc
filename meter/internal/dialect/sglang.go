package dialect

import "github.com/tpsproxy/tpsproxy/meter/internal/wire"

// sglang is SGLang's native API. Every event has its choice's count so far, and the
// rise of that is the output. No reply names a model.
var sglang = &Dialect{
	Endpoint: "sglang",
	reply: compileReply(afterSGLangDocument, fields{
		"index": choiceIndex,
		"text":  {Text: addSGLangText},

		"meta_info.id":                identity["id"],
		"meta_info.prompt_tokens":     inputTokens,
		"meta_info.cached_tokens":     cachedTokens,
		"meta_info.completion_tokens": outputTokens,
		"meta_info.reasoning_tokens":  reasoningTokens,

		"meta_info.finish_reason":      reason,
		"meta_info.finish_reason.type": reason,
		// An abort has a status if an error caused it.
		"meta_info.finish_reason.status_code": {Value: func(d *document, v value) {
			errorStatus.Value(d, v)
			d.Failed = d.Failed || d.errorSource != unknownSource
		}},
	}),
}

// sglangOrTGI is the path that both have. Triton's ends the same way.
var sglangOrTGI = &Dialect{
	Endpoint:    sglang.Endpoint,
	sharedPaths: []string{"/generate"}, exceptPath: tritonModels, takesPUT: true, chosenByBody: true,
	request: compileRequest(tgiPrompt, requestFields{
		"stream":              streamFlag,
		"text":                {Value: selects(sglang), Text: promptText.Text},
		"text[]":              {Value: batchedPrompt, Text: promptText.Text},
		"input_ids":           {Value: selects(sglang)},
		"input_ids[]":         {Value: batchedPrompt},
		"input_embeds":        {Value: selects(sglang)},
		"image_data":          notText,
		"sampling_params.n":   choiceCount,
		"sampling_params[].n": choiceCount,
	}),
}

const tritonModels = "/v2/models/"

type sglangState struct {
	counts   []int // by choice
	finished int

	// The text is all that has been generated, unless the server is set to send only
	// what is new. No field says which, so the start of the text is compared.
	start       [16]byte
	incremental bool
	// seen is the escaped length of the text so far, and at the place in this event's.
	seen, at int
}

func (s *sglangState) endDocument() {
	s.incremental = s.incremental || 0 < s.at && s.at < min(s.seen, len(s.start))
	s.seen, s.at = max(s.seen, s.at), 0
}

// addSGLangText takes the part of the text that is new. Among several choices it
// takes none, since an event's index comes after its text.
func addSGLangText(d *document, raw []byte) {
	if !d.reply.request.asksForOneChoice() {
		return
	}
	s := stateOf[sglangState](d)
	for len(raw) > 0 && !s.incremental && s.at < s.seen {
		n := 1
		if s.at >= len(s.start) {
			n = min(len(raw), s.seen-s.at)
		} else if raw[0] != s.start[s.at] {
			s.incremental, n = true, 0
			d.addProse(s.start[:s.at])
		}
		s.at, raw = s.at+n, raw[n:]
	}
	copy(s.start[min(s.at, len(s.start)):], raw)
	s.at += len(raw)
	d.addProse(raw)
}

func afterSGLangDocument(d *document) {
	if !d.Usage.Output.Known && d.delta.Finish == wire.Unfinished {
		return // it is an error, or another service's reply
	}
	s, c := stateOf[sglangState](d), &d.delta
	if !d.reply.Streamed() {
		c.Index = min(s.finished, wire.MaxChoices) // a whole batch is an array, with no index
	}
	if c.Finish != wire.Unfinished {
		s.finished++
	}
	for c.Index >= len(s.counts) {
		s.counts = append(s.counts, 0)
	}
	c.TokenIDs = max(d.Usage.Output.N-s.counts[c.Index], 0)
	s.counts[c.Index] += c.TokenIDs
	d.Usage.OneChoice = true
	d.endDelta()
}
