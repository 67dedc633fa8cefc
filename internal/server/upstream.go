package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tpsproxy/tpsproxy/internal/common/badrequest"
	"github.com/tpsproxy/tpsproxy/internal/common/overload"
	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/records"
	"github.com/tpsproxy/tpsproxy/internal/server/askusage"
	"github.com/tpsproxy/tpsproxy/internal/server/listener"
	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/proxy"
)

// An upstreamServer is one listener, and the proxy and meter of its upstream.
type upstreamServer struct {
	httpListener
	upstream config.Upstream
	meter    *meter.Meter
	proxy    *proxy.Proxy
}

func (u *upstreamServer) logField() zap.Field { return zap.String("upstream", u.upstream.Name) }

// observe sends a meter's findings to the metrics, the log and the records. The
// live page adds itself later, in serveAdmin.
func (s *Server) observe(u *upstreamServer) {
	s.metrics.Watch(u.meter)
	u.meter.Observe(meter.Observer{Error: func(err error) { s.logLoss(u, err) }})
	if s.records != nil {
		u.meter.Observe(meter.Observer{Record: func(r *meter.Record) {
			if err := records.Write(s.records, r); err != nil {
				s.countLoss(u, err)
			}
		}})
	}
}

func (s *Server) logLoss(u *upstreamServer, err error) {
	s.limitedLog.Warn("a measurement was lost", u.logField(), zap.Error(err))
}

// countLoss is for a loss outside the meter. Collector.Watch counts the meter's own.
func (s *Server) countLoss(u *upstreamServer, err error) {
	s.metrics.CountError(err)
	s.logLoss(u, err)
}

// proxyConfig makes the meter the proxy's tap.
func (s *Server) proxyConfig(u *upstreamServer, secure *tls.Config) proxy.Config {
	return proxy.Config{
		Upstream: u.upstream.URL, PreserveHost: s.cfg.PreserveHost, TLS: secure, MaxConnections: s.limits.clients,
		Tap:             func(r *http.Request, at time.Time) proxy.Tap { return u.meter.Begin(r, at) },
		Edit:            s.usageEditor(u),
		OnUpstreamError: func(err error) { s.limitedLog.Error("the upstream failed", u.logField(), zap.Error(err)) },
		OnOverload:      func(err error) { s.limitedLog.Error("a request was refused", u.logField(), zap.Error(err)) },
		OnTapPanic:      func(err error) { s.countLoss(u, err) },
	}
}

// usageEditor returns what asks the upstream for token counts. With ASK_USAGE off
// it returns nil, and has the log suggest the setting once if it would help.
func (s *Server) usageEditor(u *upstreamServer) proxy.Editor {
	if s.cfg.AskUsage {
		asker := &askusage.Asker{OnRefusal: func() {
			s.log.Warn("the upstream refuses to be asked for usage, so counts stay estimates", u.logField())
		}, OnOverBudget: func() {
			s.limitedLog.Warn("too many request bodies are held, so one was not asked for usage", u.logField())
		}}
		u.meter.Observe(meter.Observer{Uncounted: asker.Uncounted})
		return asker.Edit
	}
	hint := sync.OnceFunc(func() {
		s.log.Info("the upstream sends no token counts unless asked, so they are estimated; "+
			"set TPSPROXY_ASK_USAGE=true for exact ones", u.logField())
	})
	u.meter.Observe(meter.Observer{Uncounted: func(endpoint string) {
		if askusage.CanAsk(endpoint) {
			hint()
		}
	}})
	return nil
}

// serveUpstream connects the upstream's socket to its proxy.
func (s *Server) serveUpstream(u *upstreamServer) {
	// The proxy refuses a request whose context has ended with this cause.
	overLimit, cancel := context.WithCancelCause(context.Background())
	cancel(fmt.Errorf("%w: no room for another client's connection; the limit is %d", overload.Err, s.limits.clients))

	secure := s.certificate.tlsConfig()
	u.secure = secure != nil
	u.server = s.newListener(u.socket, listener.Config{
		Handler: u.proxy, Running: &s.activeRequests, Detach: s.cfg.FastPath,
		Context: s.requestContext, TLS: secure, HTTP2: true,
		MaxConnections: s.limits.clients, MaxExcess: s.limits.excessClients,
		OverLimit: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { u.proxy.ServeHTTP(w, r.WithContext(overLimit)) }),
		OnRefusal: func(status int, reason string) { s.countRefusal(u, status, reason) },
	})
}

// countRefusal counts a request that the HTTP server refused. Its path is not known, so
// the meter takes it for one to another endpoint.
func (s *Server) countRefusal(u *upstreamServer, status int, reason string) {
	cause := badrequest.Err
	if status == http.StatusServiceUnavailable {
		cause = overload.Err
		s.limitedLog.Error("a request was refused", u.logField(), zap.Error(fmt.Errorf("%w: %s", cause, reason)))
	} else {
		s.limitedLog.Warn("a bad request was refused", u.logField(), zap.Int("status", status), zap.String("reason", reason))
	}
	now := time.Now()
	x := u.meter.Begin(&http.Request{URL: new(url.URL)}, now)
	x.ReplyHeader(status, nil, now)
	x.End(cause, now)
}
