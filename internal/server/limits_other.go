//go:build !unix

package server

func descriptorLimit() int { return maxDescriptors }
