package rig

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// PeakResidentMiB returns the most memory that the running program has had resident.
func (p *Process) PeakResidentMiB(t testing.TB) int64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		t.Fatal(err)
	}
	var kib int64
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscan(figure, &kib); err != nil {
		t.Fatalf("reading VmHWM: %v", err)
	}
	return kib >> 10
}
