//go:build unix

package server

import "syscall"

// descriptorLimit returns the soft limit, which Go has raised to the hard one.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return maxDescriptors
	}
	return int(min(limit.Cur, maxDescriptors))
}
