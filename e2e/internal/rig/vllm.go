package rig

import (
	"net"
	"regexp"
	"strconv"
	"syscall"
	"testing"
)

// Speculation is vLLM's flag for drafting three tokens a step from the prompt.
const Speculation = `--speculative-config={"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":4}`

// StartVLLM runs vLLM on the CPU with the flags that the docs advise, and more.
func StartVLLM(t testing.TB, flags ...string) *Engine {
	t.Helper()
	return startVLLM(t, ModelDir(t), SmolLM, append([]string{
		"--max-model-len", "2048", "--enable-prompt-tokens-details", "--enable-per-request-metrics",
		"--enable-auto-tool-choice", "--tool-call-parser", "hermes",
	}, flags...)...)
}

// StartVLLMWithModel runs vLLM with Reranker or Whisper.
func StartVLLMWithModel(t testing.TB, model string) *Engine {
	t.Helper()
	return startVLLM(t, downloaded(t, model), model)
}

func startVLLM(t testing.TB, dir, model string, flags ...string) *Engine {
	t.Helper()
	addr := FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	cmd := Python(t, "vllm", append([]string{
		"serve", dir, "--served-model-name", model, "--host", host, "--port", port, "--dtype", "float32", "--enforce-eager",
	}, flags...)...)
	cmd.Env = append(cmd.Env, "VLLM_CPU_KVCACHE_SPACE=1", "VLLM_CPU_OMP_THREADS_BIND=nobind")
	return startEngine(t, cmd, addr, model, "vllm:")
}

// KillEngineCore kills the process that runs vLLM's model, and leaves its API server.
func KillEngineCore(t testing.TB, vllm *Engine) {
	t.Helper()
	found := regexp.MustCompile(`\(EngineCore pid=(\d+)\)`).FindStringSubmatch(vllm.Output())
	if found == nil {
		t.Fatal("vLLM has not logged its engine's process")
	}
	pid, _ := strconv.Atoi(found[1]) // it is digits
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}
