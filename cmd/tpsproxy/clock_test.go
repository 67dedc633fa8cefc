package main

import (
	"net/http"
	"sync"
	"time"
)

// A fakeClock moves only when a test says so, and by a tick each time that it is
// read. A sweep's windows and speeds then do not depend on the machine's speed.
type fakeClock struct {
	mu   sync.Mutex
	now  time.Time
	tick time.Duration
	read chan struct{} // closed at the next reading
}

func newFakeClock() *fakeClock {
	return &fakeClock{now: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC), read: make(chan struct{})}
}

func (c *fakeClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.read)
	c.now, c.read = c.now.Add(c.tick), make(chan struct{})
	return c.now
}

// advance moves the clock, and returns a channel that is closed at its next reading.
func (c *fakeClock) advance(d time.Duration) (time.Time, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	return c.now, c.read
}

// A lockstepWriter waits after each flush until the client has read the clock, as
// it does to time what it was sent. So no two events arrive in one read.
type lockstepWriter struct {
	http.ResponseWriter
	clock   *fakeClock
	request *http.Request
}

func (w lockstepWriter) Flush() {
	_, read := w.clock.advance(0)
	w.ResponseWriter.(http.Flusher).Flush()
	select {
	case <-read:
	case <-w.request.Context().Done():
	}
}
