package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/demo"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
)

var demoDefaults = map[string]string{
	"RECORDS":       "off",
	"LOG_LEVEL":     "warn",
	"DRAIN_TIMEOUT": "2s",
	"LABEL_HEADERS": "tenant=" + demo.TenantHeader,
	"TARGET_TPS":    fmt.Sprint(demo.TargetTPS),
	"CAPACITY_TPS":  fmt.Sprint(demo.CapacityTPS()),
}

const demoBanner = `tpsproxy demo: the real proxy in front of a SIMULATED engine, with generated traffic.
The speeds are the simulation's and say nothing about this machine.

  Live page  %[1]s/
  Metrics    %[1]s/metrics
  Try it     curl -N %[2]s/v1/chat/completions -H 'Content-Type: application/json' \
               -d '{"model":"%[3]s","stream":true,"messages":[{"role":"user","content":"Hello"}]}'

Ctrl-C stops it.
`

func runDemo(p *process, args []string) error {
	cfg, err := loadSettings("tpsproxy demo", p, args, demoDefaults, func(w io.Writer) {
		fmt.Fprintln(w, "Usage: tpsproxy demo [flags]\n\n"+
			"Runs the proxy in front of a simulated engine and sends it traffic. The upstream setting is ignored.")
		printSettings(w, demoDefaults)
	})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("starting the simulated engine: %w", err)
	}
	defer listener.Close()
	engine := &http.Server{Handler: sim.New(demo.Engine()), ReadHeaderTimeout: time.Minute}
	defer engine.Close()
	go func() { _ = engine.Serve(listener) }() // it ends with Close

	cfg.Upstream = upstreams{{"simulated", &url.URL{Scheme: "http", Host: listener.Addr().String()}}}
	signals := p.signals()
	s, err := newServer(cfg, p)
	if err != nil {
		return err
	}
	banner := p.stdout
	if cfg.Records == "-" {
		banner = p.stderr
	}
	fmt.Fprintf(banner, demoBanner, s.admin.url(), s.upstreams[0].url(), demo.Engine().Models[0].Name)

	// The peer is this process, whatever name its certificate is for.
	driver := load.NewDriver(s.upstreams[0].url(), "", &http.Transport{
		DisableCompression: true, MaxIdleConnsPerHost: 100, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	})
	ctx, cancel := context.WithCancel(context.Background())
	left := make(chan struct{})
	go func() {
		defer close(left)
		driver.Run(ctx, demo.Workload())
		driver.Close()
	}()
	return s.serve(signals, func() {
		cancel()
		<-left
	})
}
