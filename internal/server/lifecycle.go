package server

import (
	"context"
	"errors"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"
)

const (
	// cancelGrace lets requests that were cut short tell their clients so.
	cancelGrace = 500 * time.Millisecond
	// closeGrace bounds the wait for handlers whose connections have been closed.
	closeGrace = 3 * time.Second

	// A drain closes a connection once it has been idle for this long. Until then its
	// client may send again, and is told to close by that reply.
	idleGraceAtStop = time.Second
	// A request that crosses the close fails, and at a handover no load balancer has been
	// warned. This outlasts the pools of SDKs, nginx (60 s) and Go (90 s), so they close first.
	idleGraceAtHandover = 100 * time.Second
	// The admin routes are the new process's at once, since its counters start from zero.
	// This is only for a request that is on its way.
	adminIdleGrace = 100 * time.Millisecond
)

var (
	errSignal     = errors.New("signalled to stop")
	errHandedOver = errors.New("handed over to a new process")
)

// Serve runs until a signal or a handover, and then shuts down. onStop, which may be
// nil, is called in between.
func (s *Server) Serve(onStop func()) error {
	handedOver := s.process.Upgrader.Ready(s.log)
	cause := s.await(s.start(), handedOver)
	s.process.Upgrader.Stop()
	if onStop != nil {
		onStop()
	}
	stopped := make(chan error, 1)
	patience, hurry := context.WithCancel(context.Background())
	defer hurry()
	go func() {
		if errors.Is(cause, errHandedOver) {
			s.handOver(patience)
		} else {
			s.shutDown(patience)
		}
		stopped <- nil
	}()
	end := s.await(stopped, nil)
	if errors.Is(cause, errHandedOver) && errors.Is(end, errSignal) {
		hurry()
		end = s.await(stopped, nil) // that was the first, and systemd sends it to both processes
	}
	switch {
	case errors.Is(end, errSignal):
		return errors.New("stopped at once by a second signal")
	case errors.Is(cause, errSignal), errors.Is(cause, errHandedOver):
		return nil
	}
	return cause
}

func (s *Server) start() (failed <-chan error) {
	failures := make(chan error, len(s.upstreams)+1)
	s.ready.Store(true)
	for _, l := range s.listeners() {
		l.server.Start(failures)
	}
	for _, u := range s.upstreams {
		s.log.Info("proxying", zap.Stringer("listen", u.socket.Addr()),
			zap.String("upstream", u.upstream.Name), zap.Stringer("url", u.upstream.URL))
	}
	s.log.Info("serving metrics and the live page", zap.Stringer("admin", s.admin.socket.Addr()), zap.String("version", s.process.Version))
	return failures
}

// await returns what event delivers, errHandedOver or errSignal.
func (s *Server) await(event <-chan error, handedOver <-chan struct{}) error {
	for {
		select {
		case err := <-event:
			return err
		case <-handedOver:
			return errHandedOver
		case signal := <-s.process.Signals:
			if signal != syscall.SIGHUP {
				return errSignal
			}
			s.certificate.reload()
			if s.records != nil {
				s.records.Reopen()
			}
		}
	}
}

// shutDown goes on taking requests for the delay, and then finishes. The end of
// ctx ends the delay.
func (s *Server) shutDown(ctx context.Context) {
	s.ready.Store(false)
	for _, u := range s.upstreams {
		u.server.StopKeepAlives()
	}
	s.log.Info("shutting down; a second signal stops at once",
		zap.Duration("delay", s.cfg.ShutdownDelay), zap.Duration("drain_timeout", s.cfg.DrainTimeout))
	select {
	case <-time.After(s.cfg.ShutdownDelay):
	case <-ctx.Done():
	}
	s.finish(s.cfg.DrainTimeout)
	s.close()
}

// handOver leaves every listener to the new process, and finishes what this one has begun.
// The service stays ready throughout. Once ctx is done, idle connections are closed as at a stop.
func (s *Server) handOver(ctx context.Context) {
	s.log.Info("handed over to the new process; draining", zap.Int("pid", os.Getpid()),
		zap.Int64("requests", s.activeRequests.Load()), zap.Duration("drain_timeout", s.cfg.DrainTimeout))
	var admin sync.WaitGroup
	admin.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.DrainTimeout+closeGrace)
		defer cancel()
		s.admin.server.Drain(ctx, adminIdleGrace)
	})
	deadline := time.Now().Add(s.cfg.DrainTimeout)
	s.drain(ctx, s.cfg.DrainTimeout, idleGraceAtHandover)
	s.finish(time.Until(deadline))
	admin.Wait()
	s.log.Info("drained after the handover", zap.Int("pid", os.Getpid()))
	s.close()
}

// finish drains, and cancels what is left.
func (s *Server) finish(timeout time.Duration) {
	ctx := context.Background()
	if !s.drain(ctx, timeout, idleGraceAtStop) {
		s.log.Warn("cutting off requests that outlasted the drain timeout", zap.Int64("requests", s.activeRequests.Load()))
		s.cancelRequests(http.ErrServerClosed)
		s.drain(ctx, cancelGrace, 0)
	}
	for _, u := range s.upstreams {
		u.close() // frees writes to clients that have stopped reading
	}
	s.drain(ctx, closeGrace, 0)
}

// drain stops taking connections, and reports whether all requests ended in time.
func (s *Server) drain(ctx context.Context, timeout, idleGrace time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var (
		servers sync.WaitGroup
		late    atomic.Bool
	)
	for _, u := range s.upstreams {
		servers.Go(func() {
			if !u.server.Drain(ctx, idleGrace) {
				late.Store(true)
			}
		})
	}
	servers.Wait()
	return !late.Load()
}

// close flushes the outputs and frees whatever setUp got as far as making.
// The admin listener goes last, so that it can be scraped to the end.
func (s *Server) close() {
	s.cancelRequests(http.ErrServerClosed)
	for _, u := range s.upstreams {
		u.close()
		u.proxy.Close()
		u.meter.Wait()
	}
	if s.records != nil {
		s.records.Close()
	}
	if dropped := s.droppedRecords(); dropped > 0 {
		s.log.Warn("records were dropped during this run", zap.Int64("records", dropped))
	}
	s.admin.close()
	s.logs.Close()
}
