package askusage

import "sync/atomic"

const (
	// maxBody bounds one request that is held. A larger one passes unedited.
	maxBody = 4 << 20
	// bodyBudget bounds all that are held, for every upstream together.
	bodyBudget = 64 << 20
	// One body gets at most 1/freeShare of what the others leave, so that large
	// bodies cannot keep small ones out.
	freeShare = 4
)

// bytesHeld belongs to the process, as its memory limit does.
var bytesHeld atomic.Int64

// reserve takes more bytes for a body that has some, if the budget allows.
func reserve(has, more int64) bool {
	for {
		all := bytesHeld.Load()
		if free := bodyBudget - (all - has); has+more > free/freeShare {
			return false
		}
		if bytesHeld.CompareAndSwap(all, all+more) {
			return true
		}
	}
}

func unreserve(n int64) { bytesHeld.Add(-n) }
