package deploy

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

type service struct {
	Command     []string
	Environment map[string]string
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
	Volumes []struct{ Type, Source string }
}

// compose returns the services of compose.yaml with a variant laid over it.
func compose(t *testing.T, variant string) (map[string]service, error) {
	t.Helper()
	dir := t.TempDir()
	cmd := exec.Command(rig.Tool(t, "docker-compose"), "-f", "compose.yaml")
	if variant != "" {
		cmd.Args = append(cmd.Args, "-f", variant)
	}
	cmd.Args = append(cmd.Args, "config", "--format", "json")
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = inRepo("deploy/compose"), &stderr
	cmd.Env = []string{"HOME=" + dir, "MODEL_FILE=" + write(t, dir, "model.gguf", ""), "TPSPROXY_UPSTREAM=http://127.0.0.1:8000"}
	text, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, &stderr)
	}
	var project struct{ Services map[string]service }
	err = json.Unmarshal(text, &project)
	return project.Services, err
}

func mustCompose(t *testing.T, variant string) map[string]service {
	t.Helper()
	services, err := compose(t, variant)
	if err != nil {
		t.Fatal(err)
	}
	return services
}

func TestComposeFiles(t *testing.T) {
	files, _ := filepath.Glob(inRepo("deploy/compose/*.yaml"))
	if len(files) == 0 {
		t.Fatal("no Compose files")
	}
	binary := rig.Binary(t)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			variant := strings.TrimPrefix(filepath.Base(file), "compose.yaml")
			services := mustCompose(t, variant)
			for name, s := range services {
				for _, port := range s.Ports {
					if port.HostIP != "127.0.0.1" {
						t.Errorf("%s publishes a port on %q", name, port.HostIP)
					}
				}
				for _, volume := range s.Volumes {
					if _, err := os.Stat(volume.Source); volume.Type == "bind" && err != nil {
						t.Errorf("%s mounts a missing file: %v", name, err)
					}
				}
			}
			proxy := services["tpsproxy"]
			if slices.Contains(proxy.Command, "demo") != (variant == "") {
				t.Errorf("the proxy's command is %q, want demo in it only with no variant", proxy.Command)
			}
			checkSettings(t, binary, proxy.Environment, proxy.Command...)
		})
	}
}

func TestComposeRefusesAMisspeltField(t *testing.T) {
	misspelt := edit(t, read(t, "deploy/compose/vllm.yaml"), "shm_size", "shm_sise")
	if _, err := compose(t, write(t, t.TempDir(), "vllm.yaml", misspelt)); err == nil || !strings.Contains(err.Error(), "shm_sise") {
		t.Errorf("got %v, want an error that names shm_sise", err)
	}
}

func TestComposeAsksVLLMForCounts(t *testing.T) {
	services := mustCompose(t, "vllm.yaml")
	if got := services["tpsproxy"].Environment["TPSPROXY_ASK_USAGE"]; got != "true" {
		t.Errorf("TPSPROXY_ASK_USAGE is %q, want true", got)
	}
	if command, want := services["engine"].Command, "--enable-prompt-tokens-details"; !slices.Contains(command, want) {
		t.Errorf("the engine's command %q lacks %s", command, want)
	}
}

func TestComposeUsesLlamaCppsFlags(t *testing.T) {
	help := strings.Fields(rig.Run(t, exec.Command(rig.Tool(t, "llama-server"), "--help")))
	command := mustCompose(t, "llamacpp.yaml")["engine"].Command
	for _, arg := range command {
		if strings.HasPrefix(arg, "--") && !slices.Contains(help, arg) {
			t.Errorf("llama-server has no %s", arg)
		}
	}
	if !slices.Contains(command, "--metrics") {
		t.Errorf("the engine is scraped, but its command %q lacks --metrics", command)
	}
}
