package engines

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/meter"
)

func TestSweepFindsTheSimulationsCapacity(t *testing.T) {
	const input, output, prefillTPS = 200, 40, 10_000
	model := sim.Model{Name: "m", Step: 10 * time.Millisecond, PerSlot: 2 * time.Millisecond}
	for name, c := range map[string]struct {
		slots, best int
		target      string
	}{
		"set by the target": {64, 6, "43.5"}, // 6 at once get 45.5 a second, and 7 get 41.7
		"set by the slots":  {3, 3, "10"},
	} {
		t.Run(name, func(t *testing.T) {
			_, url := rig.StartSimulation(t, sim.Config{Models: []sim.Model{model}, Slots: c.slots, PrefillTPS: prefillTPS})
			g := rig.Sweep(t, "-upstream", url, "-target-tps", c.target, "-warmup", "1500ms", "-duration", "4s", "-input-tokens", "200", "-output-tokens", "40").Groups[0]
			truth := float64(c.best*output) / (float64(input)/prefillTPS + (output-1)*model.StepTime(c.best).Seconds())
			if g.CapacityTPS == nil {
				t.Fatalf("no capacity: %s", g.CapacityNote)
			}
			if g.CapacityIsLowerBound {
				t.Fatalf("the capacity of %.1f is only a lower bound: %s", *g.CapacityTPS, g.CapacityNote)
			}
			if t.Logf("found %.1f of a true %.1f", *g.CapacityTPS, truth); math.Abs(*g.CapacityTPS/truth-1) > .05 {
				t.Errorf("the capacity is %.1f, want %.1f within 5%%", *g.CapacityTPS, truth)
			}
		})
	}
}

func TestSweepAgreesWithLlamaCpp(t *testing.T) {
	file := filepath.Join(t.TempDir(), "records.jsonl")
	// With no warm-up, the report and the file hold the same requests.
	g := rig.Sweep(t, "-upstream", rig.StartLlamaCpp(t, 1), "-concurrency", "1", "-warmup", "0s", "-duration", "10s",
		"-input-tokens", "200", "-output-tokens", "100", "-records", file).Groups[0]
	text, _ := os.ReadFile(file)
	var own []float64
	for line := range bytes.Lines(text) {
		if r := new(meter.Record); json.Unmarshal(line, r) == nil && r.EngineOutputTPS != nil {
			own = append(own, *r.EngineOutputTPS)
		}
	}
	if slices.Sort(own); len(own) < 3 {
		t.Fatalf("%d requests have timings, want at least 3", len(own))
	}
	median := (own[(len(own)-1)/2] + own[len(own)/2]) / 2
	t.Logf("the sweep has %.2f tokens/s and the engine %.2f, with prompts of %v tokens", g.OutputTPS.P50, median, g.InputTokens.P50)
	if math.Abs(g.OutputTPS.P50/median-1) > .02 {
		t.Errorf("the median speed is %.2f, want the engine's %.2f within 2%%", g.OutputTPS.P50, median)
	}
	if math.Abs(g.InputTokens.P50/200-1) > .2 {
		t.Errorf("the median input is %v tokens, want 200 within 20%%", g.InputTokens.P50)
	}
	if g.OutputTokens.P50 != 100 {
		t.Errorf("the median output is %v tokens, want 100", g.OutputTokens.P50)
	}
}
