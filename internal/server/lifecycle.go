package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
)

const (
	// cancelGrace lets requests that were cut short tell their clients so.
	cancelGrace = 500 * time.Millisecond
	// closeGrace bounds the wait for handlers whose connections have been closed.
	closeGrace = 3 * time.Second
)

var errSignal = errors.New("signalled to stop")

// Serve runs until a signal, and then shuts down. onStop, which may be nil, is
// called in between.
func (s *Server) Serve(onStop func()) error {
	failed := s.start()
	failure := s.await(failed)
	if onStop != nil {
		onStop()
	}
	stopped, force := make(chan error, 1), make(chan struct{})
	go func() {
		s.shutDown(force)
		stopped <- nil
	}()
	if errors.Is(s.await(stopped), errSignal) {
		close(force)
		return errors.New("stopped at once by a second signal")
	}
	if errors.Is(failure, errSignal) {
		return nil
	}
	return failure
}

func (s *Server) start() (failed <-chan error) {
	failures := make(chan error, len(s.upstreams)+1)
	s.ready.Store(true)
	for _, l := range s.listeners() {
		go func() {
			var err error
			if l.secure {
				err = l.http.ServeTLS(l.listener, "", "")
			} else {
				err = l.http.Serve(l.listener)
			}
			failures <- fmt.Errorf("serving on %s: %w", l.listener.Addr(), err)
		}()
	}
	for _, u := range s.upstreams {
		s.log.Info("proxying", zap.Stringer("listen", u.listener.Addr()),
			zap.String("upstream", u.upstream.Name), zap.Stringer("url", u.upstream.URL))
	}
	s.log.Info("serving metrics and the live page", zap.Stringer("admin", s.admin.listener.Addr()), zap.String("version", s.process.Version))
	return failures
}

// await returns what event delivers, or errSignal.
func (s *Server) await(event <-chan error) error {
	for {
		select {
		case err := <-event:
			return err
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

// shutDown goes on taking requests for the delay, drains, and cancels what is left.
// Closing force ends the delay; Serve has then stopped waiting for the rest.
func (s *Server) shutDown(force <-chan struct{}) {
	s.ready.Store(false)
	s.log.Info("shutting down; a second signal stops at once",
		zap.Duration("delay", s.cfg.ShutdownDelay), zap.Duration("drain_timeout", s.cfg.DrainTimeout))
	select {
	case <-time.After(s.cfg.ShutdownDelay):
	case <-force:
	}

	if !s.drain(s.cfg.DrainTimeout) {
		s.log.Warn("cutting off requests that outlasted the drain timeout", zap.Int64("requests", s.activeRequests.Load()))
		s.cancelRequests(http.ErrServerClosed)
		s.drain(cancelGrace)
	}
	for _, u := range s.upstreams {
		_ = u.http.Close() // frees writes to clients that have stopped reading
	}
	s.drain(closeGrace)
	s.close()
}

// drain stops taking requests, and reports whether all ended in time.
func (s *Server) drain(timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var servers sync.WaitGroup
	for _, u := range s.upstreams {
		servers.Go(func() { _ = u.http.Shutdown(ctx) }) // activeRequests tells whether it worked
	}
	servers.Wait()
	for s.activeRequests.Load() > 0 && ctx.Err() == nil { // Shutdown does not wait for tunnels
		time.Sleep(10 * time.Millisecond)
	}
	return s.activeRequests.Load() == 0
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

// close ignores errors, since either may have been closed already.
func (l *httpListener) close() {
	if l.http != nil {
		_ = l.http.Close()
	}
	if l.listener != nil {
		_ = l.listener.Close()
	}
}
