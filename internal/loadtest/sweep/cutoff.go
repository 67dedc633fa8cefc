package sweep

import (
	"sync"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

// cutOffs sorts the requests that are left at the end of a step. One that was flowing, or
// waiting its turn at a working engine, was only cut short: its outcome is shutdown. One
// that hung was given up, as a user would have: it stays client_abort, and so is abandoned.
type cutOffs struct {
	mu sync.Mutex
	// patience is the silence from which something has hung.
	patience time.Duration
	// silence is how long the engine had given no output at all, when the step was cut.
	silence time.Duration
	// lastServed is the latest start of a request that was served.
	lastServed time.Time
}

// patienceFor returns a silence that misses the targets, and that a step is long enough to show.
func patienceFor(t meter.Targets, step time.Duration) time.Duration {
	return max(t.TTFT, t.Gap, min(slo.DefaultStallAfter, step/2))
}

func (c *cutOffs) reset(patience time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.patience, c.silence = patience, 0
}

// cut must be called before the requests are ended.
func (c *cutOffs) cut(silence time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silence = silence
}

func (c *cutOffs) engineSilent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.silence > c.patience
}

// outcome returns what a record's outcome should be. It must be shown every record.
func (c *cutOffs) outcome(r *meter.Record) meter.Outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.Outcome == meter.OutcomeOK && r.Time.After(c.lastServed) {
		c.lastServed = r.Time
	}
	stalled := r.MaxGapSeconds != nil && *r.MaxGapSeconds > c.patience.Seconds()
	overtaken := r.TTFTSeconds == nil && c.lastServed.Sub(r.Time) > c.patience
	if r.Outcome != meter.OutcomeClientAbort || c.silence > c.patience || stalled || overtaken {
		return r.Outcome
	}
	return meter.OutcomeShutdown
}
