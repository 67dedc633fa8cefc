// Package engines runs the built binary in front of real inference engines.
package engines

import (
	"cmp"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

	t.Run("native", func(t *testing.T) {
		own := native[timings](t, u, "/completion", `{"prompt":"Greet me.","stream":true}`).Timings
		u.checkCounts(t, "llamacpp", own.CacheN+own.PromptN, own.PredictedN)
	})

	t.Run("speed", func(t *testing.T) {
		var deviations []float64
		for range 15 {
			c, err := u.streamChat(t, u.params("Tell me a story."))
			var last timings
			// It always counts, so it is never asked, and the timings stay on the finish.
			if err != nil || json.Unmarshal([]byte(c.raw[len(c.raw)-1]), &last) != nil || !strings.Contains(c.raw[len(c.raw)-1], `"stop"`) {
				t.Fatal(err, c.raw)
			}
			own := last.Timings
			r := u.checkCounts(t, "chat", own.CacheN+own.PromptN, own.PredictedN)
			if r.RateSource != meter.RateObserved {
				t.Fatalf("got %+v", r)
			}
			deviations = append(deviations, math.Abs(*r.OutputTPS/(float64(own.PredictedN-1)/own.PredictedMS*1000)-1))
		}
		slices.Sort(deviations)
		if t.Logf("output_tps is %.3f%% from the engine's own, at the median", 100*deviations[7]); deviations[7] > .01 {
			t.Fail()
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
					if c, err := u.streamChat(t, params); err != nil || c.Choices[0].FinishReason != "length" {
						failed.Add(1)
					}
				}
			})
		}
		clients.Wait()
		notOK := slices.DeleteFunc(u.proxy.Records(t, u.sent+800), func(r meter.Record) bool { return r.Outcome == meter.OutcomeOK })
		if t.Logf("%d of 800 failed", failed.Load()); failed.Load() > 0 || len(notOK) > 0 {
			t.Errorf("records that are not ok: %+v", notOK)
		}
	})

	t.Run("promtool", func(t *testing.T) {
		check := exec.Command(rig.Tool(t, "promtool"), "check", "metrics")
		check.Stdin = strings.NewReader(u.proxy.Scrape(t))
		rig.Run(t, check)
		if own, err := rig.Get(u.proxy.URL + "/metrics"); !strings.Contains(own, "llamacpp:") {
			t.Errorf("the engine's own metrics do not pass through: %v", err)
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
		if r := u.checkCounts(t, "ollama", own.Input, own.Output); r.LoadSeconds == nil || r.EngineOutputTPS == nil {
			t.Errorf("got %+v", r)
		}
	})
	u.tryAnyModel(t)
	u.tryTinyModel(t)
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
		if r.TokenSource != meter.TokensFromServer || usageShown[0] != usageShown[1] {
			t.Errorf("the second count is from %q, and the client saw usage: %v", r.TokenSource, usageShown)
		}
	})
}

func TestTheInstalledBinaryRunsAnywhere(t *testing.T) {
	clone, bin := t.TempDir(), t.TempDir()
	rig.Run(t, exec.Command(rig.Tool(t, "git"), "clone", "--quiet", rig.Root(), clone))
	install := exec.Command("go", "install", "-trimpath", "./cmd/tpsproxy")
	install.Dir, install.Env = clone, append(os.Environ(), "GOBIN="+bin)
	rig.Run(t, install)
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}

	p := rig.StartProxy(t, filepath.Join(bin, "tpsproxy"), "demo", "-common-tokenizer")
	page, err := rig.Get(p.Admin + "/")
	counted := slices.ContainsFunc(p.Records(t, 3), func(r meter.Record) bool { return r.CommonTokens != nil })
	if !counted || !strings.Contains(page, "<html") || !strings.Contains(p.Output(), "SIMULATED") {
		t.Errorf("the vocabulary or the page is missing: %v", err)
	}
	if err := cmp.Or(p.Signal(os.Interrupt), p.Wait()); err != nil {
		t.Error(err)
	}
}
