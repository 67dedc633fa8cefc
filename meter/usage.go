package meter

import (
	"cmp"
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// Servers report usage in three ways, and may mix them in one stream:
//
//   - on an event about one choice, for that choice so far;
//   - on an event of its own, for the whole reply;
//   - on an event of its own after each finish, for that choice (llama.cpp).
//
// The first is kept with the choice. The other two look alike, and are told
// apart by whether a finished choice is still owed a report.

// replyUsage is the usage that came on events not about one choice.
type replyUsage struct {
	earlier           usageSum   // one report for each of several choices
	latest            wire.Usage // replaced by the next, unless that is for another choice
	latestIsForChoice bool       // latest was owed to a finished choice
	// uncountedDeltas is the pieces that have come since latest.
	uncountedDeltas int
}

func (s *stream) addUsage(e *wire.Event) {
	u := e.Usage
	if len(e.Deltas) == 1 || len(e.Deltas) > 1 && u.OneChoice {
		s.addChoiceUsage(&s.choices[e.Deltas[0].Index], u)
		return
	}
	r := &s.usage
	if u.Output.Known {
		if r.latestIsForChoice && r.earlier.reports+1 < s.finishedChoices {
			r.earlier.add(r.latest)
			r.latest = wire.Usage{}
		}
		r.latestIsForChoice, r.uncountedDeltas = r.earlier.reports < s.finishedChoices, 0
		if s.seenChoices == 1 && s.finishedChoices == 0 { // a running count on events of its own
			s.countChoice(&s.choices[len(s.choices)-1], u.Output.N)
		}
	}
	r.latest = mergeUsage(r.latest, u)
}

func (s *stream) addChoiceUsage(c *choice, u wire.Usage) {
	if zero := (wire.Count{Known: true}); u.Output == zero {
		// Ollama sends zeros until it has the real usage.
		if u.Input == zero && (!c.finished || c.outputDeltas > 1) {
			return
		}
		if c.outputDeltas > 0 && !c.finished {
			u.Output = wire.Count{}
		}
	}
	if u.Output.Known {
		s.countChoice(c, u.Output.N)
	}
	c.usage = mergeUsage(c.usage, u)
}

// mergeUsage returns old with the fields that news has.
func mergeUsage(old, delta wire.Usage) wire.Usage {
	return wire.Usage{
		Input: delta.Input.Or(old.Input), Cached: delta.Cached.Or(old.Cached),
		Output: delta.Output.Or(old.Output), Reasoning: delta.Reasoning.Or(old.Reasoning),
		Prefill: cmp.Or(delta.Prefill, old.Prefill), Decode: cmp.Or(delta.Decode, old.Decode),
		Load: cmp.Or(delta.Load, old.Load), OneChoice: delta.OneChoice || old.OneChoice,
	}
}

// A usageSum adds up reports that each cover a different choice.
type usageSum struct {
	reports int
	sum     wire.Usage
	// first is the first report with a prompt, and prompts counts such reports.
	first         wire.Usage
	prompts       int
	promptsDiffer bool
	// decodeSteps is the gaps between tokens that sum.Decode timed.
	decodeSteps int
}

func (t *usageSum) add(u wire.Usage) {
	if u.Output.Known {
		t.reports++
	}
	if u.Input.Known {
		if t.prompts++; t.prompts == 1 {
			t.first = u
		}
		t.promptsDiffer = t.promptsDiffer || u.Input != t.first.Input
	}
	if u.Decode > 0 && u.Output.N > 1 {
		t.sum.Decode += u.Decode
		t.decodeSteps += u.Output.N - 1
	}
	s := &t.sum
	s.Input, s.Cached = s.Input.Plus(u.Input), s.Cached.Plus(u.Cached)
	s.Output, s.Reasoning = s.Output.Plus(u.Output), s.Reasoning.Plus(u.Reasoning)
	s.Prefill, s.Load, s.OneChoice = max(s.Prefill, u.Prefill), max(s.Load, u.Load), s.OneChoice || u.OneChoice
}

// counts are the server's word on a whole request.
type counts struct {
	input, cached, reasoning wire.Count
	// output is known only if it covers everything that was sent. Otherwise
	// its N is the least that the reply can have had.
	output        wire.Count
	prefill, load time.Duration
	decode        time.Duration
	decodeSteps   int
}

// counts settles the usage of a request with a batch of so many prompts.
func (s *stream) counts(batch int) counts {
	var byChoice usageSum
	current, all := true, true
	for i := range s.choices {
		c := &s.choices[i]
		byChoice.add(c.usage)
		current = current && (c.uncountedDeltas == 0 || !c.usage.Output.Known)
		all = all && (c.outputDeltas == 0 || c.usage.Output.Known)
	}
	// Some servers put the total on the last choice to finish.
	over := s.allFinished() || s.done && !s.failed
	choicesCounted := current && (all || over && !byChoice.sum.OneChoice)

	whole := s.usage.earlier
	whole.add(s.usage.latest)
	wholeCounted := whole.reports > 0 && s.usage.uncountedDeltas == 0 && (over || !s.usage.latestIsForChoice)

	best, other, counted := whole, byChoice, wholeCounted
	if !wholeCounted && byChoice.reports > 0 {
		best, other, counted = byChoice, whole, choicesCounted
	}
	n := counts{output: best.sum.Output, reasoning: best.sum.Reasoning.Or(other.sum.Reasoning)}
	if !counted {
		n.output = wire.Count{N: max(s.knownTokens, n.output.N)}
	}

	timed := best
	if timed.decodeSteps == 0 {
		timed = other
	}
	n.decode, n.decodeSteps = timed.sum.Decode, timed.decodeSteps
	n.prefill, n.load = cmp.Or(best.sum.Prefill, other.sum.Prefill), cmp.Or(best.sum.Load, other.sum.Load)

	n.input, n.cached = best.prompt(batch)
	if input, cached := other.prompt(batch); !n.input.Known || n.input == input {
		n.input, n.cached = input, n.cached.Or(cached)
	}
	return n
}

// prompt counts each prompt once, however many choices reported it.
func (t *usageSum) prompt(batch int) (input, cached wire.Count) {
	switch {
	case batch > t.prompts && t.sum.OneChoice:
		return wire.Count{}, wire.Count{} // only some of the batch was reported
	case batch <= 1 && !t.promptsDiffer || t.prompts <= 1:
		return t.first.Input, t.first.Cached
	}
	input, cached = t.sum.Input, t.sum.Cached
	if batch > 1 && batch < t.prompts {
		input.N, cached.N = input.N*batch/t.prompts, cached.N*batch/t.prompts
	}
	return input, cached
}
