package engines

import (
	"net/http"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	rerankBody = `{"query":"Which is a colour?","documents":["teal","an anvil"]}`
	scoreBody  = `{"text_1":"Which is a colour?","text_2":["teal","an anvil"]}`
	inputBody  = `{"input":["teal","an anvil"]}`
)

func TestVLLMWithAReranker(t *testing.T) {
	u := newPythonUser(t, startVLLMWithModel(t, rig.Reranker))
	for _, c := range []struct{ path, body, endpoint string }{
		{"/rerank", rerankBody, "rerank"},
		{"/v1/rerank", rerankBody, "rerank"},
		{"/v2/rerank", rerankBody, "rerank"},
		{"/score", scoreBody, "rerank"},
		{"/v1/score", scoreBody, "rerank"},
		{"/classify", inputBody, "rerank"},
		{"/pooling", inputBody, "embeddings"},
		{"/invocations", rerankBody, "rerank"},
		{"/invocations", scoreBody, "rerank"},
	} {
		t.Run(c.path[1:], func(t *testing.T) { u.checkScores(t, c.endpoint, c.path, c.body) })
	}
	t.Run("a mistake", func(t *testing.T) {
		u.post(t, "/rerank", `{"query":"Which is a colour?"}`)
		checkResult(t, u.record(t), "rerank", http.StatusBadRequest, meter.OutcomeClientError)
	})
	t.Run("no speed in the metrics", u.checkNoSpeed)
}

func TestLlamaCppAsAReranker(t *testing.T) {
	u := newUser(t, rig.StartLlamaCpp(t, 2, "--reranking"), rig.TinyModel, "none")
	for _, path := range []string{"/rerank", "/v1/rerank", "/reranking", "/v1/reranking"} {
		t.Run(path[1:], func(t *testing.T) {
			u.checkCountedInput(t, "rerank", native[withUsage](t, u, path, rerankBody).Usage.Input)
		})
		t.Run(path[1:]+" in TEI's form, which has no count", func(t *testing.T) {
			if ranks := native[[]struct{}](t, u, path, `{"query":"Which is a colour?","texts":["teal","an anvil"]}`); len(ranks) != 2 {
				t.Errorf("the client got %d ranks, want 2", len(ranks))
			}
			r := u.record(t)
			checkInputOnly(t, r, "rerank")
			if r.InputTokenSource == meter.TokensFromServer {
				t.Errorf("want no count from the server; the record is %s", describe(r))
			}
		})
	}
	t.Run("no speed in the metrics", u.checkNoSpeed)
}

// tryScoringByGenerator has a model that generates give the odds of two tokens.
// It needs the proxy to have measured a stream.
func (u pythonUser) tryScoringByGenerator(t *testing.T, path string) {
	t.Run("scores", func(t *testing.T) {
		before := u.proxy.Scrape(t)
		u.checkScores(t, "rerank", path, `{"model":"smollm2","query":"Is this a colour? ","items":["teal","an anvil"],"label_token_ids":[10539,5230]}`)
		after := u.proxy.Scrape(t)
		for _, name := range speedHistograms {
			if rise := rig.Sum(t, after, name+"_count") - rig.Sum(t, before, name+"_count"); rise != 0 {
				t.Errorf("%s has %v more values, want none", name, rise)
			}
		}
	})
}

func (u pythonUser) checkScores(t *testing.T, endpoint, path, body string) {
	t.Helper()
	var own usage
	u.awaitCounters(t, func() usage {
		own = native[withUsage](t, u.user, path, body).Usage
		return own
	})
	u.checkCountedInput(t, endpoint, own.Input)
}

// checkCountedInput compares the next record with the engine's count of what it scored.
func (u *user) checkCountedInput(t *testing.T, endpoint string, input int64) {
	t.Helper()
	r := u.record(t)
	checkInputOnly(t, r, endpoint)
	checkField(t, r, "model", r.Model, u.model)
	checkCount(t, r, "input_tokens", r.InputTokens, input)
	checkField(t, r, "input_token_source", r.InputTokenSource, meter.TokensFromServer)
}

func checkInputOnly(t *testing.T, r meter.Record, endpoint string) {
	t.Helper()
	checkResult(t, r, endpoint, http.StatusOK, meter.OutcomeOK)
	checkField(t, r, "streamed", r.Streamed, false)
	checkField(t, r, "no_rate", r.NoRate, meter.NoRateNoOutput)
	checkAbsent(t, r, "output_tokens", r.OutputTokens)
	checkAbsent(t, r, "output_tps", r.OutputTPS)
	checkAbsent(t, r, "e2e_tps", r.EndToEndTPS)
	checkAbsent(t, r, "ttft_s", r.TTFTSeconds)
	checkAbsent(t, r, "concurrency", r.Concurrency)
}

var speedHistograms = []string{
	"tpsproxy_output_tokens_per_second", "tpsproxy_output_tokens_per_second_by_input", "tpsproxy_output_tokens_per_second_by_concurrency",
	"tpsproxy_time_to_first_token_seconds", "tpsproxy_time_per_output_token_seconds", "tpsproxy_inter_token_latency_seconds",
}

// checkNoSpeed is for a proxy that has seen nothing but scoring.
func (u *user) checkNoSpeed(t *testing.T) {
	var input int
	for _, r := range u.proxy.Records(t, u.sent) {
		if r.InputTokens != nil {
			input += *r.InputTokens
		}
	}
	scrape := u.proxy.Scrape(t)
	if got := rig.Sum(t, scrape, "tpsproxy_input_tokens_total"); got != float64(input) {
		t.Errorf("tpsproxy_input_tokens_total is %v, want the records' %d", got, input)
	}
	for _, name := range speedHistograms {
		if n := rig.Sum(t, scrape, name+"_count"); n != 0 {
			t.Errorf("%s has %v values, want none", name, n)
		}
	}
}
