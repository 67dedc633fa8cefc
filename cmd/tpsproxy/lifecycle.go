package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/tpsproxy/tpsproxy/internal/linewriter"
)

const (
	// cancelGrace lets requests that were cut short tell their clients so.
	cancelGrace = 500 * time.Millisecond
	// flushTimeout bounds the wait for an output that nobody reads.
	flushTimeout = 3 * time.Second
)

var errSignal = errors.New("signalled to stop")

// serve runs until a signal, and then shuts down. onStop may be nil.
func (s *server) serve(signals <-chan os.Signal, onStop func()) error {
	failed := s.start()
	failure := s.await(signals, failed)
	if onStop != nil {
		onStop()
	}
	stopped, force := make(chan error, 1), make(chan struct{})
	go func() {
		s.shutDown(force)
		stopped <- nil
	}()
	if errors.Is(s.await(signals, stopped), errSignal) {
		close(force)
		return errors.New("stopped at once by a second signal")
	}
	if errors.Is(failure, errSignal) {
		return nil
	}
	return failure
}

func (s *server) start() (failed <-chan error) {
	failures := make(chan error, len(s.upstreams)+1)
	s.ready.Store(true)
	for _, e := range s.endpoints() {
		go func() {
			var err error
			if e.secure {
				err = e.http.ServeTLS(e.listener, "", "")
			} else {
				err = e.http.Serve(e.listener)
			}
			failures <- fmt.Errorf("serving on %s: %w", e.listener.Addr(), err)
		}()
	}
	for _, l := range s.upstreams {
		s.log.Info("proxying", zap.Stringer("listen", l.listener.Addr()),
			zap.String("upstream", l.upstream.name), zap.Stringer("url", l.upstream.url))
	}
	release, _ := build()
	s.log.Info("serving metrics and the live page", zap.Stringer("admin", s.admin.listener.Addr()), zap.String("version", release))
	return failures
}

// await returns what event delivers, or errSignal.
func (s *server) await(signals <-chan os.Signal, event <-chan error) error {
	for {
		select {
		case err := <-event:
			return err
		case signal := <-signals:
			if signal != syscall.SIGHUP {
				return errSignal
			}
			if s.records != nil {
				s.records.Reopen()
			}
		}
	}
}

// shutDown is not waited for once hurry is closed.
func (s *server) shutDown(force <-chan struct{}) {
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
	for _, l := range s.upstreams {
		_ = l.http.Close() // frees writes to clients that have stopped reading
	}
	s.drain(flushTimeout)
	s.close()
}

// drain stops taking requests, and reports whether all ended in time.
func (s *server) drain(timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var servers sync.WaitGroup
	for _, l := range s.upstreams {
		servers.Go(func() { _ = l.http.Shutdown(ctx) }) // the count below is the verdict
	}
	servers.Wait()
	for s.activeRequests.Load() > 0 && ctx.Err() == nil { // Shutdown does not wait for tunnels
		time.Sleep(10 * time.Millisecond)
	}
	return s.activeRequests.Load() == 0
}

// close flushes the outputs and frees whatever assemble got as far as making.
// The admin listener goes last, so that it can be scraped to the end.
func (s *server) close() {
	s.cancelRequests(http.ErrServerClosed)
	for _, l := range s.upstreams {
		l.close()
		l.proxy.Close()
		l.meter.Wait()
	}
	if s.records != nil {
		flush(s.records)
	}
	if dropped := s.droppedRecords(); dropped > 0 {
		s.log.Warn("records were dropped during this run", zap.Int64("records", dropped))
	}
	s.admin.close()
	flush(s.logs)
}

func flush(output *linewriter.Writer) {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	output.Close(ctx)
}

// close ignores errors, since either may have been closed already.
func (e *endpoint) close() {
	if e.http != nil {
		_ = e.http.Close()
	}
	if e.listener != nil {
		_ = e.listener.Close()
	}
}
