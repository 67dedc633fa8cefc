package engines

import (
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	"github.com/tpsproxy/tpsproxy/meter"
)

const thinkFirst = "Please think first."

// tryThinkTags has llama.cpp leave the reasoning in the content, as does any
// engine that runs with no reasoning parser.
func (u *user) tryThinkTags(t *testing.T) {
	params := u.params(thinkFirst)
	params.SetExtraFields(map[string]any{"reasoning_format": "none"})

	t.Run("think tags", func(t *testing.T) {
		c, r := u.countedChat(t, params)
		if content := c.Choices[0].Message.Content; !strings.HasPrefix(content, "<think>") || !strings.Contains(content, "</think>Having") {
			t.Fatalf("the content is %q, want reasoning in tags and then an answer", content)
		}
		checkTiming(t, r, true)
		checkAnswerIsLater(t, r)
	})

	t.Run("think tags, cut off before the answer", func(t *testing.T) {
		params.MaxTokens = openai.Int(10)
		c, r := u.countedChat(t, params)
		if content := c.Choices[0].Message.Content; !strings.HasPrefix(content, "<think>") || strings.Contains(content, "</think>") {
			t.Fatalf("the content is %q, want reasoning that does not end", content)
		}
		checkPresent(t, r, "ttft_s", r.TTFTSeconds)
		checkAbsent(t, r, "time_to_answer_s", r.TimeToAnswerSeconds)
	})
}

// tryThinkingWithFormat makes Ollama generate twice: freely until the thinking
// ends, and then to the schema. It counts only the second.
func (u *user) tryThinkingWithFormat(t *testing.T) {
	const (
		chat   = `{"model":"tiny","messages":[{"role":"user","content":"` + thinkFirst + `"}],`
		schema = `{"type":"object","properties":{"answer":{"enum":["forty-two"]}},"required":["answer"]}`
	)
	type line struct {
		Message struct{ Thinking, Content string }
		Input   int64 `json:"prompt_eval_count"`
		Output  int64 `json:"eval_count"`
	}
	// ask returns the last line, and how many before it had output.
	ask := func(t *testing.T, members string) (end line, shown int64) {
		lines := documents[line](t, u.post(t, "/api/chat", chat+`"think":true,"options":{"temperature":0,"num_predict":100}`+members+"}"))
		for _, l := range lines {
			if l.Message.Thinking+l.Message.Content != "" {
				shown++
			}
		}
		return last(lines), shown
	}

	t.Run("thinking", func(t *testing.T) {
		own, _ := ask(t, "")
		checkAnswerIsLater(t, u.checkCounts(t, "ollama", own.Input, own.Output))
	})

	t.Run("thinking with a format", func(t *testing.T) {
		own, shown := ask(t, `,"format":`+schema)
		r := u.record(t)
		if own.Output >= shown {
			t.Fatalf("eval_count is %d for %d lines: this Ollama counts the thinking, so the record should have its count", own.Output, shown)
		}
		checkResult(t, r, "ollama", http.StatusOK, meter.OutcomeOK)
		checkEstimate(t, r, shown)
		checkTiming(t, r, true)
		checkAnswerIsLater(t, r)
	})

	t.Run("thinking with a format, on the OpenAI route", func(t *testing.T) {
		chunks := documents[struct {
			Choices []struct {
				Delta struct{ Reasoning, Content string }
			}
			Usage usage
		}](t, u.post(t, "/v1/chat/completions", chat+counted+
			`"temperature":0,"max_tokens":100,"response_format":{"type":"json_schema","json_schema":{"name":"answer","schema":`+schema+`}}}`))
		var shown int64
		for _, c := range chunks {
			if len(c.Choices) > 0 && c.Choices[0].Delta.Reasoning+c.Choices[0].Delta.Content != "" {
				shown++
			}
		}
		r := u.record(t)
		if own := last(chunks).Usage.Output; own >= shown {
			t.Fatalf("completion_tokens is %d for %d chunks: this Ollama counts the thinking, so the record should have its count", own, shown)
		}
		checkResult(t, r, "chat", http.StatusOK, meter.OutcomeOK)
		checkEstimate(t, r, shown)
	})
}
