package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/records"
	"github.com/tpsproxy/tpsproxy/internal/server/askusage"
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
// live page adds itself later, in adminRoutes.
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
		Upstream: u.upstream.URL, PreserveHost: s.cfg.PreserveHost, TLS: secure,
		Tap:             func(r *http.Request, at time.Time) proxy.Tap { return u.meter.Begin(r, at) },
		Edit:            s.usageEditor(u),
		OnUpstreamError: func(err error) { s.limitedLog.Error("the upstream failed", u.logField(), zap.Error(err)) },
		OnTapPanic:      func(err error) { s.countLoss(u, err) },
	}
}

// usageEditor returns what asks the upstream for token counts. With ASK_USAGE off
// it returns nil, and has the log suggest the setting once if it would help.
func (s *Server) usageEditor(u *upstreamServer) proxy.Editor {
	if s.cfg.AskUsage {
		asker := &askusage.Asker{OnRefusal: func() {
			s.log.Warn("the upstream refuses to be asked for usage, so counts stay estimates", u.logField())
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

func (s *Server) upstreamHTTPServer(u *upstreamServer, secure *tls.Config) *http.Server {
	server := s.httpServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.activeRequests.Add(1)
		defer s.activeRequests.Add(-1)
		u.proxy.ServeHTTP(w, r)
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
