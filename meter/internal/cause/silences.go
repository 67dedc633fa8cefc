package cause

import (
	"sync/atomic"
	"time"
)

const (
	// minSilence is the shortest silence that is kept. Shorter steps slow nobody.
	minSilence = 10 * time.Millisecond
	// maxSilences is at least 40 s of them. Each request and each scrape takes them all.
	maxSilences = 4096
	lengthBits  = 24
)

// A silenceQueue passes silences from any number of streams, which take no lock, to one
// reader. When it is full, the oldest are lost.
type silenceQueue struct {
	pushed atomic.Uint64
	// A slot has a silence's end above its length, in milliseconds, or is 0 when empty.
	slots [maxSilences]atomic.Uint64
	taken uint64
}

func (q *silenceQueue) push(from, to time.Duration) {
	end := uint64(to / time.Millisecond)
	length := min(end-uint64(from/time.Millisecond), 1<<lengthBits-1)
	q.slots[(q.pushed.Add(1)-1)%maxSilences].Store(end<<lengthBits | length)
}

// drain gives each silence to take, in order. afterLoss marks one that follows lost ones.
func (q *silenceQueue) drain(take func(from, to time.Duration, afterLoss bool)) {
	pushed := q.pushed.Load()
	afterLoss := pushed-q.taken > maxSilences
	if afterLoss {
		q.taken = pushed - maxSilences
	}
	for ; q.taken < pushed; q.taken, afterLoss = q.taken+1, false {
		slot := q.slots[q.taken%maxSilences].Swap(0)
		if slot == 0 {
			return // it is still being written
		}
		end, length := slot>>lengthBits, slot&(1<<lengthBits-1)
		take(time.Duration(end-length)*time.Millisecond, time.Duration(end)*time.Millisecond, afterLoss)
	}
}
