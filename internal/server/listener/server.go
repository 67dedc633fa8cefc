// Package listener serves HTTP on one socket. To what net/http does, it adds a limit
// on connections, a count of the requests that never reach a handler, and a drain
// that fails no request of a keep-alive client.
package listener

import (
	"container/list"
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxHeaderBytes = 256 << 10
	// idleTimeout outlasts the pools of SDKs and load balancers, so that they
	// close first and never send into a closing connection.
	idleTimeout = 15 * time.Minute

	// A gateway may put all of its streams on one connection.
	maxStreams = 10_000
	// The streams' windows add up to the connection's, so uploads that nobody
	// reads cannot use up what their neighbours need.
	connectionWindow = math.MaxInt32
	streamWindow     = connectionWindow / maxStreams
)

// Config describes a [Server].
type Config struct {
	Handler http.Handler
	// Context is the parent of every request's context.
	Context context.Context
	// TLS is nil to serve in the clear.
	TLS   *tls.Config
	HTTP2 bool
	// HeaderTimeout runs from a request's first byte. It also bounds a TLS handshake.
	HeaderTimeout time.Duration

	// MaxConnections is how many connections Handler serves. Up to MaxExcess more are
	// accepted for one request each, which goes to OverLimit. Both must be above zero.
	MaxConnections, MaxExcess int
	OverLimit                 http.Handler

	// Detach lets a handler take a plain HTTP/1 connection for the rest of its reply, as a
	// Writer of package detach. Context must end before [Server.Close] is called.
	Detach bool
	// Running, if set, counts the requests that are running, with those of any other servers.
	Running *atomic.Int64

	// OnRefusal, if set, is told of each request that is refused before a handler has it.
	// The status is 503 for a connection over the limit that was closed before its request came.
	OnRefusal func(status int, reason string)
	ErrorLog  *log.Logger
}

// A Server serves HTTP on one socket.
type Server struct {
	cfg    Config
	socket net.Listener
	http   *http.Server
	spares spares

	closing   atomic.Bool // replies close their connections
	accepting sync.WaitGroup
	requests  atomic.Int64 // tunnels and detached replies included

	mu     sync.Mutex // guards the rest, and changes to each conn
	conns  map[*conn]struct{}
	idle   list.List // of *conn, the longest idle first
	excess list.List // of *conn, the oldest first
}

// New returns a server that owns socket, and accepts nothing yet.
func New(socket net.Listener, cfg Config) *Server {
	s := &Server{cfg: cfg, socket: socket, conns: map[*conn]struct{}{}}
	if cfg.TLS != nil {
		s.cfg.TLS = cfg.TLS.Clone()
		s.cfg.TLS.NextProtos = []string{"http/1.1"}
		if cfg.HTTP2 {
			s.cfg.TLS.NextProtos = []string{"h2", "http/1.1"}
		}
	}
	// TLS is inside each conn, so net/http sees HTTP/2 as unencrypted.
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(cfg.HTTP2)
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.serveHTTP), Protocols: protocols, ErrorLog: cfg.ErrorLog,
		ReadHeaderTimeout: cfg.HeaderTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, CountError: s.countHTTP2Error,
			MaxReceiveBufferPerConnection: connectionWindow, MaxReceiveBufferPerStream: streamWindow,
		},
		BaseContext: func(net.Listener) context.Context { return cfg.Context },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		ConnState:   func(c net.Conn, state http.ConnState) { c.(*conn).noteState(state) },
	}
	s.spares.refill()
	return s
}

type connKey struct{}

// Start accepts connections in the background. When that ends, for whatever reason,
// the error goes to failed, which must have room for it.
func (s *Server) Start(failed chan<- error) {
	s.accepting.Go(func() {
		failed <- fmt.Errorf("serving on %s: %w", s.socket.Addr(), s.http.Serve(acceptor{s.socket, s}))
	})
}

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	s.count(1)
	defer s.count(-1)
	c := r.Context().Value(connKey{}).(*conn)
	r.TLS = c.tlsState
	admitted := c.beginRequest()
	w = &closingWriter{ResponseWriter: w, server: s, conn: c, request: r, overLimit: !admitted}
	if !admitted {
		s.cfg.OverLimit.ServeHTTP(w, r)
		return
	}
	if uploadMayBlock(r) {
		var stop func()
		r, stop = watchUpload(r, c.socket)
		defer stop()
	}
	s.cfg.Handler.ServeHTTP(w, r)
}

func (s *Server) count(requests int64) {
	if s.requests.Add(requests); s.cfg.Running != nil {
		s.cfg.Running.Add(requests)
	}
}

func (s *Server) refused(status int, reason string) {
	if s.cfg.OnRefusal != nil {
		s.cfg.OnRefusal(status, reason)
	}
}

func (s *Server) countHTTP2Error(kind string) {
	// A good client's data may cross the end of its stream.
	if !strings.Contains(kind, "STREAM_CLOSED") {
		s.refused(http.StatusBadRequest, "HTTP/2: "+kind)
	}
}
