package meter

import (
	"cmp"
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// Servers report usage in three ways, and may mix them in one stream:
//
//  1. on an event about one choice: the count of that choice so far;
//  2. on an event of its own: the count of the whole reply;
//  3. on an event of its own after each finish: the count of that choice.
//
// The first is kept with the choice. The other two look alike. A report is taken
// for the third kind while there are more finished choices than such reports.

// replyUsage is the usage that came on events of its own.
type replyUsage struct {
	// seen says that any event had usage, of whichever kind.
	seen bool
	// earlier adds up the reports of the third kind, but for the latest.
	earlier usageSum
	// latest is replaced by the next report, unless that is for another choice.
	latest            wire.Usage
	latestIsForChoice bool
	// uncountedDeltas is the output that has come since latest.
	uncountedDeltas int
}

func (s *stream) addUsage(e *wire.Event) {
	u, r := e.Usage, &s.usage
	r.seen = true
	if u.Input.Known && u.Input.N == 0 { // no prompt is that short
		u.Input, u.Cached = wire.Count{}, wire.Count{}
	}
	if len(e.Deltas) == 1 && (!u.AllChoices || s.seenChoices == 1) || len(e.Deltas) > 1 && u.OneChoice {
		s.addChoiceUsage(&s.choices[e.Deltas[0].Index], u)
		return
	}
	if u.Output.Known && s.contradictsReport(u.Output.N) {
		u = withoutOutput(u)
	}
	if u.Output.Known {
		if r.latestIsForChoice && r.earlier.reports+1 < s.finishedChoices {
			r.earlier.add(r.latest)
			r.latest = wire.Usage{}
		}
		r.latestIsForChoice, r.uncountedDeltas = r.earlier.reports < s.finishedChoices && !u.AllChoices, 0
		if s.seenChoices == 1 && s.finishedChoices == 0 { // a running count on events of its own
			s.countChoice(&s.choices[len(s.choices)-1], u.Output.N)
		}
	}
	r.latest = mergeUsage(r.latest, u)
}

func (s *stream) addChoiceUsage(c *choice, u wire.Usage) {
	if u.Output.Known && c.contradicts(u.Output.N) {
		u = withoutOutput(u)
	}
	if u.Output.Known {
		s.countChoice(c, u.Output.N)
	}
	c.usage = mergeUsage(c.usage, u)
}

// mergeUsage returns old with the fields that newer has.
func mergeUsage(old, newer wire.Usage) wire.Usage {
	return wire.Usage{
		Input: old.Input.Updated(newer.Input), Cached: old.Cached.Updated(newer.Cached),
		Output: old.Output.Updated(newer.Output), Reasoning: old.Reasoning.Updated(newer.Reasoning),
		Prefill: cmp.Or(newer.Prefill, old.Prefill), Decode: cmp.Or(newer.Decode, old.Decode),
		Load: cmp.Or(newer.Load, old.Load), OneChoice: newer.OneChoice || old.OneChoice,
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

// serverCounts is what the server reported for a whole request.
type serverCounts struct {
	input, cached, reasoning wire.Count
	// output is known only if it covers everything that was sent. Otherwise
	// its N is the least that the reply can have had.
	output        wire.Count
	prefill, load time.Duration
	decode        time.Duration
	decodeSteps   int
}

// reconcileUsage makes one set of counts from all of a reply's reports. batch is
// the number of prompts in the request, or 0 for a single one.
//
// It prefers reports on events of their own, if they cover all the output, and
// else adds up the choices' own. Whatever the preferred reports lack is taken from
// the others. In these examples A and B are choices, and "usage 20" is a report of
// 20 output tokens on an event of its own:
//
//	A…, finish A, usage 20                        20: the whole reply's
//	A… B…, finish A, finish B, usage 50           50: the whole reply's
//	A… B…, finish A, usage 20, finish B, usage 30 50: one for each choice
//	A… B…, finish A with 20, finish B with 30     50: the choices' own
//	A… B…, finish A, finish B with 50             50: the total, on the last choice
//	A with 7, A with 10, the client leaves        10: a running count, up to date
//	A with 7, A, A, the client leaves             unknown, and at least 9
//	A… B…, finish A, usage 20, the client leaves  unknown: B was never counted
//
// A prompt of 9 tokens that both choices report is 9, not 18, unless the request
// was a batch of two prompts.
func (s *stream) reconcileUsage(batch int) serverCounts {
	var byChoice usageSum
	countsCurrent, allReported := true, true
	for i := range s.choices {
		c := &s.choices[i]
		byChoice.add(c.usage)
		countsCurrent = countsCurrent && (c.uncountedDeltas == 0 || !c.usage.Output.Known)
		allReported = allReported && (c.outputDeltas == 0 || c.usage.Output.Known)
	}
	// Some servers put the total on the last choice to finish.
	over := s.allFinished() || s.done && !s.failed
	choicesCounted := countsCurrent && (allReported || over && !byChoice.sum.OneChoice)

	byReply := s.usage.earlier
	byReply.add(s.usage.latest)
	replyCounted := byReply.reports > 0 && s.usage.uncountedDeltas == 0 && (over || !s.usage.latestIsForChoice)

	best, other, counted := byReply, byChoice, replyCounted
	if !replyCounted && byChoice.reports > 0 {
		best, other, counted = byChoice, byReply, choicesCounted
	}
	n := serverCounts{output: best.sum.Output, reasoning: best.sum.Reasoning.Or(other.sum.Reasoning)}
	if !counted || s.contradictsTotal(n.output.N) {
		n.output = wire.Count{N: max(s.knownTokens, n.output.N)}
	}
	if n.reasoning.N == 0 && s.reasoningDeltas > 0 {
		n.reasoning = wire.Count{}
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
