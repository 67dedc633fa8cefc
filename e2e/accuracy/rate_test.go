package accuracy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
)

func runSweep(b *testing.B, flags ...string) (result report.Report) {
	b.Helper()
	var progress bytes.Buffer
	cmd := exec.Command(rig.Binary(b), append([]string{"sweep", "-format", "json"}, flags...)...)
	cmd.Stderr = &progress
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, &result)
	}
	if b.Log(progress.String()); err != nil {
		b.Fatal(err)
	}
	return result
}

// BenchmarkSweepRate has vLLM's own benchmark and the sweep load one engine in turn, at the
// same rate and sizes. Each draws its own arrivals, so the engine has one slot: in a batch on a
// CPU, the median TPOT would depend more on which requests happened to meet than on the tool.
func BenchmarkSweepRate(b *testing.B) {
	const rate, seconds, outputTokens = 2.0, 75, 24
	const requests = int(rate * seconds)
	engine, result := rig.StartLlamaCpp(b, 1, "--cache-ram", "0", "--no-cache-prompt"), filepath.Join(b.TempDir(), "result.json")
	rig.Run(b, rig.Python(b, "vllm", "bench", "serve", "--base-url", engine, "--backend", "openai-chat", "--endpoint", "/v1/chat/completions",
		"--model", rig.ModelDir(b), "--served-model-name", rig.TinyModel, "--dataset-name", "random", "--seed", "1", "--header", "Connection=close",
		"--random-input-len", "12", "--random-output-len", strconv.Itoa(outputTokens), "--ignore-eos",
		"--num-prompts", strconv.Itoa(requests), "--request-rate", fmt.Sprint(rate), "--save-result", "--result-filename", result))
	var theirs struct {
		Completed int     `json:"completed"`
		Input     int     `json:"total_input_tokens"`
		TPS       float64 `json:"output_throughput"`
		TPOT      float64 `json:"median_tpot_ms"`
		TTFT      float64 `json:"median_ttft_ms"`
	}
	text, err := os.ReadFile(result)
	if err == nil {
		err = json.Unmarshal(text, &theirs)
	}
	if err != nil || theirs.Completed != requests {
		b.Fatalf("%d of %d requests were completed: %v", theirs.Completed, requests, err)
	}

	inputTokens := theirs.Input / requests // by the engine's count, with its template
	ours := runSweep(b, "-upstream", engine, "-rate", fmt.Sprint(rate), "-duration", fmt.Sprint(seconds, "s"), "-warmup", "2s",
		"-input-tokens", strconv.Itoa(inputTokens), "-output-tokens", strconv.Itoa(outputTokens)).Groups[0]
	tps, tpot := ours.ByConcurrency[0].AggregateTPS, 1000/ours.OutputTPS.P50
	b.Logf("the sweep against bench serve: %.2f and %.2f tokens/s, TPOT %.2f and %.2f ms, TTFT %.0f and %.0f ms, prompts of %.0f and %d tokens",
		tps, theirs.TPS, tpot, theirs.TPOT, 1000*ours.TTFT.P50, theirs.TTFT, ours.InputTokens.Mean, inputTokens)
	b.ReportMetric(0, "ns/op")
	for name, off := range map[string]float64{"aggregate_tps_%": 100 * (tps/theirs.TPS - 1), "median_tpot_%": 100 * (tpot/theirs.TPOT - 1)} {
		if b.ReportMetric(off, name); math.Abs(off) > 5 {
			b.Errorf("%s is off by %.1f, want at most 5", name, off)
		}
	}
}
