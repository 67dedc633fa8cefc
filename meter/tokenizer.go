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

// withTokenizer runs finish off the request's path, or at once without the
// tokenizer if that is missing or overloaded.
func (m *Meter) withTokenizer(finish func(tokenCounter)) {
	if m.cfg.CountTokens == nil {
		finish(countByLength)
	} else if !m.tokenizerJobs.enqueue(func() { finish(m.tokenize) }) {
		m.reportError(errBacklog)
		finish(countByLength)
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
	jobs []func()
	idle chan struct{} // nil when idle, and else closed on becoming so
}

func (e *jobQueue) enqueue(job func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.jobs) >= maxBacklog {
		return false
	}
	e.jobs = append(e.jobs, job)
	if e.idle == nil {
		e.idle = make(chan struct{})
		go e.run()
	}
	return true
}

func (e *jobQueue) run() {
	for job := e.next(); job != nil; job = e.next() {
		job()
	}
}

func (e *jobQueue) next() (job func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.jobs) == 0 {
		close(e.idle)
		e.jobs, e.idle = nil, nil
		return nil
	}
	job, e.jobs[0], e.jobs = e.jobs[0], nil, e.jobs[1:]
	return job
}

func (e *jobQueue) wait() {
	e.mu.Lock()
	idle := e.idle
	e.mu.Unlock()
	if idle != nil {
		<-idle
	}
}
