package memlimit

import (
	cgroup "github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/procfs"
)

// limits leaves out those that cannot be read.
func limits() (all []limit) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	self, err := proc.Self()
	if err != nil {
		return nil
	}
	used, err := self.NewStatus()
	if err != nil {
		return nil
	}
	if ulimit, err := self.Limits(); err == nil {
		all = append(all,
			limit{"the address-space limit (ulimit -v), less the gigabyte or more that Go reserves,", ulimit.AddressSpace, used.VmSize},
			limit{"the data limit (ulimit -d)", ulimit.DataSize, used.VmData})
	}
	// The cgroup's own figure of use includes cached files, which the kernel gives up.
	if bytes, err := cgroup.FromCgroup(); err == nil {
		all = append(all, limit{"the memory limit of the container or cgroup", bytes, used.VmRSS})
	}
	if machine, err := proc.Meminfo(); err == nil && machine.MemAvailableBytes != nil && machine.SwapFreeBytes != nil {
		all = append(all, limit{"the machine's free memory", *machine.MemAvailableBytes + *machine.SwapFreeBytes, 0})
	}
	return all
}
