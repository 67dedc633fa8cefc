package meter

import (
	"cmp"

	lru "github.com/hashicorp/golang-lru/v2"
)

const maxRememberedNames = 2048

// modelNames remembers which model last served each name that was asked for, so
// that a request has a label before its reply and a client cannot make one up.
//
// Some engines serve any name. A 2Q cache keeps names that were used only once
// apart, so that a flood of made-up ones cannot evict those in real use.
type modelNames struct {
	served *lru.TwoQueueCache[string, string]
}

func newModelNames() modelNames {
	served, _ := lru.New2Q[string, string](maxRememberedNames) // it fails only for a size under 1
	return modelNames{served}
}

func (n modelNames) lookup(asked string) string {
	served, _ := n.served.Peek(asked)
	return cmp.Or(served, UnknownModel)
}

func (n modelNames) learn(asked, served string) { n.served.Add(asked, served) }
