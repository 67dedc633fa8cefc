package accuracy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

// A benchResult is what vLLM's own benchmark measured. Times are in milliseconds.
type benchResult struct {
	Completed    int     `json:"completed"`
	InputTokens  float64 `json:"total_input_tokens"`
	OutputTokens int     `json:"total_output_tokens"`
	TPS          float64 `json:"output_throughput"`
	MeanTPOT     float64 `json:"mean_tpot_ms"`
	MedianTPOT   float64 `json:"median_tpot_ms"`
	MeanTTFT     float64 `json:"mean_ttft_ms"`
	MedianTTFT   float64 `json:"median_ttft_ms"`
}

// benchServe returns the command that has vLLM's own benchmark send random chat prompts,
// and a function that reads its result once it has ended.
func benchServe(b *testing.B, url, model string, flags ...string) (*exec.Cmd, func() benchResult) {
	file := filepath.Join(b.TempDir(), "result.json")
	cmd := rig.Python(b, "vllm", append([]string{
		"bench", "serve", "--base-url", url, "--backend", "openai-chat", "--endpoint", "/v1/chat/completions",
		"--model", rig.ModelDir(b), "--served-model-name", model, "--dataset-name", "random", "--ignore-eos",
		"--save-result", "--result-filename", file,
	}, flags...)...)
	return cmd, func() (result benchResult) {
		text, err := os.ReadFile(file)
		if err == nil {
			err = json.Unmarshal(text, &result)
		}
		if err != nil {
			b.Fatal(err)
		}
		return result
	}
}
