// Package testpaths runs a package's tests on the fast path and on the portable one.
// With TEST_FAST_PATH set to true or false, they run on one.
package testpaths

import (
	"fmt"
	"os"
	"testing"
)

// The choice is in the environment, so that a test that starts itself again keeps it.
const variable = "TEST_FAST_PATH"

// Fast reports whether the running test is for the fast path, which is the default.
func Fast() bool { return os.Getenv(variable) != "false" }

// Both is the tests of a package, for TestMain to run.
type Both struct{ M *testing.M }

// Run returns the exit status.
func (b Both) Run() int {
	if os.Getenv(variable) != "" {
		return b.M.Run()
	}
	for _, fast := range []string{"true", "false"} {
		if err := os.Setenv(variable, fast); err != nil {
			panic(err)
		}
		if status := b.M.Run(); status != 0 {
			fmt.Printf("with %s=%s\n", variable, fast)
			return status
		}
	}
	return 0
}
