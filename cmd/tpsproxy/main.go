// Command tpsproxy is a transparent reverse proxy that measures the token speed
// of an inference engine. Run it with -h for its commands and settings.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/server/handover"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A process is what a command has of the world outside it.
type process struct {
	environ        []string
	stdin          io.Reader
	stdout, stderr io.Writer
	// now is the clock of a sweep.
	now func() time.Time
	// signals starts to deliver SIGINT, SIGTERM and SIGHUP in place of their
	// default effect.
	signals func() <-chan os.Signal
	// upgrader starts to take SIGUSR2, and inherits the listeners of a process that got it.
	upgrader func() (*handover.Upgrader, error)
}

type command struct {
	name, summary string
	run           func(p *process, args []string) error
}

func commands() []command {
	return []command{
		{"demo", "run the proxy in front of a simulated engine, with traffic", runDemo},
		{"report", "describe the speed of the requests in files of records", runReport},
		{"sweep", "load an engine to find its capacity", runSweep},
		{"check", "print and validate the settings, and try each upstream", runCheck},
		{"healthcheck", "exit 0 if the proxy on this machine is alive", runHealthcheck},
		{"version", "print the version", runVersion},
	}
}

func main() {
	os.Exit(run(os.Args[1:], &process{
		environ: os.Environ(), stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, now: time.Now, upgrader: handover.New,
		signals: func() <-chan os.Signal {
			signal.Ignore(syscall.SIGPIPE) // a closed standard output must not stop traffic
			signals := make(chan os.Signal, 4)
			signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			return signals
		},
	}))
}

// run returns the exit status: 2 for a mistake in the call, 1 for a failure.
func run(args []string, p *process) int {
	err := dispatch(args, p)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	fmt.Fprintln(p.stderr, "tpsproxy:", format.Printable(err.Error())) // it may quote a file's name or a server
	if _, ok := errors.AsType[config.UsageError](err); ok {
		return 2
	}
	return 1
}

func dispatch(args []string, p *process) error {
	if len(args) == 0 {
		return runProxy(p, args)
	}
	name := args[0]
	switch {
	case name == "help":
		return dispatch(append(args[1:], "-h"), p)
	case name == "-version", name == "--version":
		name = "version"
	case strings.HasPrefix(name, "-"):
		return runProxy(p, args)
	}
	for _, c := range commands() {
		if c.name == name {
			return c.run(p, args[1:])
		}
	}
	return config.Usagef("there is no command %q; see tpsproxy -h", name)
}

// parseFlags reads a command's flags. On -h it has help write to standard
// output, and returns [flag.ErrHelp].
func parseFlags(flags *flag.FlagSet, args []string, p *process, help func(io.Writer)) error {
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(p.stdout)
		help(p.stdout)
	case err != nil:
		return config.Usagef("%w; see %s -h", err, flags.Name())
	}
	return err
}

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
