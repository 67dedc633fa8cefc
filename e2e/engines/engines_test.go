// Package engines runs the built binary in front of real inference engines.
package engines

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/meter"
)

type timings struct {
	Timings struct {
		CacheN      int64   `json:"cache_n"`
		PromptN     int64   `json:"prompt_n"`
		PredictedN  int64   `json:"predicted_n"`
		PredictedMS float64 `json:"predicted_ms"`
	}
}

func TestLlamaCpp(t *testing.T) {
	u := newUser(t, rig.StartLlamaCpp(t, 2), rig.TinyModel, "none", "-ask-usage")
	u.tryAnyModel(t)
	u.tryTinyModel(t)
	u.tryThinkTags(t)

	t.Run("native", func(t *testing.T) {
		own := native[timings](t, u, "/completion", `{"prompt":"Greet me.","stream":true}`).Timings
		u.checkCounts(t, "llamacpp", own.CacheN+own.PromptN, own.PredictedN)
	})

	t.Run("speed", func(t *testing.T) {
		var deviations []float64
		for range 15 {
			c, err := u.streamChat(t, u.params("Tell me a story."))
			if err != nil {
				t.Fatal(err)
			}
			var last timings
			raw := c.raw[len(c.raw)-1]
			// It always counts, so it is never asked, and the timings stay on the finish.
			if err := json.Unmarshal([]byte(raw), &last); err != nil || !strings.Contains(raw, `"stop"`) {
				t.Fatalf("the last chunk is %s (decoding: %v), want the finish", raw, err)
			}
			own := last.Timings
			r := u.checkCounts(t, "chat", own.CacheN+own.PromptN, own.PredictedN)
			if r.RateSource != meter.RateObserved {
				t.Fatalf("rate_source is %q, want observed; the record is %s", r.RateSource, describe(r))
			}
			deviations = append(deviations, math.Abs(*r.OutputTPS/(float64(own.PredictedN-1)/own.PredictedMS*1000)-1))
		}
		slices.Sort(deviations)
		if t.Logf("output_tps is %.3f%% from the engine's own, at the median", 100*deviations[7]); deviations[7] > .01 {
			t.Errorf("the deviations are %.4f, want a median of at most 0.01", deviations)
		}
	})

	t.Run("back to back", func(t *testing.T) {
		var (
			clients sync.WaitGroup
			failed  atomic.Int32
		)
		params := u.params("Say hello.")
		params.MaxTokens = openai.Int(2)
		for range 8 {
			clients.Go(func() {
				for range 100 {
					c, err := u.streamChat(t, params)
					if err == nil && c.Choices[0].FinishReason != "length" {
						err = fmt.Errorf("the finish reason is %q, want length", c.Choices[0].FinishReason)
					}
					if err != nil && failed.Add(1) == 1 {
						t.Errorf("the first failure: %v", err)
					}
				}
			})
		}
		clients.Wait()
		t.Logf("%d of 800 failed", failed.Load())
		notOK := slices.DeleteFunc(u.proxy.Records(t, u.sent+800), func(r meter.Record) bool { return r.Outcome == meter.OutcomeOK })
		if len(notOK) > 0 {
			t.Errorf("%d records are not ok; the first is %s", len(notOK), describe(notOK[0]))
		}
	})

	t.Run("promtool", func(t *testing.T) {
		check := exec.Command(rig.Tool(t, "promtool"), "check", "metrics")
		check.Stdin = strings.NewReader(u.proxy.Scrape(t))
		rig.Run(t, check)
	})

	t.Run("the engine's own metrics pass through", func(t *testing.T) {
		if own, err := rig.Get(u.proxy.URL + "/metrics"); !strings.Contains(own, "llamacpp:") {
			t.Errorf("got %.200q, %v; want llamacpp: metrics", own, err)
		}
	})
}

