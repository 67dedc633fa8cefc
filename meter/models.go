package meter

import (
	"cmp"
	"sync"
)

const maxRememberedNames = 1024

// modelNames remembers which model last served each name that was asked for, so
// that a request has a label before its reply and a client cannot make one up.
//
// Some engines serve any name. Names that were used only once are therefore kept
// apart, so that a flood of made-up ones cannot evict those in real use.
type modelNames struct {
	mu                 sync.Mutex
	repeated, seenOnce map[string]string
}

func (n *modelNames) lookup(asked string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cmp.Or(n.repeated[asked], n.seenOnce[asked], UnknownModel)
}

func (n *modelNames) learn(asked, served string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	known, isRepeated := n.repeated[asked]
	_, wasSeenOnce := n.seenOnce[asked]
	switch {
	case known == served:
	case isRepeated:
		n.repeated[asked] = served
	case wasSeenOnce:
		delete(n.seenOnce, asked)
		n.repeated = putBounded(n.repeated, maxRememberedNames, asked, served)
	default:
		n.seenOnce = putBounded(n.seenOnce, maxRememberedNames, asked, served)
	}
}

// putBounded adds a name, in the place of an arbitrary one if there is no room.
func putBounded[V any](names map[string]V, limit int, name string, v V) map[string]V {
	if names == nil {
		names = map[string]V{}
	}
	if len(names) >= limit {
		for other := range names {
			delete(names, other)
			break
		}
	}
	names[name] = v
	return names
}
