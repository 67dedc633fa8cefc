package main

import (
	"flag"
	"fmt"
	"io"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/demo"
	"github.com/tpsproxy/tpsproxy/internal/server"
)

func runProxy(p *process, args []string) error {
	cfg, err := loadSettings("tpsproxy", p, args, nil, func(w io.Writer) {
		fmt.Fprint(w, "tpsproxy forwards requests to an inference engine and measures their token speed.\n\n",
			"Usage:\n  tpsproxy -upstream URL [flags]\n  tpsproxy COMMAND [-h]\n\nCommands:\n")
		for _, c := range commands() {
			fmt.Fprintf(w, "  %-12s %s\n", c.name, c.summary)
		}
		config.WriteHelp(w, nil)
	})
	if err != nil {
		return err
	}
	process := p.forServer()
	if process.Upgrader, err = p.upgrader(); err != nil {
		return err
	}
	s, err := server.New(cfg, process)
	if err != nil {
		return err
	}
	return s.Serve(nil)
}

func runDemo(p *process, args []string) error {
	cfg, err := loadSettings("tpsproxy demo", p, args, demo.Defaults, func(w io.Writer) {
		fmt.Fprintln(w, "Usage: tpsproxy demo [flags]\n\n"+
			"Runs the proxy in front of a simulated engine and sends it traffic. The upstream setting is ignored.")
		config.WriteHelp(w, demo.Defaults)
	})
	if err != nil {
		return err
	}
	return demo.Run(cfg, p.forServer())
}

func runHealthcheck(p *process, args []string) error {
	cfg, err := loadSettings("tpsproxy healthcheck", p, args, nil, func(w io.Writer) {
		fmt.Fprintln(w, "Usage: tpsproxy healthcheck [-admin-listen ADDRESS]\n\n"+
			"Asks /healthz of the proxy at TPSPROXY_ADMIN_LISTEN, and exits 0 if it is alive.")
	})
	if err != nil {
		return err
	}
	return server.CheckHealth(cfg)
}

// loadSettings reads the flags of a command that takes every setting.
func loadSettings(name string, p *process, args []string, defaults config.Values, help func(io.Writer)) (*config.Settings, error) {
	values, flags := config.Values{}, flag.NewFlagSet(name, flag.ContinueOnError)
	values.DefineFlags(flags, config.All()...)
	if err := parseFlags(flags, args, p, help); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, config.Usagef("%q is not a flag: a command comes first, and a boolean is written -ask-usage=true", flags.Arg(0))
	}
	given, err := config.Gather(values, p.environ, defaults)
	if err != nil {
		return nil, err
	}
	return given.Parse()
}

func (p *process) forServer() server.Process {
	release, revision := build()
	return server.Process{Stdout: p.stdout, Stderr: p.stderr, Signals: p.signals(), Version: release, Revision: revision}
}
