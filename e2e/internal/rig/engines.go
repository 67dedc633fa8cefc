package rig

import (
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
)

// TinyModel is the name under which the real engines serve e2e/tinymodel.
const TinyModel = "tiny"

func writeTinyModel(t testing.TB) (dir string) {
	t.Helper()
	dir = t.TempDir()
	Run(t, exec.Command(Build(t, "e2e", "./tinymodel"), "-o", filepath.Join(dir, "tiny.gguf")))
	return dir
}

// StartLlamaCpp runs llama-server with so many slots, and returns its URL.
func StartLlamaCpp(t testing.TB, slots int, flags ...string) string {
	t.Helper()
	return StartLlamaCppProcess(t, slots, flags...).URL
}

// StartLlamaCppProcess is StartLlamaCpp for a test that signals the engine.
func StartLlamaCppProcess(t testing.TB, slots int, flags ...string) *Engine {
	t.Helper()
	program, addr := Tool(t, "llama-server"), FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	process := Start(t, exec.Command(program, append([]string{
		"-m", filepath.Join(writeTinyModel(t), "tiny.gguf"), "--alias", TinyModel,
		"--host", host, "--port", port, "-t", "1", "-np", strconv.Itoa(slots), "-c", strconv.Itoa(max(4096, 512*slots)),
		"--metrics", "--offline", "--no-ui",
	}, flags...)...))
	AwaitOK(t, "http://"+addr+"/health")
	return &Engine{process, "http://" + addr, TinyModel, "llamacpp:"}
}

// StartOllama runs Ollama and returns its URL.
func StartOllama(t testing.TB) string {
	t.Helper()
	program, addr, dir := Tool(t, "ollama"), FreeAddr(t), writeTinyModel(t)
	ollama := func(args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "HOME="+dir, "OLLAMA_HOST="+addr, "OLLAMA_NO_CLOUD=1", "OLLAMA_MODELS="+filepath.Join(dir, "models"))
		return cmd
	}
	Start(t, ollama("serve"))
	AwaitOK(t, "http://"+addr+"/api/version")
	Run(t, ollama("create", TinyModel, "-f", "tiny.Modelfile"))
	return "http://" + addr
}

// StartSimulation serves the simulated engine in this process.
func StartSimulation(t testing.TB, cfg sim.Config) (engine *sim.Engine, url string) {
	t.Helper()
	engine = sim.New(cfg)
	server := httptest.NewServer(engine)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return engine, server.URL
}
