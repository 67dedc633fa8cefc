// Package incident is for tests: it describes an incident that was staged on a real engine,
// and scores the causes that a meter found for it. "make accuracy" stages and records the
// incidents, and this package's tests replay the recordings.
package incident

import (
	"fmt"
	"slices"

	"github.com/tpsproxy/tpsproxy/meter"
)

// The tenants. Only Batch sends long prompts beside other requests.
const (
	TenantHeader = "X-Tenant"
	Chat         = "chat"
	Batch        = "batch"
)

// Truth is the causes that are true of an incident's misses. The first of each list is the
// one that was staged.
type Truth struct {
	Slow []meter.Cause `json:"slow"`
	Wait []meter.Cause `json:"wait"`
}

// A Recording is what clients saw. Times are in microseconds since its start.
type Recording struct {
	Truth     Truth   `json:"truth"`
	TargetTPS float64 `json:"target_tps"`
	// The other targets.
	TargetTTFT int64 `json:"target_ttft"`
	TargetGap  int64 `json:"target_gap"`
	// Onset is the end of the healthy spell.
	Onset    int64     `json:"onset"`
	Requests []Request `json:"requests"`
}

// A Request is one that succeeded.
type Request struct {
	Tenant string `json:"tenant"`
	Start  int64  `json:"start"`
	End    int64  `json:"end"`
	// PromptWords is the length of the prompt, whose words were a token each.
	PromptWords int `json:"prompt_words"`
	// The engine's own counts, and its time for the prompt.
	Input   int   `json:"input"`
	Cached  int   `json:"cached"`
	Output  int   `json:"output"`
	Prefill int64 `json:"prefill"`
	// Gaps has the time before each event with text, the first from Start. An unstreamed reply has none.
	Gaps []int64 `json:"gaps,omitempty"`
}

// A Score counts the causes of misses. A request that missed both kinds of target counts twice.
type Score struct {
	Right, Wrong, Unknown int
	// Found counts each cause, as in "slow prefill".
	Found map[string]int
}

// Score judges each record's causes. A prefill is right only if it names the tenant Batch.
func (t Truth) Score(records []meter.Record) Score {
	s := Score{Found: map[string]int{}}
	judge := func(kind string, found meter.Cause, right bool) {
		switch {
		case found == "":
			return
		case found == meter.CauseUnknown:
			s.Unknown++
		case right:
			s.Right++
		default:
			s.Wrong++
		}
		s.Found[kind+" "+string(found)]++
	}
	for _, r := range records {
		named := r.SlowCause != meter.CausePrefill || r.SlowedBy != nil && r.SlowedBy.Labels["tenant"] == Batch
		judge("slow", r.SlowCause, slices.Contains(t.Slow, r.SlowCause) && named)
		// Only a long prompt can be to blame for its own wait.
		long := r.WaitCause != meter.CausePrompt || r.InputTokens != nil && *r.InputTokens > 500
		judge("wait", r.WaitCause, slices.Contains(t.Wait, r.WaitCause) && long)
	}
	return s
}

// Misses is how many were scored.
func (s Score) Misses() int { return s.Right + s.Wrong + s.Unknown }

func (s Score) String() string {
	return fmt.Sprintf("%d misses: %d right, %d wrong, %d unknown; found %v", s.Misses(), s.Right, s.Wrong, s.Unknown, s.Found)
}

// Check requires at least 10 misses, of which 80% are right and under 5% wrong.
func (s Score) Check() error {
	if n := s.Misses(); n < 10 || 5*s.Right < 4*n || 20*s.Wrong >= n {
		return fmt.Errorf("%v; want at least 10 misses, 80%% right and under 5%% wrong", s)
	}
	return nil
}
