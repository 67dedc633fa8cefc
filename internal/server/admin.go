package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"io"
	"net/http"
	"net/http/pprof"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/server/listener"
	"github.com/tpsproxy/tpsproxy/internal/ui/live"
)

// serveAdmin connects the admin socket to what is for operators. It must be called once
// the upstreams' listeners are bound, and before they serve.
func (s *Server) serveAdmin() {
	s.admin.server = s.newListener(s.admin.socket, listener.Config{
		Handler: s.withProbes(requireToken(s.cfg.AdminToken, s.adminRoutes())), Context: context.Background(),
		MaxConnections: s.limits.admin, MaxExcess: s.limits.excessAdmin,
		OverLimit: s.withProbes(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			s.limitedLog.Warn("an admin request was refused, for lack of connections")
			http.Error(w, "too many connections", http.StatusServiceUnavailable)
		})),
	})
}

func (s *Server) adminRoutes() http.Handler {
	guarded := http.NewServeMux()
	guarded.Handle("GET /", queued(s.livePage()))
	guarded.Handle("GET /metrics", queued(promhttp.HandlerFor(s.registry(), promhttp.HandlerOpts{
		EnableOpenMetrics: true, // for exemplars
		ErrorHandling:     promhttp.ContinueOnError,
		CoalesceGather:    true,
	})))
	if s.cfg.Pprof {
		guarded.HandleFunc("GET /debug/pprof/", pprof.Index)
		guarded.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		guarded.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return guarded
}

func (s *Server) withProbes(rest http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", rest)
	mux.Handle("GET /healthz", probe(func() bool { return true }))
	// Readiness must not depend on the upstream: a sidecar starts before its engine.
	mux.Handle("GET /readyz", probe(s.ready.Load))
	return mux
}

func (s *Server) livePage() http.Handler {
	var upstreams []live.Upstream
	for _, u := range s.upstreams {
		upstreams = append(upstreams, live.Upstream{Meter: u.meter, URL: u.url(), CapacityTPS: s.cfg.Capacities()[u.upstream.Name]})
	}
	return live.New(upstreams, time.Now)
}

func (s *Server) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		s.metrics,
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "tpsproxy_build_info", Help: "Always 1, with the build in its labels.",
			ConstLabels: prometheus.Labels{"version": s.process.Version, "revision": s.process.Revision, "goversion": runtime.Version()},
		}, func() float64 { return 1 }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "tpsproxy_records_dropped_total", Help: "Records that could not be written. The metrics still count them.",
		}, func() float64 { return float64(s.droppedRecords()) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "tpsproxy_paused_seconds_total", Help: "Time for which the proxy's own process was held up.",
		}, func() float64 { return s.pauses.Total().Seconds() }),
	)
	s.certificate.register(registry)
	return registry
}

func probe(passes func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if !passes() {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}

// requireToken takes the token as a bearer token or, for a browser, as the
// password of any user.
func requireToken(token string, next http.Handler) http.Handler {
	if token == "" {
		return next
	}
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, _ := r.BasicAuth()
		if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
			given = strings.TrimSpace(rest)
		}
		if got := sha256.Sum256([]byte(given)); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="tpsproxy"`)
			http.Error(w, "the admin token is needed, as a bearer token or a password", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// CheckHealth asks /healthz of the proxy with these settings on this machine. It is
// for an image that has no curl.
func CheckHealth(cfg *config.Settings) error {
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + localAddress(string(cfg.AdminListen)) + "/healthz")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("/healthz answered %s", reply.Status)
	}
	return nil
}
