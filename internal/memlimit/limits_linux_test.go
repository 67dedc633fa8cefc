package memlimit

import (
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

func TestAUlimitLeavesWhatIsNotYetMapped(t *testing.T) {
	const room = 256 << 20
	if bytes, name := Available(); bytes <= room {
		t.Skipf("only %d bytes are left by %s", bytes, name)
	}
	self, err := procfs.Self()
	if err != nil {
		t.Fatal(err)
	}
	used, err := self.NewStatus()
	if err != nil {
		t.Fatal(err)
	}
	for flag, c := range map[string]struct {
		resource int
		used     uint64
	}{"ulimit -v": {syscall.RLIMIT_AS, used.VmSize}, "ulimit -d": {syscall.RLIMIT_DATA, used.VmData}} {
		var before syscall.Rlimit
		if err := syscall.Getrlimit(c.resource, &before); err != nil {
			t.Fatal(err)
		}
		if err := syscall.Setrlimit(c.resource, &syscall.Rlimit{Cur: c.used + room, Max: before.Max}); err != nil {
			t.Fatal(err)
		}
		bytes, name := Available()
		if err := syscall.Setrlimit(c.resource, &before); err != nil {
			t.Fatal(err)
		}
		// A thread that starts meanwhile may map 72 MiB.
		if bytes < room/4 || bytes > room*3/2 || !strings.Contains(name, flag) {
			t.Errorf("%s: got %d by %q, want about %d", flag, bytes, name, room)
		}
	}
}
