// Package admin serves what is for operators: metrics, probes, the live page
// and, on request, profiles.
package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"io"
	"net/http"
	"net/http/pprof"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Config describes the admin routes.
type Config struct {
	Metrics prometheus.Gatherer
	// Ready says whether the proxy wants new requests. It must not depend on the
	// upstream: a sidecar starts before its engine.
	Ready func() bool
	// Page serves every path that is not another route's.
	Page http.Handler
	// Token, if set, guards all but the probes.
	Token string
	Pprof bool
}

// Handler returns the admin routes.
func Handler(cfg Config) http.Handler {
	guarded := http.NewServeMux()
	guarded.Handle("GET /", cfg.Page)
	guarded.Handle("GET /metrics", quicklyCompressed(promhttp.HandlerFor(cfg.Metrics, promhttp.HandlerOpts{
		EnableOpenMetrics:  true, // for exemplars
		ErrorHandling:      promhttp.ContinueOnError,
		DisableCompression: true,
	})))
	if cfg.Pprof {
		guarded.HandleFunc("GET /debug/pprof/", pprof.Index)
		guarded.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		guarded.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}

	mux := http.NewServeMux()
	mux.Handle("/", requireToken(cfg.Token, guarded))
	mux.Handle("GET /healthz", probe(func() bool { return true }))
	mux.Handle("GET /readyz", probe(cfg.Ready))
	return mux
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
