package prom

import "time"

// giveWayAfter is how long a name must be idle to lose its place to another.
const giveWayAfter = 3 * time.Hour

// A roster gives a bounded number of label values series of their own.
type roster[K comparable] struct {
	places   int
	lastSeen map[K]time.Time
}

func newRoster[K comparable](places int) roster[K] {
	return roster[K]{places: places, lastSeen: map[K]time.Time{}}
}

// admit reports whether key has a place. When there is none, every key that has
// been idle for long is evicted to make some.
func (r *roster[K]) admit(key K, at time.Time, evict func(K)) bool {
	seen, ok := r.lastSeen[key]
	if !ok && len(r.lastSeen) >= r.places {
		for other, seen := range r.lastSeen {
			if at.Sub(seen) >= giveWayAfter {
				delete(r.lastSeen, other)
				evict(other)
			}
		}
		if len(r.lastSeen) >= r.places {
			return false
		}
	}
	if !ok || at.After(seen) {
		r.lastSeen[key] = at
	}
	return true
}
