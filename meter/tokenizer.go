package meter

import (
	"errors"
	"sync"
)

const (
	// bytesPerToken is the rule of thumb for when there is no tokenizer.
	bytesPerToken = 4
	// maxBacklog bounds the requests that wait for the tokenizer.
	maxBacklog = 8192
)

var errBacklog = errors.New("the tokenizer is too far behind: a count was estimated from its length")

// A tokenCounter counts a sample of text. tokenized is false if it fell back
// on the text's length.
type tokenCounter func(text string) (n float64, tokenized bool)

func countByLength(text string) (float64, bool) { return float64(len(text)) / bytesPerToken, false }

// withTokenizer runs build off the request's path, or at once without the
// tokenizer if that is missing or overloaded.
func (m *Meter) withTokenizer(build func(tokenCounter)) {
	if m.cfg.CountTokens == nil {
		build(countByLength)
	} else if !m.tokenizerJobs.enqueue(func() { build(m.tokenize) }) {
		m.reportError(errBacklog)
		build(countByLength)
	}
}

func (m *Meter) tokenize(text string) (n float64, tokenized bool) {
	n, tokenized = countByLength(text)
	m.recoverPanic(func() {
		if count, err := m.cfg.CountTokens(text); err != nil {
			m.reportError(err)
		} else {
			n, tokenized = float64(count), true
		}
	})
	return n, tokenized
}

// A jobQueue runs jobs in order on one goroutine, which exists only while
// there are any.
type jobQueue struct {
	mu   sync.Mutex
	jobs []func()      // the first is running
	idle chan struct{} // closed when jobs runs out; nil before the first
}

func (q *jobQueue) enqueue(job func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) > maxBacklog {
		return false
	}
	if q.jobs = append(q.jobs, job); len(q.jobs) == 1 {
		q.idle = make(chan struct{})
		go q.run()
	}
	return true
}

func (q *jobQueue) run() {
	q.mu.Lock()
	for ; len(q.jobs) > 0; q.jobs[0], q.jobs = nil, q.jobs[1:] {
		job := q.jobs[0]
		q.mu.Unlock()
		job()
		q.mu.Lock()
	}
	close(q.idle)
	q.mu.Unlock()
}

func (q *jobQueue) wait() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		<-idle
	}
}
