package accuracy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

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

// BenchmarkSweepRate has vLLM's own benchmark and the sweep load one engine at the same rate
// and sizes. They run together, since a virtual machine's speed drifts by more than the 5% allowed.
// It also jumps between two levels, so a median takes many requests: of 240, it was up to 9% off.
// Each draws its own arrivals, so the engine has one slot: in a batch on a CPU, the median TPOT
// would depend more on which requests happened to meet than on the tool.
func BenchmarkSweepRate(b *testing.B) {
	// The engine counts the benchmark's 12 random tokens, with its template, as about inputTokens.
	const rate, seconds, inputTokens, outputTokens = 2.0, 360, 86, 16
	const requests = int(rate * seconds)
	engine, result := rig.StartLlamaCpp(b, 1, "--cache-ram", "0", "--no-cache-prompt"), filepath.Join(b.TempDir(), "result.json")
	cmd := rig.Python(b, "vllm", "bench", "serve", "--base-url", engine, "--backend", "openai-chat", "--endpoint", "/v1/chat/completions",
		"--model", rig.ModelDir(b), "--served-model-name", rig.TinyModel, "--dataset-name", "random", "--seed", "1", "--header", "Connection=close",
		"--random-input-len", "12", "--random-output-len", strconv.Itoa(outputTokens), "--ignore-eos", "--disable-tqdm",
		"--num-prompts", strconv.Itoa(requests), "--request-rate", fmt.Sprint(rate), "--save-result", "--result-filename", result)
	cmd.Env = append(cmd.Env, "PYTHONUNBUFFERED=1")
	bench := rig.Start(b, cmd)
	rig.Eventually(b, 5*time.Minute, func() error {
		if !strings.Contains(bench.Output(), "Starting main benchmark run") {
			return errors.New("the benchmark has not begun")
		}
		return nil
	})
	ours := runSweep(b, "-upstream", engine, "-rate", fmt.Sprint(rate), "-duration", fmt.Sprint(seconds, "s"), "-warmup", "1s",
		"-input-tokens", strconv.Itoa(inputTokens), "-output-tokens", strconv.Itoa(outputTokens)).Groups[0]
	if err := bench.Wait(); err != nil {
		b.Fatal(err)
	}

	var theirs struct {
		Completed int     `json:"completed"`
		Input     float64 `json:"total_input_tokens"`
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
	tps, tpot, theirInput := ours.ByConcurrency[0].AggregateTPS, 1000/ours.OutputTPS.P50, theirs.Input/float64(requests)
	b.Logf("the sweep against bench serve: %.2f and %.2f tokens/s, TPOT %.2f and %.2f ms, TTFT %.0f and %.0f ms, prompts of %.0f and %.0f tokens",
		tps, theirs.TPS, tpot, theirs.TPOT, 1000*ours.TTFT.P50, theirs.TTFT, ours.InputTokens.Mean, theirInput)
	if math.Abs(ours.InputTokens.Mean/theirInput-1) > 0.1 {
		b.Error("the prompts are over 10% apart in size")
	}
	b.ReportMetric(0, "ns/op")
	for name, off := range map[string]float64{"aggregate_tps_%": 100 * (tps/theirs.TPS - 1), "median_tpot_%": 100 * (tpot/theirs.TPOT - 1)} {
		if b.ReportMetric(off, name); math.Abs(off) > 5 {
			b.Errorf("%s is off by %.1f, want at most 5", name, off)
		}
	}
}
