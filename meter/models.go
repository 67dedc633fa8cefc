package meter

import (
	"cmp"
	"sync"
)

const maxRememberedNames = 1024

// modelNames remembers which model last served each name that was asked for, so
// that a request has a label before its reply and a client cannot make one up.
//
// Some engines serve any name. So new names wait in a generation of their own,
// and a flood of them displaces only other names that were used just once.
type modelNames struct {
	mu                sync.Mutex
	regular, newcomer map[string]string
}

func (n *modelNames) lookup(asked string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cmp.Or(n.regular[asked], n.newcomer[asked], UnknownModel)
}

func (n *modelNames) learn(asked, served string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	known, isRegular := n.regular[asked]
	_, isNewcomer := n.newcomer[asked]
	switch {
	case known == served:
	case isRegular:
		n.regular[asked] = served
	case isNewcomer:
		delete(n.newcomer, asked)
		n.regular = remember(n.regular, maxRememberedNames, asked, served)
	default:
		n.newcomer = remember(n.newcomer, maxRememberedNames, asked, served)
	}
}

// remember adds a name, in the place of an arbitrary one if there is no room.
func remember[V any](names map[string]V, limit int, name string, v V) map[string]V {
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
