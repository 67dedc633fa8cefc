package prom

import "time"

// evictAfter is how long a name must be idle before another may evict it.
const evictAfter = 3 * time.Hour

// A labelLimiter gives a bounded number of label values series of their own.
type labelLimiter[K comparable] struct {
	limit    int
	lastSeen map[K]time.Time
}

func newLabelLimiter[K comparable](limit int) labelLimiter[K] {
	return labelLimiter[K]{limit: limit, lastSeen: map[K]time.Time{}}
}

// admit reports whether key gets series of its own. At the limit, it first evicts
// every key that has been idle for evictAfter.
func (l *labelLimiter[K]) admit(key K, at time.Time, evict func(K)) bool {
	seen, ok := l.lastSeen[key]
	if !ok && len(l.lastSeen) >= l.limit {
		for other, seen := range l.lastSeen {
			if at.Sub(seen) >= evictAfter {
				delete(l.lastSeen, other)
				evict(other)
			}
		}
		if len(l.lastSeen) >= l.limit {
			return false
		}
	}
	if !ok || at.After(seen) {
		l.lastSeen[key] = at
	}
	return true
}
