package engines

import (
	"fmt"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	question = "Describe a lighthouse."
	streamed = `"stream":true,`
	counted  = `"stream":true,"stream_options":{"include_usage":true},`
	endless  = `"max_tokens":1500,"extra_body":{"ignore_eos":true}`
)

// A pythonUser can set each record against the engine's own metrics.
type pythonUser struct {
	*user
	engine *rig.Engine
	// extraPrompts is how often its counter has the prompt of several choices,
	// beyond once for each. Usage has it once in all.
	extraPrompts int
}

func newPythonUser(t *testing.T, engine *rig.Engine) pythonUser {
	return pythonUser{user: newUser(t, engine.URL, engine.Model, "none", "-ask-usage"), engine: engine}
}

// checkAgainstMetrics has send make one request, whose counts must be what the
// engine's counters rose by.
func (u pythonUser) checkAgainstMetrics(t *testing.T, endpoint string, send func()) meter.Record {
	t.Helper()
	before := u.counters(t)
	send()
	r := u.proxy.Records(t, u.sent+1)[u.sent]
	prompts := 1
	if r.Choices > 1 {
		prompts = r.Choices + u.extraPrompts
	}
	// The counters may move a moment after the reply has gone out.
	rig.Eventually(t, 10*time.Second, func() error {
		if made := u.counters(t).Output - before.Output; r.OutputTokens == nil || made < int64(*r.OutputTokens) {
			return fmt.Errorf("the engine has counted %d tokens; the record is %s", made, describe(r))
		}
		return nil
	})
	after := u.counters(t)
	return u.checkCounts(t, endpoint, (after.Input-before.Input)/int64(prompts), after.Output-before.Output)
}

// awaitCounters has send make one request and say what the engine's counters
// must rise by, which they may do a moment after the reply has gone out.
func (u pythonUser) awaitCounters(t *testing.T, send func() usage) {
	t.Helper()
	before := u.counters(t)
	want := send()
	rig.Eventually(t, 10*time.Second, func() error {
		now := u.counters(t)
		if got := (usage{now.Input - before.Input, now.Output - before.Output}); got != want {
			return fmt.Errorf("the engine's counters rose by %+v, want %+v", got, want)
		}
		return nil
	})
}

func (u pythonUser) counters(t *testing.T) usage {
	t.Helper()
	return usage{int64(u.engine.Metric(t, "prompt_tokens_total")), int64(u.engine.Metric(t, "generation_tokens_total"))}
}

func (u pythonUser) checkCall(t *testing.T, c call) (items []item, r meter.Record) {
	t.Helper()
	r = u.checkAgainstMetrics(t, c.api, func() { items = c.all(t, u.proxy.URL) })
	return items, r
}

// tryCalls needs the proxy to be asking for usage.
func (u pythonUser) tryCalls(t *testing.T) {
	for name, c := range map[string]struct {
		call
		choices int
		finish  string
	}{
		"chat":                    {chatCall(question, streamed+`"max_tokens":25`), 1, "length"},
		"chat, whole":             {chatCall(question, `"max_tokens":25`), 1, "length"},
		"completions":             {completionCall("Once upon a time", streamed+`"max_tokens":25`), 1, "length"},
		"completions, whole":      {completionCall("Once upon a time", `"max_tokens":25`), 1, "length"},
		"several choices":         {chatCall(question, streamed+`"max_tokens":12,"n":3,"temperature":1,"extra_body":{"ignore_eos":true}`), 3, "length"},
		"a stop string, unmet":    {chatCall(question, streamed+`"max_tokens":25,"stop":["narrow steps, trimmed the wick"]`), 1, "length"},
		"a stop string that ends": {completionCall(rig.Recital(rig.Passages(t, "english")[0]), streamed+`"max_tokens":60,"stop":["weight of the catch"]`), 1, "stop"},
	} {
		t.Run("python/"+name, func(t *testing.T) {
			items, r := u.checkCall(t, c.call)
			checkField(t, r, "choices", r.Choices, c.choices)
			checkField(t, r, "finish_reason", r.FinishReason, c.finish)
			if r.Streamed != (r.RateSource == meter.RateObserved) {
				t.Errorf("want an observed speed if and only if streamed; the record is %s", describe(r))
			}
			if last := items[len(items)-1]; r.Streamed && last.Usage != nil {
				t.Errorf("the client got usage that it did not ask for: %s", last.raw)
			}
		})
	}
}
