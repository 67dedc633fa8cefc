// Package rig starts the real programs that end-to-end tests need, on loopback,
// and stops them when the test ends.
package rig

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

// Root returns the top of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Tool returns the path of a program, from those that .ci/tools installs or
// else from PATH. A missing one skips the test, except in CI, where it fails it.
func Tool(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("TPSPROXY_TOOLS")
	if cache, err := os.UserCacheDir(); dir == "" && err == nil {
		dir = filepath.Join(cache, "tpsproxy-tools")
	}
	if found, _ := filepath.Glob(filepath.Join(dir, "*", "bin", name)); len(found) > 0 {
		return found[0]
	}
	path, err := exec.LookPath(name)
	if err != nil {
		notInstalled(t, name)
	}
	return path
}

func notInstalled(t testing.TB, name string) {
	t.Helper()
	stop := t.Skipf
	if os.Getenv("CI") != "" {
		stop = t.Fatalf
	}
	stop("%s is not installed: run .ci/tools", name)
}

// Build compiles a package, given from the directory of its module, and returns
// the program.
func Build(t testing.TB, module, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), filepath.Base(pkg))
	build := exec.Command("go", "build", "-o", program, pkg)
	build.Dir, build.Env = filepath.Join(Root(), module), append(os.Environ(), "CGO_ENABLED=0")
	Run(t, build)
	return program
}

// Run returns a command's output, and fails the test if the command fails.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// Eventually polls until check returns nil, and fails the test with its last
// error after the timeout. It is for programs that offer nothing to wait on.
func Eventually(t testing.TB, timeout time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", timeout, err)
		}
	}
}

var client = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// Get returns the body of a reply, which must be a 200.
func Get(url string) (string, error) {
	reply, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %.300s", url, reply.Status, body)
	}
	return string(body), err
}

// AwaitOK waits until url answers 200.
func AwaitOK(t testing.TB, url string) {
	t.Helper()
	Eventually(t, 2*time.Minute, func() error {
		_, err := Get(url)
		return err
	})
}
