package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"
)

// The names under which vLLM and SGLang serve the models that .ci/tools downloads.
const (
	SmolLM   = "smollm2"  // SmolLM2-135M-Instruct
	Reranker = "reranker" // ms-marco-MiniLM-L6-v2, a cross-encoder
	Whisper  = "whisper"  // whisper-tiny
)

// ModelDir returns the directory that holds SmolLM.
func ModelDir(t testing.TB) string {
	t.Helper()
	return downloaded(t, "model")
}

func downloaded(t testing.TB, name string) (dir string) {
	t.Helper()
	dir = filepath.Join(filepath.Dir(Tool(t, "vllm")), "..", name)
	if _, err := os.Stat(filepath.Join(dir, ".complete")); err != nil {
		notInstalled(t, dir)
	}
	return dir
}

// Python returns a command for a program of vLLM's Python environment.
func Python(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	return pythonCommand(t, filepath.Join(filepath.Dir(Tool(t, "vllm")), program), args...)
}

// pythonCommand stays on loopback, reports nothing, and leaves a core for the
// proxy and the clients.
func pythonCommand(t testing.TB, path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Env = append(os.Environ(),
		"VLLM_NO_USAGE_STATS=1", "DO_NOT_TRACK=1", "HF_HUB_DISABLE_TELEMETRY=1", "HF_HUB_OFFLINE=1",
		"VLLM_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo", "XDG_CACHE_HOME="+t.TempDir(), "OMP_NUM_THREADS=1")
	return cmd
}

// An Engine is a running vLLM, SGLang or llama.cpp.
type Engine struct {
	*Process
	URL, Model   string
	metricPrefix string
}

func startEngine(t testing.TB, cmd *exec.Cmd, addr, model, metricPrefix string) *Engine {
	t.Helper()
	e := &Engine{Start(t, cmd), "http://" + addr, model, metricPrefix}
	Eventually(t, 5*time.Minute, func() error {
		select {
		case <-e.exited:
			t.Fatalf("%s did not start: %v", cmd.Path, e.err)
		default:
		}
		_, err := Get(e.URL + "/health")
		return err
	})
	return e
}

// Metric returns the sum of a metric of the engine's own, named without its prefix.
func (e *Engine) Metric(t testing.TB, name string) int {
	t.Helper()
	text, err := Get(e.URL + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	return int(Sum(t, text, e.metricPrefix+name))
}

// Sum adds up the series of one metric in a scrape. There must be one.
func Sum(t testing.TB, scrape, name string) (sum float64) {
	t.Helper()
	series := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(name)+`\{.*\} (\S+)$`).FindAllStringSubmatch(scrape, -1)
	if series == nil {
		t.Fatalf("the scrape has no %s", name)
	}
	for _, s := range series {
		value, err := strconv.ParseFloat(s[1], 64)
		if err != nil {
			t.Fatal(err)
		}
		sum += value
	}
	return sum
}
