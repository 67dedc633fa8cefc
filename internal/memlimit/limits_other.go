//go:build !linux

package memlimit

func limits() []limit { return nil }
