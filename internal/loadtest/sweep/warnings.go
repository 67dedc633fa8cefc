package sweep

import (
	"fmt"
	"sync/atomic"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// warnings says where the steps were not the load that was asked for.
func (r *run) warnings(g *analysis.Group) (warnings []string) {
	add := func(applies bool, sentence string, args ...any) {
		if applies {
			warnings = append(warnings, fmt.Sprintf(sentence, args...))
		}
	}
	add(r.engineHung(), "The engine hung: it gave no token to any request for over %s, so the sweep stopped.", r.cutOffs.patience)
	add(len(r.Prompts) > 0 && r.sent.Load() > uint64(len(r.Prompts)),
		"%d prompts served %d requests, so a prefix cache may have flattered the result.", len(r.Prompts), r.sent.Load())
	add(r.cacheFlatters(g), "More of each prompt came from the engine's cache than was meant to. If it has seen this sweep before, change -seed.")
	does := "refuses"
	if r.ignoreEOS {
		does = "ignores"
	}
	add(r.replies.short(), "Replies had %s tokens on average, where %s were asked for: the server %s ignore_eos, or has a limit of its own. "+
		"The figures hold only for replies so short.", format.Plain(r.replies.served.mean()), format.Plain(r.replies.wanted.mean()), does)
	for _, step := range r.steps {
		add(step.Overran, "At %s requests/s, the limit of %s in flight was reached. Later ones left late or not at all, and the step counts as saturated.",
			format.Plain(step.Rate), format.Counted(MaxConcurrency, "request"))
	}
	for _, l := range r.late {
		add(true, "At %s requests/s, the load generator fell behind: %d of %d requests left late, by up to %s. "+
			"That time is in their TTFT, so the engine may be better than it looks. Run the sweep on a machine with more to spare.",
			format.Plain(l.rate), l.late, l.sent, format.Seconds(l.worst.Seconds()))
	}
	return warnings
}

// cachedWithin is how far the cached share may be from that of the records.
const cachedWithin = 0.15

// cacheFlatters reports whether the engine seems to have known the made-up prompts. Up to
// templateTokens of any prompt may be cached, since all share the template.
func (r *run) cacheFlatters(g *analysis.Group) bool {
	const templateTokens = 32
	switch {
	case len(r.Prompts) > 0, g.CachedShare == nil:
		return false
	case r.traffic == nil:
		return *g.CachedShare > 0.5
	}
	return *g.CachedShare > r.traffic.Mean.CachedShare+max(cachedWithin, templateTokens/r.traffic.Mean.InputTokens)
}

// replySizes sets the tokens of whole replies against those that were asked for.
type replySizes struct{ wanted, served tally }

type tally struct{ count, sum atomic.Int64 }

func (t *tally) add(n int) {
	t.count.Add(1)
	t.sum.Add(int64(n))
}

func (t *tally) mean() float64 { return float64(t.sum.Load()) / float64(t.count.Load()) }

func (s *replySizes) asked(r load.Request) { s.wanted.add(r.MaxTokens) }

func (s *replySizes) got(r *meter.Record) {
	// A reply that reached its limit is whole, however low the estimate of its size.
	if r.Outcome == meter.OutcomeOK && r.OutputTokens != nil && (r.TokenSource != meter.TokensEstimated || r.FinishReason != "length") {
		s.served.add(*r.OutputTokens)
	}
}

// short reports whether the replies had under 90% of the tokens asked for.
func (s *replySizes) short() bool {
	return 10*s.served.count.Load() > s.wanted.count.Load() && s.served.mean() < 0.9*s.wanted.mean()
}
