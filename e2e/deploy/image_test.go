package deploy

import (
	"debug/elf"
	"encoding/json"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
)

// A buildah keeps its images in the test's own directory, and pulls none.
type buildah struct {
	t            *testing.T
	program, dir string
}

func (b buildah) command(args ...string) *exec.Cmd {
	cmd := exec.Command(b.program, append([]string{
		"--storage-driver", "vfs", "--root", filepath.Join(b.dir, "root"), "--runroot", filepath.Join(b.dir, "run"),
	}, args...)...)
	cmd.Env = append(os.Environ(), "BUILDAH_ISOLATION=chroot")
	return cmd
}

func (b buildah) run(args ...string) string {
	b.t.Helper()
	return strings.TrimSpace(rig.Run(b.t, b.command(args...)))
}

// makeBuilder stands in for the golang image. It has the given roots, and the
// returned flags mount this machine's toolchain and caches into it.
func (b buildah) makeBuilder(roots string) (buildFlags []string) {
	files := b.t.TempDir()
	write(b.t, files, "etc/ssl/certs/ca-certificates.crt", roots)
	write(b.t, files, "tmp/.keep", "")
	container := b.run("from", "scratch")
	b.run("copy", container, files, "/")
	b.run("config", "--env", "GOMODCACHE=/modules", "--env", "GOCACHE=/cache", "--env", "GOROOT=/usr/local/go",
		"--env", "GOPROXY=off", "--env", "GOTOOLCHAIN=local", container)
	b.run("commit", container, "localhost/builder")

	download := exec.Command("go", "mod", "download")
	download.Dir = rig.Root()
	rig.Run(b.t, download)
	dirs := strings.Split(rig.Run(b.t, exec.Command("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE")), "\n")
	return []string{
		"--build-arg", "GO_IMAGE=localhost/builder",
		"--build-arg", "BUILDPLATFORM=linux/" + runtime.GOARCH, // buildah 1.28 does not set it for FROM
		"-v", dirs[0] + ":/usr/local/go:ro", "-v", dirs[1] + ":/modules:ro", "-v", dirs[2] + ":/cache",
	}
}

func TestImage(t *testing.T) {
	b := buildah{t, rig.Tool(t, "buildah"), t.TempDir()}
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("mounting an image needs root: run the test under buildah unshare")
	}
	// The engine's certificate is the image's only root, so a request that gets
	// through shows that the roots are where Go looks for them.
	engine := httptest.NewTLSServer(sim.New(sim.Config{Slots: 1, PrefillTPS: 1000, Models: []sim.Model{{Name: model, Step: 5 * time.Millisecond}}}))
	defer engine.Close()
	flags := b.makeBuilder(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: engine.Certificate().Raw})))

	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		t.Run(arch, func(t *testing.T) {
			b, image := buildah{t, b.program, b.dir}, "localhost/tpsproxy:"+arch
			flags := flags
			if arch != runtime.GOARCH {
				// This binary is never run, so it can reuse the packages that "make cross" compiled.
				flags = slices.Concat(flags, []string{"--build-arg", "GOFLAGS='-gcflags=all=-N -l -dwarf=false'"})
			}
			b.run(slices.Concat([]string{
				"build", "--pull-never", "--format", "docker", "--platform", "linux/" + arch, "--build-arg", "VERSION=1.2.3", "-t", image,
			}, flags, []string{rig.Root()})...)
			config := b.inspect(image, arch)
			container := b.run("from", "--quiet", "--pull-never", "--arch", arch, image)
			checkStatic(t, filepath.Join(b.run("mount", container), config.Entrypoint[0]), machine)
			if arch == runtime.GOARCH {
				b.checkServes(container, config, engine.URL)
			}
		})
	}
}

type imageConfig struct {
	Env, Entrypoint []string
	Healthcheck     struct{ Test []string }
}

func (b buildah) inspect(image, arch string) imageConfig {
	var info struct {
		Docker struct {
			Architecture string
			Config       imageConfig
		}
	}
	if err := json.Unmarshal([]byte(b.run("inspect", "--type", "image", image)), &info); err != nil {
		b.t.Fatal(err)
	}
	config := info.Docker.Config
	if info.Docker.Architecture != arch {
		b.t.Fatalf("the image is for %s, want %s", info.Docker.Architecture, arch)
	}
	if len(config.Entrypoint) != 1 {
		b.t.Fatalf("the entrypoint is %q, want the binary alone", config.Entrypoint)
	}
	if test := config.Healthcheck.Test; len(test) < 2 || test[0] != "CMD" {
		b.t.Fatalf("the health check is %q, want CMD and a command", test)
	}
	for _, want := range []string{"TPSPROXY_LISTEN=:8090", "TPSPROXY_ADMIN_LISTEN=:8091"} {
		if !slices.Contains(config.Env, want) {
			b.t.Fatalf("the environment %q lacks %s", config.Env, want)
		}
	}
	return config
}

func checkStatic(t *testing.T, path string, machine elf.Machine) {
	binary, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if binary.Machine != machine {
		t.Errorf("the binary is for %s, want %s", binary.Machine, machine)
	}
	if binary.Section(".interp") != nil {
		t.Error("the binary is not static: it has an .interp section")
	}
	if info, err := os.Stat(path); err == nil {
		t.Logf("the binary has %.1f MB", float64(info.Size())/1e6)
	}
}

func (b buildah) checkServes(container string, config imageConfig, engine string) {
	t, listen, admin, out := b.t, rig.FreeAddr(b.t), rig.FreeAddr(b.t), b.t.TempDir()
	if err := os.Chmod(out, 0o777); err != nil {
		t.Fatal(err)
	}
	// A chroot shares this machine's network, so the listeners move to loopback.
	inside := func(command ...string) *exec.Cmd {
		return b.command(append([]string{
			"run", "-v", out + ":/out", "-e", "TPSPROXY_RECORDS=/out/records.jsonl", "-e", "TPSPROXY_UPSTREAM=" + engine,
			"-e", "TPSPROXY_LISTEN=" + listen, "-e", "TPSPROXY_ADMIN_LISTEN=" + admin, container, "--",
		}, command...)...)
	}
	if version := rig.Run(t, inside(config.Entrypoint[0], "version")); !strings.Contains(version, "tpsproxy 1.2.3 ") {
		t.Errorf("the version is %q, want 1.2.3", version)
	}
	healthcheck := config.Healthcheck.Test[1:]
	if inside(healthcheck...).Run() == nil {
		t.Error("the health check passes with no proxy")
	}

	proxy := rig.Proxy{Process: rig.Start(t, inside(config.Entrypoint...)), RecordsFile: filepath.Join(out, "records.jsonl")}
	rig.AwaitOK(t, "http://"+admin+"/readyz")
	rig.Run(t, inside(healthcheck...))
	driver := load.NewDriver("http://"+listen, "", nil)
	defer driver.Close()
	if err := driver.Send(t.Context(), load.Request{Model: model, Messages: load.Messages("", "Hello"), MaxTokens: 20}); err != nil {
		t.Fatal(err)
	}
	if r := proxy.Records(t, 1)[0]; r.Outcome != "ok" || !pointsTo(r.OutputTokens, 20) {
		line, _ := json.Marshal(r)
		t.Errorf("the record is %s, want outcome ok and 20 output tokens", line)
	}
	info, err := os.Stat(proxy.RecordsFile)
	if err != nil {
		t.Fatal(err)
	}
	if user := info.Sys().(*syscall.Stat_t).Uid; user != 65532 {
		t.Errorf("the proxy runs as user %d, want 65532", user)
	}
}
