package live

import (
	"slices"
	"sync"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// ringSize is how many requests of one upstream are kept.
const ringSize = 8192

// A ring holds the latest requests. It takes memory only as they come.
type ring struct {
	mu      sync.Mutex // guards the rest
	entries []*entry
	oldest  int
	// lostUntil is the latest end of a request that has been overwritten.
	lostUntil time.Time
}

// add is in every request's path.
func (r *ring) add(record *meter.Record) {
	e := entryOf(record)
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.entries); n < ringSize {
		if n == cap(r.entries) {
			r.entries = append(make([]*entry, 0, min(max(2*n, 16), ringSize)), r.entries...)
		}
		r.entries = append(r.entries, e)
		return
	}
	if end := r.entries[r.oldest].End(); end.After(r.lostUntil) {
		r.lostUntil = end
	}
	r.entries[r.oldest], r.oldest = e, (r.oldest+1)%ringSize
}

// read returns a copy, oldest first, which has every request that ended after
// the returned time.
func (r *ring) read() ([]*entry, time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.entries[r.oldest:], r.entries[:r.oldest]), r.lostUntil
}
