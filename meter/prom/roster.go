package prom

import "time"

// evictAfter is how long a name must be idle to lose its place to another.
const evictAfter = 3 * time.Hour

// A labelLimiter gives a bounded number of label values series of their own.
type labelLimiter[K comparable] struct {
	limit    int
	lastSeen map[K]time.Time
}

func newLabelLimiter[K comparable](limit int) labelLimiter[K] {
	return labelLimiter[K]{limit: limit, lastSeen: map[K]time.Time{}}
}

// admit reports whether key has a place. When there is none, every key that has
// been idle for long is evicted to make some.
func (r *labelLimiter[K]) admit(key K, at time.Time, evict func(K)) bool {
	seen, ok := r.lastSeen[key]
	if !ok && len(r.lastSeen) >= r.limit {
		for other, seen := range r.lastSeen {
			if at.Sub(seen) >= evictAfter {
				delete(r.lastSeen, other)
				evict(other)
			}
		}
		if len(r.lastSeen) >= r.limit {
			return false
		}
	}
	if !ok || at.After(seen) {
		r.lastSeen[key] = at
	}
	return true
}
