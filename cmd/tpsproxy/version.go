package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version can be set with -ldflags "-X main.version=...".
var version string

// build returns the version and the commit that this binary was made from.
func build() (release, revision string) {
	release, revision = "devel", "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		if v := info.Main.Version; v != "" && v != "(devel)" {
			release = v
		}
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				revision = s.Value
			}
		}
	}
	if version != "" {
		release = version
	}
	return release, revision
}

func runVersion(p *process, _ []string) error {
	release, _ := build()
	_, err := fmt.Fprintf(p.stdout, "tpsproxy %s (%s, %s/%s)\n", release, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
