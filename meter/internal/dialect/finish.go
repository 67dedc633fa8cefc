package dialect

import (
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// finishes gives the meaning of each server's words, in lower case. Gateways pass
// one API's words on in another, so there is one list. Any other word is a failure.
var finishes = func() map[string]wire.Finish {
	meanings := map[string]wire.Finish{}
	for finish, words := range map[wire.Finish][]string{
		wire.Unfinished: {"null", "none", "not_finished", "unspecified", "finish_reason_unspecified"},
		wire.Aborted:    {"abort", "aborted", "cancelled", "canceled", "timeout", "server_timeout"},
		wire.Succeeded: {
			// The model ended its text.
			"stop", "end_turn", "stop_sequence", "eos", "eos_token", "word", "complete", "completed",
			"end", "finished", "normal", "stop_word",
			// It reached a limit.
			"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "limit",
			"max_length", "token_limit", "incomplete", "repetition", "max_tool_calls", "max_messages", "reasoning_deadline_exceeded",
			// It is the client's turn.
			"tool_calls", "tool_call", "tool_use", "function_call", "requires_action",
			"pause_turn", "compaction", "continuation", "steered",
			// A filter did its job.
			"content_filter", "content_filtered", "refusal", "sensitive", "guardrail_intervened", "error_toxic",
			"safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "escalation", "model_armor",
			"image_safety", "image_prohibited_content", "image_recitation",
			// Ollama was asked only to load or unload a model.
			"load", "unload",
		},
	} {
		for _, word := range words {
			meanings[word] = finish
		}
	}
	return meanings
}()

// A finishReason is a server's word for an ending, and its meaning.
type finishReason struct {
	word   string
	finish wire.Finish
}

// readReason remembers the last word, since some servers send one in every event.
func (d *document) readReason(v value) finishReason {
	if v.Kind != jsonscan.String || len(v.Raw) == 0 { // TGI sends "" until the end
		return finishReason{}
	}
	if !v.IsString(d.lastReason.word) {
		word := clip(v.Str(), maxReasonBytes)
		finish, known := finishes[strings.ReplaceAll(strings.ToLower(word), "-", "_")]
		if !known {
			finish = wire.Failed
		}
		d.lastReason = finishReason{word, finish}
	}
	return d.lastReason
}

// reason is the member that says why a choice ended.
var reason = field{Value: func(d *document, v value) {
	if r := d.readReason(v); r.finish != wire.Unfinished && r.finish >= d.delta.Finish {
		d.delta.Finish, d.delta.Reason = r.finish, r.word
	}
}}

// succeed takes an API's own sign of a good end. A reason may still overrule it.
func (d *document) succeed() { d.delta.Finish = max(d.delta.Finish, wire.Succeeded) }
