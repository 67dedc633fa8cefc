package accuracy

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

// BenchmarkSweepRate has vLLM's own benchmark and the sweep load one engine at the same rate
// and sizes. They run together, since a virtual machine's speed drifts by more than the 5% allowed.
// It also jumps between two levels, so a median takes many requests: of 240, it was up to 9% off.
// Each draws its own arrivals, so the engine has one slot: in a batch on a CPU, the median TPOT
// would depend more on which requests happened to meet than on the tool.
func BenchmarkSweepRate(b *testing.B) {
	// The engine counts the benchmark's 12 random tokens, with its template, as about inputTokens.
	const rate, seconds, inputTokens, outputTokens = 2.0, 360, 86, 16
	const requests = int(rate * seconds)
	engine := rig.StartLlamaCpp(b, 1, "--cache-ram", "0", "--no-cache-prompt")
	cmd, result := benchServe(b, engine, rig.TinyModel, "--seed", "1", "--header", "Connection=close",
		"--random-input-len", "12", "--random-output-len", strconv.Itoa(outputTokens), "--disable-tqdm",
		"--num-prompts", strconv.Itoa(requests), "--request-rate", fmt.Sprint(rate))
	cmd.Env = append(cmd.Env, "PYTHONUNBUFFERED=1")
	bench := rig.Start(b, cmd)
	rig.Eventually(b, 5*time.Minute, func() error {
		if !strings.Contains(bench.Output(), "Starting main benchmark run") {
			return errors.New("the benchmark has not begun")
		}
		return nil
	})
	ours := rig.Sweep(b, "-upstream", engine, "-rate", fmt.Sprint(rate), "-duration", fmt.Sprint(seconds, "s"), "-warmup", "1s",
		"-input-tokens", strconv.Itoa(inputTokens), "-output-tokens", strconv.Itoa(outputTokens)).Groups[0]
	if err := bench.Wait(); err != nil {
		b.Fatal(err)
	}

	theirs := result()
	if theirs.Completed != requests {
		b.Fatalf("%d of %d requests were completed", theirs.Completed, requests)
	}
	tps, tpot, theirInput := ours.ByConcurrency[0].AggregateTPS, 1000/ours.OutputTPS.P50, theirs.InputTokens/float64(requests)
	b.Logf("the sweep against bench serve: %.2f and %.2f tokens/s, TPOT %.2f and %.2f ms, TTFT %.0f and %.0f ms, prompts of %.0f and %.0f tokens",
		tps, theirs.TPS, tpot, theirs.MedianTPOT, 1000*ours.TTFT.P50, theirs.MedianTTFT, ours.InputTokens.Mean, theirInput)
	if math.Abs(ours.InputTokens.Mean/theirInput-1) > 0.1 {
		b.Error("the prompts are over 10% apart in size")
	}
	b.ReportMetric(0, "ns/op")
	for name, off := range map[string]float64{"aggregate_tps_%": 100 * (tps/theirs.TPS - 1), "median_tpot_%": 100 * (tpot/theirs.MedianTPOT - 1)} {
		if b.ReportMetric(off, name); math.Abs(off) > 5 {
			b.Errorf("%s is off by %.1f, want at most 5", name, off)
		}
	}
}
