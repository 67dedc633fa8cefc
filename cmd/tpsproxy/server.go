package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/zap"

	"github.com/tpsproxy/tpsproxy/internal/admin"
	"github.com/tpsproxy/tpsproxy/internal/linewriter"
	"github.com/tpsproxy/tpsproxy/internal/server/askusage"
	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/meter/prom"
	"github.com/tpsproxy/tpsproxy/proxy"
	"github.com/tpsproxy/tpsproxy/tokenize"
)

const (
	maxHeaderBytes = 256 << 10
	// clientIdleTimeout outlasts the pools of SDKs and load balancers, so that
	// they close first and never send into a closing connection.
	clientIdleTimeout = 15 * time.Minute
)

func runProxy(p *process, args []string) error {
	cfg, err := loadSettings("tpsproxy", p, args, nil, printHelp)
	if err != nil {
		return err
	}
	signals := p.signals()
	s, err := newServer(cfg, p)
	if err != nil {
		return err
	}
	return s.serve(signals, nil)
}

// A server is the running product: a lane for each upstream, and what they share.
type server struct {
	cfg *settings
	// limitedLog is for what can happen on every request.
	log, limitedLog *zap.Logger
	logs            *linewriter.Writer
	records         *linewriter.Writer // nil if they are off
	metrics         *prom.Collector

	upstreams []*upstreamServer
	admin     endpoint

	ready          atomic.Bool
	activeRequests atomic.Int64 // requests, tunnels included
	// requestContext is every request's context. cut ends those still running.
	requestContext context.Context
	cancelRequests context.CancelCauseFunc
}

// A upstreamServer is the way from one listener to one upstream.
type upstreamServer struct {
	endpoint
	upstream upstream
	meter    *meter.Meter
	proxy    *proxy.Proxy
}

type endpoint struct {
	listener net.Listener
	http     *http.Server
	secure   bool
}

// newServer binds every listener, and serves nothing yet.
func newServer(cfg *settings, p *process) (*server, error) {
	s := &server{cfg: cfg, logs: linewriter.New(p.stderr, func(error) {})}
	s.log = newLogger(s.logs, cfg.LogLevel, isTerminal(p.stderr))
	s.limitedLog = rateLimited(s.log)
	s.requestContext, s.cancelRequests = context.WithCancelCause(context.Background())
	if err := s.setUp(p); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *server) setUp(p *process) error {
	cfg := s.cfg
	if err := cfg.checkUpstreams(); err != nil {
		return err
	}
	tokenizer, err := tokenize.New(strings.ToLower(cfg.Tokenizer))
	if err != nil {
		return cfg.invalid("TOKENIZER", err)
	}
	s.metrics, err = prom.New(prom.Config{
		MaxModels: int(cfg.MaxModels), Labels: cfg.LabelHeaders.names, CapacityTPS: cfg.capacities(),
	})
	if err != nil {
		return cfg.invalid("LABEL_HEADERS", err)
	}
	toClients, err := cfg.listenerTLS()
	if err != nil {
		return err
	}
	toUpstreams, err := cfg.upstreamTLS()
	if err != nil {
		return err
	}
	if err := s.openRecords(p); err != nil {
		return cfg.invalid("RECORDS", err)
	}

	for _, u := range cfg.Upstream {
		l := &upstreamServer{upstream: u, meter: meter.New(cfg.meter(u.name, tokenizer))}
		if l.proxy, err = proxy.New(s.proxyConfig(l, toUpstreams)); err != nil {
			return cfg.invalid("UPSTREAM", err)
		}
		l.http, l.secure = s.upstreamHTTPServer(l, toClients.Clone()), toClients != nil
		s.upstreams = append(s.upstreams, l)
	}
	if err := s.bind(); err != nil {
		return err
	}
	s.admin.http = s.httpServer(admin.Handler(admin.Config{
		Metrics: s.registry(), Ready: s.ready.Load, Page: s.page(), Token: cfg.AdminToken, Pprof: cfg.Pprof,
	}))
	return nil
}

