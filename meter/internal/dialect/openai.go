package dialect

import (
	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// This file has what OpenAI's chat and text completions share. One table reads the
// replies of both, since some servers answer either in the other's form.

var openAIRequest = requestFields{
	"stream": streamFlag,
	"stop":   stopString,
	"stop[]": stopString,
	"echo":   {Value: func(r *Request, v value) { r.Echo = v.IsWord("true") }},
	"n":      choiceCount,
	"n_cmpl": choiceCount, // llama.cpp
}

var openAIReply = merged(
	chunkIdentity, timings, openAIUsageFields, errorDetails,
	under("choices[]", merged(openAIChoice, chatChoice, completionChoice)),
	fields{
		// Older vLLM and its derivatives do not wrap their errors, so errorDetails is here too.
		"object": {Once: true, Value: func(d *document, v value) {
			d.Failed = d.Failed || len(v.Raw) == len("error") && v.IsString("error")
		}},
		"x_groq.error": failure,

		"system_fingerprint": {Once: true, Value: func(d *document, v value) {
			stateOf[openAIState](d).isOllama = v.IsString("fp_ollama")
			setName(&d.reply.Fingerprint, v)
		}},
	},
)

var openAISchema = compileReply(afterOpenAIDocument, openAIReply)

var openAIChoice = merged(notOutput("stop_reason", "matched_stop", "native_finish_reason"), errorObject, fields{
	"":              {Close: endOpenAIChoice},
	"index":         {Value: openAIIndex},
	"finish_reason": reason,
	"token_ids[]":   tokenID,
	"*":             {Text: unread.Text}, // only strings: the objects here are filter results and the like
})

var logprob = field{Value: func(d *document, _ value) { d.delta.Logprobs++ }}

// A synonym is one of the members that can hold the same text.
type synonym struct{ _ byte } // it has a size, so that each has an address of its own

// claim reports whether s is the first synonym with text in this delta.
func (s *synonym) claim(source **synonym) bool {
	if *source == nil {
		*source = s
	}
	return *source == s
}

func answerSynonym() field {
	s := new(synonym)
	return field{Value: markHasText, Text: func(d *document, raw []byte) {
		if s.claim(&d.answerSource) {
			d.addProse(raw)
		}
	}}
}

func reasoningSynonym() field {
	s := new(synonym)
	return field{Text: func(d *document, raw []byte) {
		if stateOf[openAIState](d).hasReasoning = true; s.claim(&d.reasoningSource) {
			reasoning.Text(d, raw)
		}
	}}
}

// reasoningRepeat is a synonym that may also repeat earlier events, so it counts only
// in a reply that has no other.
func reasoningRepeat() field {
	s := new(synonym)
	return field{Text: func(d *document, raw []byte) {
		if !stateOf[openAIState](d).hasReasoning && s.claim(&d.reasoningSource) {
			reasoning.Text(d, raw)
		}
	}}
}

type openAIState struct {
	isOllama, hasReasoning bool

	// Some servers put a count of chunks, or of content blocks, in "index". If one
	// choice was asked for, every index means that one, until they show otherwise.
	severalChoices, lastChoiceFinished bool
	index, lastIndex                   int64

	// A choice's "message" is read apart from the rest, which is set aside meanwhile.
	// Once a stream has had deltas, a message only repeats them.
	message, setAside deltaInProgress
	hasDeltas         bool
}

func (s *openAIState) endDocument() { s.endChoice() }
func (s *openAIState) endChoice()   { s.index, s.message.delta = 0, wire.Delta{} }

func openAIIndex(d *document, v value) {
	s := stateOf[openAIState](d)
	if s.index, _ = v.Uint(); s.severalChoices || !d.reply.request.asksForOneChoice() {
		choiceIndex.Value(d, v)
	}
}

func endOpenAIChoice(d *document) {
	s := stateOf[openAIState](d)
	if s.hasDeltas = s.hasDeltas || d.delta.HasOutput(); !s.hasDeltas && s.message.delta.HasOutput() {
		m := &s.message.delta
		d.delta.Answer, d.delta.Reasoning, d.delta.Text, d.delta.ToolCalls = m.Answer, m.Reasoning, m.Text, m.ToolCalls
	}
	if !s.severalChoices {
		s.severalChoices = len(d.Deltas) > 0 || !d.reply.request.asksForOneChoice() || s.isAnotherChoice(&d.delta)
		s.lastIndex, s.lastChoiceFinished = s.index, d.delta.Finish != wire.Unfinished
	}
	if s.severalChoices {
		d.delta.Index = int(min(s.index, wire.MaxChoices))
	}
	d.delta.WholeTokens = s.isOllama
	s.endChoice()
	d.endDelta()
}

// isAnotherChoice reports whether the text goes on under an index that no count
// would have: a lower one, or a higher one after a finish.
func (s *openAIState) isAnotherChoice(delta *wire.Delta) bool {
	return delta.HasOutput() && (s.index < s.lastIndex || s.index > s.lastIndex && s.lastChoiceFinished)
}

// asMessage reads a set of fields as the choice's message, apart from its delta.
func asMessage(set fields) fields {
	return merged(set, fields{"": {
		Value: func(d *document, v value) {
			if v.Kind == jsonscan.Object {
				stateOf[openAIState](d).setAside, d.deltaInProgress = d.deltaInProgress, deltaInProgress{}
			}
		},
		Close: func(d *document) {
			s := stateOf[openAIState](d)
			s.message, d.deltaInProgress = d.deltaInProgress, s.setAside
		},
	}})
}

func afterOpenAIDocument(d *document) {
	settleOpenAIUsage(d)
	useTimings(d)
	screenFiller(d)
}
