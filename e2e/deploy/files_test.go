package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

const (
	rulesFile = "deploy/prometheus/rules.yml"
	p5Alert   = "TpsproxyP5SpeedLow"
)

func inRepo(path string) string { return filepath.Join(rig.Root(), path) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(inRepo(path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func write(t *testing.T, dir, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// edit replaces each old text with the new one after it. Every old text must be
// there, or a test would go on with a file that it had not changed.
func edit(t *testing.T, text string, oldNew ...string) string {
	t.Helper()
	for i := 0; i < len(oldNew); i += 2 {
		if !strings.Contains(text, oldNew[i]) {
			t.Fatalf("there is no %q to replace", oldNew[i])
		}
		text = strings.ReplaceAll(text, oldNew[i], oldNew[i+1])
	}
	return text
}

type rule struct {
	Record, Alert, Expr string
	Labels, Annotations map[string]string
}

func rules(t *testing.T) (all []rule) {
	t.Helper()
	var file struct{ Groups []struct{ Rules []rule } }
	if err := yaml.Unmarshal([]byte(read(t, rulesFile)), &file); err != nil {
		t.Fatal(err)
	}
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	return all
}

// onlyGroup returns a rules file with one of the shipped groups, which promtool runs faster than all.
func onlyGroup(t *testing.T, name string) string {
	t.Helper()
	const start = "\n  - name: "
	_, rest, found := strings.Cut(read(t, rulesFile), start+name+"\n")
	if !found {
		t.Fatalf("there is no group %s", name)
	}
	group, _, _ := strings.Cut(rest, start)
	return "groups:" + start + name + "\n" + group
}

// checkSettings starts the proxy with the given variables. It looks their names
// up first, because the proxy ignores those that it does not know.
func checkSettings(t *testing.T, binary string, env map[string]string, args ...string) (adminURL string) {
	t.Helper()
	help, admin := rig.Run(t, exec.Command(binary, "-help")), rig.FreeAddr(t)
	cmd := exec.Command(binary, append(args, "-listen", rig.FreeAddr(t), "-admin-listen", admin)...)
	cmd.Env = []string{}
	for name, value := range env {
		if strings.HasPrefix(name, "TPS") && !strings.Contains(help, ", "+name+"\n") {
			t.Errorf("%s is not a setting", name)
		}
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	rig.Start(t, cmd) // it dials no upstream until it has a request
	rig.AwaitOK(t, "http://"+admin+"/readyz")
	return "http://" + admin
}
