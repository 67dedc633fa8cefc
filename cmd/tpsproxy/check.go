package main

import (
	"fmt"
	"io"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/server"
)

const checkHelp = `Usage: tpsproxy check [flags]

Prints the settings in force and where each came from, validates them, and tries each upstream.
It binds no port and changes no file, so it can run beside a live proxy.
The status is 0 if all is well, 1 if it found problems, and 2 for a bad setting.
`

func runCheck(p *process, args []string) error {
	cfg, err := loadSettings("tpsproxy check", p, args, nil, func(w io.Writer) {
		fmt.Fprint(w, checkHelp)
		config.WriteHelp(w, nil)
	})
	if err != nil {
		return err
	}
	return server.Check(cfg, p.stdout)
}
