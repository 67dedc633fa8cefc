package engines

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A generation is an event of SGLang's /generate, or one text of a whole reply.
type generation struct {
	Meta struct {
		usage
		ID     string
		Cached int64                  `json:"cached_tokens"`
		Finish *struct{ Type string } `json:"finish_reason"`
	} `json:"meta_info"`
}

// finished returns the last word on each text of a reply.
func finished(t *testing.T, reply string) (texts []generation) {
	t.Helper()
	if strings.HasPrefix(reply, "[") {
		return last(documents[[]generation](t, reply))
	}
	for _, g := range documents[generation](t, reply) {
		if g.Meta.Finish != nil {
			texts = append(texts, g)
		}
	}
	if len(texts) == 0 {
		t.Fatalf("nothing finished in %s", reply)
	}
	return texts
}

// tryGenerate uses SGLang's own route.
func (u pythonUser) tryGenerate(t *testing.T) {
	const eight = `"sampling_params":{"max_new_tokens":8,"ignore_eos":true}}`
	for name, c := range map[string]struct {
		members string
		// A batch and several choices get replies that look alike.
		prompts, choices int
		finish           string
	}{
		"text":            {`"text":"Once upon a time",` + eight, 1, 1, "length"},
		"token ids":       {`"input_ids":[6403,1980,253,655],` + eight, 1, 1, "length"},
		"a stop string":   {`"text":"1, 2, 3, 4,","sampling_params":{"max_new_tokens":20,"temperature":0,"stop":["7"]}}`, 1, 1, "stop"},
		"a batch":         {`"text":["Once upon a time","The sea is"],` + eight, 2, 2, "length"},
		"a batch of ids":  {`"input_ids":[[6403,1980,253,655],[504,3426]],` + eight, 2, 2, "length"},
		"several choices": {`"text":"Once upon a time","sampling_params":{"max_new_tokens":8,"ignore_eos":true,"n":2}}`, 1, 2, "length"},
	} {
		for form, opening := range map[string]string{"streamed": "{" + streamed, "whole": "{"} {
			t.Run("generate/"+name+", "+form, func(t *testing.T) {
				var (
					texts []generation
					own   usage
				)
				u.awaitCounters(t, func() usage {
					texts = finished(t, u.post(t, "/generate", opening+c.members))
					for i, g := range texts {
						if own.Output += g.Meta.Output; i < c.prompts {
							own.Input += g.Meta.Input
						}
					}
					if c.choices > c.prompts {
						return usage{own.Input * int64(c.choices+u.extraPrompts), own.Output}
					}
					return own
				})
				r := u.checkCounts(t, "sglang", own.Input, own.Output)
				checkField(t, r, "input_token_source", r.InputTokenSource, meter.TokensFromServer)
				checkField(t, r, "model", r.Model, meter.UnknownModel) // neither side names one
				checkField(t, r, "choices", r.Choices, c.choices)
				checkField(t, r, "finish_reason", r.FinishReason, c.finish)
				checkTiming(t, r, form == "streamed")
				if c.choices == 1 {
					checkField(t, r, "id", r.ID, texts[0].Meta.ID)
					checkCount(t, r, "cached_tokens", r.CachedTokens, texts[0].Meta.Cached)
				}
			})
		}
	}
}

func (u pythonUser) tryGenerateFailures(t *testing.T) {
	const mistake = `"text":"Hello","sampling_params":{"temperature":-1}}`
	t.Run("generate/a mistake", func(t *testing.T) {
		u.post(t, "/generate", "{"+mistake)
		checkResult(t, u.record(t), "sglang", http.StatusBadRequest, meter.OutcomeClientError)
	})

	t.Run("generate/a mistake inside a 200", func(t *testing.T) {
		u.post(t, "/generate", "{"+streamed+mistake)
		checkResult(t, u.record(t), "sglang", http.StatusOK, meter.OutcomeClientError)
	})

	t.Run("generate/aborted by the server", func(t *testing.T) {
		reply, err := http.Post(u.proxy.URL+"/generate", "application/json", strings.NewReader(
			`{"rid":"doomed","text":"Hello","stream":true,"sampling_params":{"max_new_tokens":1500,"ignore_eos":true}}`))
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		stream := bufio.NewReader(reply.Body)
		for range 2 * 8 { // an event is two lines
			if _, err := stream.ReadString('\n'); err != nil {
				t.Fatal(err)
			}
		}
		u.post(t, "/abort_request", `{"rid":"doomed"}`)
		rest, err := io.ReadAll(stream)
		if err != nil {
			t.Fatal(err)
		}
		r := u.record(t)
		checkResult(t, r, "sglang", http.StatusOK, meter.OutcomeTruncated)
		checkField(t, r, "finish_reason", r.FinishReason, "abort")
		checkCount(t, r, "output_tokens", r.OutputTokens, finished(t, string(rest))[0].Meta.Output)
		checkTiming(t, r, true)
	})
}
