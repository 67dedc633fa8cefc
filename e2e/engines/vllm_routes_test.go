package engines

import (
	"net/http"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

// tryTokenRoute uses vLLM's route that takes and gives token ids.
func (u pythonUser) tryTokenRoute(t *testing.T) {
	const (
		path   = "/inference/v1/generate"
		prompt = `{"model":"smollm2","token_ids":[6403,1980,253,655],`
		twelve = `"sampling_params":{"max_tokens":12,"ignore_eos":true}}`
	)
	// Only a whole reply names the model, so it goes first and teaches the proxy the name.
	for _, c := range []struct {
		name, members string
		stream        bool
		choices       int
	}{
		{"whole", twelve, false, 1},
		{"streamed", counted + twelve, true, 1},
		{"with text", counted + `"output_mode":"text",` + twelve, true, 1},
		{"several choices", counted + `"sampling_params":{"max_tokens":12,"ignore_eos":true,"n":2}}`, true, 2},
	} {
		t.Run("tokens/"+c.name, func(t *testing.T) {
			var own usage
			r := u.checkAgainstMetrics(t, "completions", func() { own = native[withUsage](t, u.user, path, prompt+c.members).Usage })
			checkCount(t, r, "input_tokens", r.InputTokens, own.Input)
			checkCount(t, r, "output_tokens", r.OutputTokens, own.Output)
			checkField(t, r, "model", r.Model, u.model)
			checkField(t, r, "choices", r.Choices, c.choices)
			checkField(t, r, "finish_reason", r.FinishReason, "length")
			checkTiming(t, r, c.stream)
		})
	}

	t.Run("tokens/with no usage", func(t *testing.T) {
		u.awaitCounters(t, func() usage {
			// The proxy does not ask where there are stream_options.
			u.post(t, path, prompt+streamed+`"stream_options":{},`+twelve)
			return usage{4, 12}
		})
		r := u.record(t)
		checkResult(t, r, "completions", http.StatusOK, meter.OutcomeOK)
		checkCount(t, r, "output_tokens", r.OutputTokens, 12)
		checkTiming(t, r, true)
	})

	t.Run("tokens/a mistake inside a 200", func(t *testing.T) {
		u.post(t, path, `{"token_ids":[99999999],`+streamed+twelve)
		checkResult(t, u.record(t), "completions", http.StatusOK, meter.OutcomeClientError)
	})
}

func (u pythonUser) tryChatBatch(t *testing.T) {
	t.Run("a batch of chats", func(t *testing.T) {
		var own usage
		u.awaitCounters(t, func() usage {
			own = native[withUsage](t, u.user, "/v1/chat/completions/batch", `{"model":"smollm2","max_tokens":8,"messages":[
				[{"role":"user","content":"Hello"}], [{"role":"user","content":"Describe a lighthouse."}]]}`).Usage
			return own
		})
		r := u.checkCounts(t, "chat", own.Input, own.Output)
		checkField(t, r, "model", r.Model, u.model)
		checkField(t, r, "choices", r.Choices, 2)
		checkTiming(t, r, false)
	})
}
