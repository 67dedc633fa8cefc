package rig

import (
	"net"
	"path/filepath"
	"testing"
)

// StartSGLang runs SGLang on the CPU, with its plain PyTorch operators.
func StartSGLang(t testing.TB) *Engine {
	t.Helper()
	addr := FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	cmd := pythonCommand(t, Tool(t, "sglang"), "serve", "--model-path", ModelDir(t), "--served-model-name", SmolLM,
		"--host", host, "--port", port, "--device", "cpu", "--dtype", "float32", "--max-total-tokens", "4096",
		"--attention-backend", "torch_native", "--sampling-backend", "pytorch", "--disable-overlap-schedule",
		"--enable-cache-report", "--enable-metrics")
	cmd.Env = append(cmd.Env, "SGLANG_USE_CPU_ENGINE=1", "SGLANG_HOST_IP=127.0.0.1", "TORCHDYNAMO_DISABLE=1",
		"PYTHONPATH="+filepath.Join(Root(), "e2e", "internal", "rig", "sglang"), "PYTHONDONTWRITEBYTECODE=1",
		// PyTorch would otherwise listen on every interface, for processes to find each other.
		"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=file://"+filepath.Join(t.TempDir(), "rendezvous"))
	return startEngine(t, cmd, addr, SmolLM, "sglang:")
}
