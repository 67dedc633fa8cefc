package demo

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/internal/server"
)

// Defaults are the settings in which the demo differs from the proxy.
var Defaults = config.Values{
	"RECORDS":       "off",
	"LOG_LEVEL":     "warn",
	"DRAIN_TIMEOUT": "2s",
	"LABEL_HEADERS": "tenant=" + tenantHeader,
	"TARGET_TPS":    fmt.Sprint(targetTPS),
	"TARGET_GAP":    targetGap.String(),
	"CAPACITY_TPS":  fmt.Sprint(capacityTPS()),
}

const banner = `tpsproxy demo: the real proxy in front of a SIMULATED engine, with generated traffic.
The speeds are the simulation's and say nothing about this machine.

It stages an incident after %[4]g s, and then every %[5]g s: tenant batch's long prompts freeze the
other streams, then the engine is throttled, then a crowd queues. The live page says which it found.

  Live page  %[1]s/
  Metrics    %[1]s/metrics
  Try it     curl -N %[2]s/v1/chat/completions -H 'Content-Type: application/json' \
               -d '{"model":"%[3]s","stream":true,"messages":[{"role":"user","content":"Hello"}]}'

Ctrl-C stops it.
`

// Run serves until a signal. It replaces the upstream in cfg with a simulated engine.
func Run(cfg *config.Settings, p server.Process) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("starting the simulated engine: %w", err)
	}
	defer listener.Close()
	simulated := sim.New(engineConfig())
	engine := &http.Server{Handler: simulated, ReadHeaderTimeout: time.Minute}
	defer engine.Close()
	go func() { _ = engine.Serve(listener) }() // it ends with Close

	cfg.Upstream = []config.Upstream{{Name: "simulated", URL: &url.URL{Scheme: "http", Host: listener.Addr().String()}}}
	s, err := server.New(cfg, p)
	if err != nil {
		return err
	}
	out := p.Stdout
	if cfg.Records == "-" {
		out = p.Stderr
	}
	fmt.Fprintf(out, banner, s.AdminURL(), s.URL(), engineConfig().Models[0].Name, firstIncident.Seconds(), period.Seconds())

	// The peer is this process, whatever name its certificate is for.
	driver := load.NewDriver(s.URL(), "", &http.Transport{
		DisableCompression: true, MaxIdleConnsPerHost: 100, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	})
	ctx, cancel := context.WithCancel(context.Background())
	began := time.Now()
	var running sync.WaitGroup
	running.Go(func() { throttle(ctx, began, simulated.SlowDown) })
	running.Go(func() {
		driver.Run(ctx, workload(began))
		driver.Close()
	})
	return s.Serve(func() {
		cancel()
		running.Wait()
	})
}
