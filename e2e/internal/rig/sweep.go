package rig

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/ui/report"
)

// Sweep runs tpsproxy sweep, logs its progress, and returns its report.
func Sweep(t testing.TB, flags ...string) (result report.Report) {
	t.Helper()
	var progress bytes.Buffer
	cmd := exec.Command(Binary(t), append([]string{"sweep", "-format", "json"}, flags...)...)
	cmd.Stderr = &progress
	output, err := cmd.Output()
	if t.Log(progress.String()); err == nil {
		err = json.Unmarshal(output, &result)
	}
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return result
}
