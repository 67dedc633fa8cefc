package meter

import (
	"math"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A write to the client that takes this long was blocked by the client. Shorter
// ones are the cost of the write itself, or of a busy scheduler.
const blockedWrite = 10 * time.Millisecond

// A stream is the timeline of one reply, in constant memory for each choice. An
// unstreamed reply is a stream of one event. Times run from the request's arrival.
type stream struct {
	echo bool

	// The number and time of the current read, and whether its bytes are still
	// being written to the client.
	read    int
	now     time.Duration
	writing bool
	// reportsWrites is set once the caller has called [Exchange.Delivered].
	reportsWrites bool
	// blocked is the total time of the writes that the client blocked.
	blocked, lastUnblocked time.Duration

	choices         []choice  // by index
	firstChoice     [1]choice // saves allocating choices
	seenChoices     int
	finishedChoices int

	// events counts those with output. One with output for two choices is two
	// outputDeltas.
	events, outputDeltas, bytes     int
	reasoningDeltas, reasoningBytes int
	// knownTokens is a lower bound: the server's running count, plus one for each
	// delta since. extraTokens estimates how many more those deltas hold.
	knownTokens int
	extraTokens float64
	text        textStats

	firstOutput, lastOutput, firstAnswer time.Duration
	answered                             bool
	maxGap                               time.Duration
	history                              progressHistory

	usage                  replyUsage
	done, failed, rejected bool
}

func (s *stream) beginRead(at time.Duration) {
	s.read++
	s.now, s.writing = at, s.reportsWrites
}

func (s *stream) endWrite(at time.Duration) {
	if took := at - s.now; took >= blockedWrite {
		s.blocked += took
		s.lastUnblocked = at
	}
	s.writing, s.reportsWrites = false, true
}

func (s *stream) timestamp() timestamp { return timestamp{s.now, s.blocked} }

// complete reports whether the server has said that the reply is over.
func (s *stream) complete() bool { return s.done || s.allFinished() }

// allFinished reports whether every choice has had its finish. That is stricter
// than complete, since servers send a terminator after a failure too.
func (s *stream) allFinished() bool { return s.seenChoices > 0 && s.finishedChoices == s.seenChoices }

// aborted reports whether the server gave up on any choice.
func (s *stream) aborted() bool {
	return slices.ContainsFunc(s.choices, func(c choice) bool { return c.aborted })
}

// liveTokens is the best count so far.
func (s *stream) liveTokens() int { return s.knownTokens + int(math.Round(max(s.extraTokens, 0))) }

// counted reports whether the server's running counts cover all output so far.
func (s *stream) counted() bool {
	return !slices.ContainsFunc(s.choices, func(c choice) bool { return c.uncountedDeltas > 0 })
}

// add takes an event. If the event has no count, its tokens are estimated.
func (s *stream) add(e *wire.Event, estimator *tokenEstimator, flows []Flow) {
	before := s.outputDeltas
	for i := range e.Deltas {
		delta := &e.Deltas[i]
		c := s.choice(delta.Index)
		if delta.HasOutput() {
			s.addOutput(c, delta, flows)
			s.addTokens(c, delta, estimator)
		} else if !delta.Finished {
			c.addEmptyDelta(delta, s.now)
		}
		if !c.finished && (delta.Finished || delta.Aborted) {
			c.aborted = delta.Aborted
		}
		if delta.Finished && !c.finished {
			s.finish(c, delta.FinishMayLag)
		}
	}
	if s.outputDeltas > before {
		s.events++
	}
	if e.Usage != (wire.Usage{}) {
		s.addUsage(e)
	}
	if s.outputDeltas > 0 && s.now == s.firstOutput {
		s.history.start(s.liveTokens())
	}
	s.done, s.failed, s.rejected = s.done || e.Done, s.failed || e.Failed, s.rejected || e.Rejected
}

func (s *stream) choice(index int) *choice {
	if s.choices == nil {
		s.choices = s.firstChoice[:]
	}
	for index >= len(s.choices) {
		s.choices = append(s.choices, choice{})
	}
	c := &s.choices[index]
	if !c.seen {
		c.seen = true
		s.seenChoices++
	}
	return c
}

func (s *stream) addOutput(c *choice, delta *wire.Delta, flows []Flow) {
	now, bytes := s.timestamp(), delta.Answer+delta.Reasoning
	if s.outputDeltas == 0 {
		s.firstOutput = now.at
	}
	if !s.answered && (delta.Answer > 0 || delta.Reasoning == 0) {
		s.answered, s.firstAnswer = true, now.at
	}
	s.history.record(now.at-s.firstOutput, s.liveTokens())
	s.addEmpty(c)
	if c.outputDeltas == 0 {
		c.firstOutput, c.firstRead, c.toolFirst = now, s.read, delta.ToolCalls > 0
		if s.echo {
			bytes = 0 // it is the prompt
		}
	} else {
		s.addGap(c, now, flows)
	}

	c.lastOutput, c.lastToken, s.lastOutput = now, now, now.at
	c.outputDeltas, s.outputDeltas = c.outputDeltas+1, s.outputDeltas+1
	c.bytes, s.bytes = c.bytes+bytes, s.bytes+bytes
	if delta.Reasoning > 0 {
		s.reasoningDeltas++
		s.reasoningBytes += delta.Reasoning
	}
	if c.firstRead == s.read {
		c.firstReadDeltas, c.firstReadBytes = c.outputDeltas, c.bytes
	}
}

// addTokens counts or estimates the output that addOutput has just taken.
func (s *stream) addTokens(c *choice, delta *wire.Delta, estimator *tokenEstimator) {
	listed := max(delta.TokenIDs, delta.Logprobs)
	if s.echo && c.outputDeltas == 1 {
		listed = 1 // after the prompt
	}
	tokens := float64(listed)
	s.text.exactTokens += listed
	if listed == 0 {
		tokens = s.text.add(delta, estimator)
	}

	if delta.TokenIDs > 0 && c.uncountedDeltas == 0 {
		s.countChoice(c, c.usage.Output.N+delta.TokenIDs)
	} else {
		c.uncountedDeltas++
		s.knownTokens++
		s.addExtraTokens(c, tokens-1)
	}
	s.usage.uncountedDeltas++
}

// addEmpty counts the tokens that have come without text since the latest output.
func (s *stream) addEmpty(c *choice) {
	n := c.takeEmpty(s.text.stopBytes)
	s.text.exactTokens += n
	if !c.usage.Output.Known { // else the running count has them
		s.addExtraTokens(c, float64(n))
	}
}

func (s *stream) addExtraTokens(c *choice, tokens float64) {
	c.extraTokens += tokens
	s.extraTokens += tokens
}

func (s *stream) addGap(c *choice, now timestamp, flows []Flow) {
	gap := now.at - c.lastOutput.at
	if blocked := now.blocked - c.lastOutput.blocked; blocked > 0 {
		gap -= blocked
	} else {
		for _, f := range flows {
			f.Gap(gap)
		}
	}
	c.maxGap, s.maxGap = max(c.maxGap, gap), max(s.maxGap, gap)
}

// finish times the end-of-turn token, which arrives with the finish reason. Where
// a finish may lag, one that comes far later than the choice's pace is no token.
func (s *stream) finish(c *choice, mayLag bool) {
	c.finished = true
	s.finishedChoices++
	if c.outputDeltas == 0 {
		return
	}
	silence, steps := s.now-c.lastOutput.at, c.steps()
	s.addEmpty(c)
	if mayLag && s.seenChoices > 1 && silence > 2*c.maxGap {
		return
	}
	// A finish that comes at once, as at a length limit, took no step of its own.
	if steps > 1 && steps == c.steps() && silence > (c.lastOutput.at-c.firstOutput.at)/time.Duration(2*(steps-1)) {
		c.endStep = 1
	}
	c.lastToken = s.timestamp()
}

// countChoice takes the server's count of one choice so far.
func (s *stream) countChoice(c *choice, n int) {
	s.knownTokens += n - c.tokens()
	s.addExtraTokens(c, -c.extraTokens)
	c.usage.Output, c.uncountedDeltas = wire.Count{N: n, Known: true}, 0
	if c.outputDeltas > 0 && c.firstRead == s.read {
		c.firstReadTokens = n
	}
}
