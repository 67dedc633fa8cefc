package server

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

func TestRequestsTakeTurns(t *testing.T) {
	entered, release := make(chan bool, maxAtOnce+2), make(chan bool)
	handler := queued(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		entered <- true
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}))
	serve := func(ctx context.Context) {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	}
	var all sync.WaitGroup
	for range maxAtOnce + 1 {
		all.Go(func() { serve(t.Context()) })
	}
	for range maxAtOnce {
		<-entered
	}
	left, cancel := context.WithCancel(t.Context())
	cancel()
	if serve(left); len(entered) > 0 {
		t.Errorf("over %d requests ran at once", maxAtOnce)
	}
	close(release)
	if all.Wait(); len(entered) != 1 {
		t.Errorf("%d requests ran after their wait, want 1", len(entered))
	}
}
