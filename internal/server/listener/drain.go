package listener

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"
)

const drainInterval = 10 * time.Millisecond

// StopKeepAlives has each reply that has yet to start close its connection, and say so.
func (s *Server) StopKeepAlives() { s.closing.Store(true) }

// Drain stops accepting, and waits for the connections to end or for ctx to be done. It
// reports whether every request has ended, and may be called again.
//
// A connection ends with its next reply, or once it has been idle for grace.
// [http.Server.Shutdown] would close it straight after a reply that had promised to
// keep it, just as a busy client sends its next request.
func (s *Server) Drain(ctx context.Context, grace time.Duration) bool {
	s.StopKeepAlives()
	_ = s.socket.Close() // it may be closed already
	s.accepting.Wait()
	for sentGoAway := false; ; time.Sleep(drainInterval) {
		all, overHTTP1 := s.closeIdle(grace)
		// Shutdown is the only way to send GOAWAY, and it drops the HTTP/1 requests that come after it.
		if overHTTP1 == 0 && !sentGoAway {
			now, cancel := context.WithCancel(ctx)
			cancel()
			_, sentGoAway = s.http.Shutdown(now), true // the counts tell whether it worked
		}
		if ended := s.requests.Load() == 0; ended && all == 0 || ctx.Err() != nil {
			return ended
		}
	}
}

// closeIdle returns how many connections are still open, and how many of those may
// carry an HTTP/1 request.
func (s *Server) closeIdle(grace time.Duration) (all, overHTTP1 int) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		phase := c.phase.Load()
		if (phase <= waiting || c.idle != nil) && now.Sub(c.since) >= grace && now.Sub(c.expired) > 10*lastRead {
			// Its reader closes it, unless a request has arrived.
			_, c.expired = c.SetReadDeadline(now), now
		}
		if phase != http2 {
			overHTTP1++
		}
	}
	return len(s.conns), overHTTP1
}

// Close closes the socket and every connection, whatever they carry.
func (s *Server) Close() {
	_ = s.socket.Close() // it may be closed already
	s.accepting.Wait()
	s.spares.close()
	s.mu.Lock()
	open := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	for _, c := range open {
		c.drop()
	}
}

// A closingWriter adds "Connection: close" to the final reply, if the server is closing
// by then or the connection is over the limit. On HTTP/2, net/http turns that into a GOAWAY.
type closingWriter struct {
	http.ResponseWriter
	server      *Server
	conn        *conn
	request     *http.Request
	overLimit   bool
	wroteHeader bool
}

func (w *closingWriter) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.wroteHeader = true
		if w.overLimit || w.server.closing.Load() {
			w.Header().Set("Connection", "close")
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *closingWriter) Write(p []byte) (int, error) {
	if !w.wroteHeader {
		w.WriteHeader(http.StatusOK)
	}
	return w.ResponseWriter.Write(p)
}

func (w *closingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