func TestOllama(t *testing.T) {
	u := newUser(t, rig.StartOllama(t), rig.TinyModel, "none", "-ask-usage")
	t.Run("native", func(t *testing.T) {
		own := native[struct {
			Input  int64 `json:"prompt_eval_count"`
			Output int64 `json:"eval_count"`
		}](t, u, "/api/chat", `{"model":"tiny","messages":[{"role":"user","content":"Tell me a story."}]}`)
		r := u.checkCounts(t, "ollama", own.Input, own.Output)
		checkPresent(t, r, "load_s", r.LoadSeconds)
		checkPresent(t, r, "engine_output_tps", r.EngineOutputTPS)
	})
	u.tryAnyModel(t)
	u.tryTinyModel(t)
	u.tryThinkingWithFormat(t)
	u.tryAskingForUsage(t)
}

// TestYourEngine runs against the server that the environment names, such as
// vLLM on a machine with a GPU.
func TestYourEngine(t *testing.T) {
	url, model := os.Getenv("E2E_ENGINE_URL"), os.Getenv("E2E_ENGINE_MODEL")
	if url == "" || model == "" {
		t.Skip("set E2E_ENGINE_URL and E2E_ENGINE_MODEL, and E2E_ENGINE_KEY if it needs one")
	}
	tryUnknownEngine(t, url, model, cmp.Or(os.Getenv("E2E_ENGINE_KEY"), "none"))
}

// The simulation has chat and no other route.
func TestAnEngineNeedsOnlyChat(t *testing.T) {
	_, url := rig.StartSimulation(t, sim.Config{Models: []sim.Model{{Name: "m", Step: 2 * time.Millisecond}}, Slots: 1, PrefillTPS: 10_000})
	tryUnknownEngine(t, url, "m", "none")
}

func tryUnknownEngine(t *testing.T, url, model, key string) {
	u := newUser(t, url, model, key, "-ask-usage")
	u.mayLackRoutes = true
	u.tryAnyModel(t)
	u.tryAskingForUsage(t)
}

func (u *user) tryAskingForUsage(t *testing.T) {
	t.Run("asking for usage", func(t *testing.T) {
		var usageShown [2]bool
		var r meter.Record
		for i := range usageShown {
			c, err := u.streamChat(t, u.params("Say hello."))
			if err != nil {
				t.Fatal(err)
			}
			usageShown[i], r = c.Usage.TotalTokens > 0, u.record(t)
		}
		checkField(t, r, "the second token_source", r.TokenSource, meter.TokensFromServer)
		if usageShown[0] != usageShown[1] {
			t.Errorf("the client saw usage in the two replies: %v, want both alike", usageShown)
		}
	})
}

func TestTheInstalledBinaryRunsAnywhere(t *testing.T) {
	clone, bin := t.TempDir(), t.TempDir()
	rig.Run(t, exec.Command(rig.Tool(t, "git"), "clone", "--quiet", rig.Root(), clone))
	install := exec.Command("go", "install", "./cmd/tpsproxy")
	install.Dir, install.Env = clone, append(os.Environ(), "GOBIN="+bin)
	rig.Run(t, install)
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}

	p := rig.StartProxy(t, filepath.Join(bin, "tpsproxy"), "demo", "-common-tokenizer")
	if page, err := rig.Get(p.Admin + "/"); !strings.Contains(page, "<html") {
		t.Errorf("the live page is %.200q, %v; want HTML", page, err)
	}
	if records := p.Records(t, 3); !slices.ContainsFunc(records, func(r meter.Record) bool { return r.CommonTokens != nil }) {
		t.Errorf("the vocabulary is missing: none of %d records has common_tokens", len(records))
	}
	if output := p.Output(); !strings.Contains(output, "SIMULATED") {
		t.Errorf("the demo does not say SIMULATED: %q", output)
	}
	if err := cmp.Or(p.Signal(syscall.SIGINT), p.Wait()); err != nil {
		t.Error(err)
	}
}