func (cfg *settings) meter(upstream string, tokenizer *tokenize.Counter) meter.Config {
	host, _ := os.Hostname() // without one, records have no instance
	return meter.Config{
		Upstream: upstream, Instance: cmp.Or(cfg.Instance, host),
		Targets: func(model string) meter.Targets {
			return meter.Targets{OutputTPS: float64(cfg.TargetTPS.get(model)), TTFT: time.Duration(cfg.TargetTTFT.get(model))}
		},
		StallAfter: time.Duration(cfg.StallAfter), LabelHeaders: cfg.LabelHeaders.headers,
		CountTokens: tokenizer.Count, CommonTokenizer: cfg.CommonTokenizer,
	}
}

// proxyConfig connects a lane's meter to its consumers, and describes its proxy.
func (s *server) proxyConfig(l *upstreamServer, secure *tls.Config) proxy.Config {
	which := zap.String("upstream", l.upstream.name)
	lost := func(err error) { s.limitedLog.Warn("a measurement was lost", which, zap.Error(err)) }
	lostOutside := func(err error) {
		s.metrics.CountError(err)
		lost(err)
	}
	cfg := proxy.Config{
		Upstream: l.upstream.url, PreserveHost: s.cfg.PreserveHost, TLS: secure,
		Tap:             func(r *http.Request, at time.Time) proxy.Tap { return l.meter.Begin(r, at) },
		OnUpstreamError: func(err error) { s.limitedLog.Error("the upstream failed", which, zap.Error(err)) },
		OnTapPanic:      lostOutside,
	}

	if s.cfg.AskUsage {
		asker := &askusage.Asker{OnRefusal: func() {
			s.log.Warn("the upstream refuses to be asked for usage, so counts stay estimates", which)
		}}
		cfg.Edit = asker.Edit
		l.meter.Observe(meter.Observer{Uncounted: asker.Uncounted})
	} else {
		hint := sync.OnceFunc(func() {
			s.log.Info("the upstream sends no token counts unless asked, so they are estimated; "+
				"set TPSPROXY_ASK_USAGE=true for exact ones", which)
		})
		l.meter.Observe(meter.Observer{Uncounted: func(endpoint string) {
			if askusage.CanAsk(endpoint) {
				hint()
			}
		}})
	}
	s.metrics.Watch(l.meter)
	l.meter.Observe(meter.Observer{Error: lost})
	if s.records != nil {
		l.meter.Observe(meter.Observer{Record: func(r *meter.Record) {
			if err := json.NewEncoder(s.records).Encode(r); err != nil {
				lostOutside(err)
			}
		}})
	}
	return cfg
}

func (s *server) openRecords(p *process) (err error) {
	dropped := func(err error) { s.limitedLog.Error("records are being dropped", zap.Error(err)) }
	switch strings.ToLower(s.cfg.Records) {
	case "off", "false", "none":
	case "-":
		s.records = linewriter.New(p.stdout, dropped)
	default:
		s.records, err = linewriter.Open(s.cfg.Records, dropped)
	}
	return err
}

func (s *server) httpServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: time.Duration(s.cfg.HeaderTimeout),
		IdleTimeout:       clientIdleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          log.New(httpErrors{s.limitedLog}, "", 0),
	}
}

func (s *server) upstreamHTTPServer(l *upstreamServer, secure *tls.Config) *http.Server {
	server := s.httpServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.activeRequests.Add(1)
		defer s.activeRequests.Add(-1)
		l.proxy.ServeHTTP(w, r)
	}))
	server.TLSConfig, server.DisableGeneralOptionsHandler = secure, true
	server.BaseContext = func(net.Listener) context.Context { return s.requestContext }
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(secure != nil)
	server.Protocols.SetUnencryptedHTTP2(secure == nil)
	// A gateway may put all of its streams on one connection.
	server.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 10_000}
	return server
}

func (s *server) registry() *prometheus.Registry {
	release, revision := build()
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		s.metrics,
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "tpsproxy_build_info", Help: "Always 1, with the build in its labels.",
			ConstLabels: prometheus.Labels{"version": release, "revision": revision, "goversion": runtime.Version()},
		}, func() float64 { return 1 }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "tpsproxy_records_dropped_total", Help: "Records that could not be written. The metrics still count them.",
		}, func() float64 { return float64(s.droppedRecords()) }),
	)
	return registry
}

func (s *server) droppedRecords() int64 {
	if s.records == nil {
		return 0
	}
	return s.records.Dropped()
}
