// Package server runs the proxy as a service. It connects package proxy to a meter
// for each upstream (upstream.go), serves the admin routes (admin.go), and starts
// and stops it all (lifecycle.go).
package server

import (
	"context"
	"io"
	"os"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/linewriter"
	"github.com/tpsproxy/tpsproxy/internal/server/handover"
	"github.com/tpsproxy/tpsproxy/internal/server/pause"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/proxy"
)

// A Process is what a server has of the program that runs it.
type Process struct {
	Stdout, Stderr io.Writer
	// Signals delivers SIGINT, SIGTERM and SIGHUP.
	Signals           <-chan os.Signal
	Version, Revision string
	// Upgrader is nil if the program cannot be replaced while it runs.
	Upgrader *handover.Upgrader
}

// A Server is the running proxy: a listener for each upstream, and what they share.
type Server struct {
	cfg     *config.Settings
	process Process
	// limitedLog is for what can happen on every request.
	log, limitedLog *zap.Logger
	logs            *linewriter.Writer
	records         *linewriter.Writer // nil if they are off
	pauses          *pause.Watchdog
	parts
	limits connectionLimits

	upstreams []*upstreamServer
	admin     httpListener

	ready          atomic.Bool
	activeRequests atomic.Int64 // requests, tunnels included
	// requestContext is every request's context. cancelRequests ends those still running.
	requestContext context.Context
	cancelRequests context.CancelCauseFunc
}

// New binds every listener, and serves nothing yet.
func New(cfg *config.Settings, p Process) (*Server, error) {
	s := &Server{cfg: cfg, process: p, logs: linewriter.New(p.Stderr, func(error) {})}
	s.log = newLogger(s.logs, cfg.LogLevel, terminal.Is(p.Stderr))
	s.limitedLog = rateLimited(s.log)
	s.requestContext, s.cancelRequests = context.WithCancelCause(context.Background())
	s.logUnknown()
	if err := s.setUp(); err != nil {
		s.close()
		return nil, err
	}
	s.logSettings()
	s.logLimits()
	s.certificate.watch(s.requestContext, s.log)
	return s, nil
}

func (s *Server) setUp() (err error) {
	cfg := s.cfg
	if s.parts, err = validate(cfg); err != nil {
		return err
	}
	s.limits = limitConnections(descriptorLimit(), len(cfg.Upstream), int(cfg.MaxConnections))
	if err := s.openRecords(); err != nil {
		return cfg.Invalid("RECORDS", err)
	}

	s.pauses = pause.Watch(s.requestContext, func() bool { return s.activeRequests.Load() > 0 })
	for _, upstream := range cfg.Upstream {
		measuring := cfg.Meter(upstream.Name, s.tokenizer)
		measuring.Paused = s.pauses.Between
		u := &upstreamServer{upstream: upstream, meter: meter.New(measuring)}
		s.observe(u)
		if u.proxy, err = proxy.New(s.proxyConfig(u, s.toUpstreams)); err != nil {
			return cfg.Invalid("UPSTREAM", err)
		}
		s.upstreams = append(s.upstreams, u)
	}
	if err := s.bind(); err != nil {
		return err
	}
	for _, u := range s.upstreams {
		s.serveUpstream(u)
	}
	s.serveAdmin()
	return nil
}

func (s *Server) openRecords() (err error) {
	dropped := func(err error) { s.limitedLog.Error("records are being dropped", zap.Error(err)) }
	switch {
	case recordsOff(s.cfg):
	case s.cfg.Records == "-":
		s.records = linewriter.New(s.process.Stdout, dropped)
	default:
		s.records, err = linewriter.Open(s.cfg.Records, dropped)
	}
	return err
}

func (s *Server) droppedRecords() int64 {
	if s.records == nil {
		return 0
	}
	return s.records.Dropped()
}
