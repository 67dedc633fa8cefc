package meter

import (
	"sync"
	"time"
)

// The bounds on the requests that wait for the tokenizer.
const (
	maxBacklogDelay = 2 * time.Second
	maxBacklogBytes = 32 << 20
)

// A backlog runs slow jobs in order on one goroutine, which exists only while there
// are any. Every job runs, but past a bound it is told to skip its slow part.
//
// It reads the clock, since no times are passed in once the last request has ended.
type backlog struct {
	mu    sync.Mutex
	jobs  []job         // the first is running
	bytes int           // of all jobs
	idle  chan struct{} // closed when jobs runs out; nil before the first
}

type job struct {
	run   func(inTime bool)
	bytes int
	added time.Time
}

func (j job) inTime() bool { return time.Since(j.added) <= maxBacklogDelay }

// add queues a job that holds so many bytes, or past a bound runs it at once.
func (b *backlog) add(bytes int, run func(inTime bool)) {
	if !b.enqueue(job{run, bytes, time.Now()}) {
		run(false)
	}
}

func (b *backlog) enqueue(j job) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes+j.bytes > maxBacklogBytes || len(b.jobs) > 1 && !b.jobs[1].inTime() {
		return false
	}
	b.bytes += j.bytes
	if b.jobs = append(b.jobs, j); len(b.jobs) == 1 {
		b.idle = make(chan struct{})
		go b.work()
	}
	return true
}

func (b *backlog) work() {
	b.mu.Lock()
	for ; len(b.jobs) > 0; b.jobs[0], b.jobs = (job{}), b.jobs[1:] {
		j := b.jobs[0]
		b.mu.Unlock()
		j.run(j.inTime())
		b.mu.Lock()
		b.bytes -= j.bytes
	}
	close(b.idle)
	b.mu.Unlock()
}

func (b *backlog) wait() {
	b.mu.Lock()
	idle := b.idle
	b.mu.Unlock()
	if idle != nil {
		<-idle
	}
}
