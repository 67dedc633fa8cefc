package server

import (
	"net/http"
	"time"
)

const (
	maxAtOnce = 2
	// stalledReader is how long a reader may hold its turn without taking a byte.
	stalledReader = 5 * time.Second
)

// queued makes requests take turns, for a handler whose memory grows with the number of series.
func queued(next http.Handler) http.Handler {
	turns := make(chan struct{}, maxAtOnce)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
			next.ServeHTTP(deadlineWriter{w}, r)
		case <-r.Context().Done():
		}
	})
}

type deadlineWriter struct{ http.ResponseWriter }

func (w deadlineWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(stalledReader)) // if it fails, so does the write
	return w.ResponseWriter.Write(p)
}
