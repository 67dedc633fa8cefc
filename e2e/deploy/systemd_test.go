package deploy

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

func TestSystemdUnit(t *testing.T) {
	program, binary := rig.Tool(t, "systemd-analyze"), rig.Binary(t)
	unit := edit(t, read(t, "deploy/systemd/tpsproxy.service"), "/usr/local/bin/tpsproxy", binary)
	analyze := func(t *testing.T, unit string, args ...string) (string, error) {
		output, err := exec.Command(program, append(args, write(t, t.TempDir(), "tpsproxy.service", unit))...).CombinedOutput()
		return string(output), err
	}

	t.Run("is valid", func(t *testing.T) {
		// An unknown key is only a warning, so the output is the verdict.
		if output, err := analyze(t, unit, "verify"); err != nil || strings.Contains(output, "tpsproxy.service") {
			t.Errorf("%v\n%s", err, output)
		}
		if output, _ := analyze(t, edit(t, unit, "ProtectHome", "ProtectHone"), "verify"); !strings.Contains(output, "tpsproxy.service") {
			t.Errorf("a misspelt key passes:\n%s", output)
		}
	})

	t.Run("is hardened", func(t *testing.T) {
		exposure := []string{"security", "--offline=true", "--threshold=15"} // 1.5 of 10
		if output, err := analyze(t, unit, exposure...); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
		if _, err := analyze(t, edit(t, unit, "CapabilityBoundingSet=\n", ""), exposure...); err == nil {
			t.Error("a unit that keeps its capabilities passes")
		}
	})

	t.Run("has settings that the proxy takes", func(t *testing.T) {
		env := map[string]string{}
		for line := range strings.SplitSeq(unit, "\n") {
			if assignment, ok := strings.CutPrefix(line, "Environment="); ok {
				name, value, _ := strings.Cut(assignment, "=")
				env[name] = value
			}
		}
		checkSettings(t, binary, env)
	})
}
