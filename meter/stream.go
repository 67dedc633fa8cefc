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
	echo   bool
	pauses pauses

	// The number and time of the current read, and whether its bytes are still
	// being written to the client.
	read    int
	now     time.Duration
	writing bool
	// reportsWrites is set once the caller has called [Exchange.Delivered].
	reportsWrites bool
	// blocked is the total time of the writes that the client blocked.
	blocked, lastUnblocked time.Duration
	// paused is the total time of this process's pauses by now. afterPause says that some
	// of it came since the read before.
	paused     time.Duration
	afterPause bool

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
	// shownTokens is what the events hold by themselves, whatever the server counts.
	shownTokens float64
	text        textStats

	// outputRead is the latest read that had output.
	outputRead, toolCalls int
	// steps is the most deltas of any one choice.
	steps                   int
	firstOutput, lastOutput time.Duration
	maxGap                  time.Duration
	history                 progressHistory
	// unread had something that could not be read. blankStart came before the first
	// output, and had nothing that was recognised.
	unread, blankStart unreadEvents

	usage                  replyUsage
	done, failed, rejected bool
}

func (s *stream) beginRead(at time.Duration) {
	s.read++
	paused := s.pauses.between(s.now, at)
	s.paused, s.afterPause = s.paused+paused, paused > 0
	s.now, s.writing = at, s.reportsWrites
}

func (s *stream) endWrite(at time.Duration) {
	if blocked := s.pauses.blocked(s.now, at); blocked > 0 {
		s.blocked += blocked
		s.lastUnblocked = at
	}
	s.writing, s.reportsWrites = false, true
}

// restart forgets all events so far.
func (s *stream) restart() {
	*s = stream{
		echo: s.echo, text: textStats{stopBytes: s.text.stopBytes}, pauses: s.pauses, paused: s.paused, afterPause: s.afterPause,
		read: s.read, now: s.now, writing: s.writing, reportsWrites: s.reportsWrites, blocked: s.blocked, lastUnblocked: s.lastUnblocked,
	}
}

func (s *stream) timestamp() timestamp { return timestamp{s.now, s.blocked, s.paused} }

// silence is how long the engine has been seen to send no output.
func (s *stream) silence(now time.Duration) time.Duration {
	return s.pauses.running(max(s.lastOutput, s.lastUnblocked), now)
}

// showsAPI reports whether any event has said something that only an inference API says.
func (s *stream) showsAPI() bool {
	return s.outputDeltas+s.finishedChoices > 0 || s.usage.seen || s.done || s.failed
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
			s.retractFinish(c)
			s.addOutput(c, delta, flows)
			s.addTokens(c, delta, estimator)
		} else if delta.Finish == wire.Unfinished {
			c.addEmptyDelta(delta, s.now)
		}
		if delta.Finish != wire.Unfinished {
			s.addFinish(c, delta)
		}
	}
	switch {
	case s.outputDeltas > before:
		s.events++
	case e.HasFinish(), s.allFinished():
	case e.Unread:
		s.unread.add(s.now)
	case s.outputDeltas == 0 && !slices.ContainsFunc(e.Deltas, func(d wire.Delta) bool { return d.Opens || d.HasText }):
		s.blankStart.add(s.now)
	}
	if e.Usage != (wire.Usage{}) {
		s.addUsage(e)
	}
	if s.outputDeltas > 0 && s.now == s.firstOutput {
		s.history.start(s.liveTokens())
	}
	if e.Done {
		s.done = true
		s.acceptDoubtedFinishes()
	}
	s.failed, s.rejected = s.failed || e.Failed, s.rejected || e.Rejected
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
	s.outputRead, s.toolCalls = s.read, s.toolCalls+delta.ToolCalls
	s.addReasoning(c, delta)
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
	s.steps = max(s.steps, c.outputDeltas)
	c.bytes, s.bytes = c.bytes+bytes, s.bytes+bytes
	if c.firstRead == s.read {
		c.firstReadDeltas, c.firstReadBytes = c.outputDeltas, c.bytes
	}
}

// addReasoning tells the reasoning from the answer, before the delta is counted.
func (s *stream) addReasoning(c *choice, delta *wire.Delta) {
	deltas, bytes := min(delta.Reasoning, 1), delta.Reasoning
	if delta.EarlierIsReasoning {
		deltas, bytes = deltas+c.outputDeltas-c.reasoningDeltas, bytes+max(c.bytes-c.reasoningBytes, 0)
		c.answered = false
	}
	c.reasoningDeltas, s.reasoningDeltas = c.reasoningDeltas+deltas, s.reasoningDeltas+deltas
	c.reasoningBytes, s.reasoningBytes = c.reasoningBytes+bytes, s.reasoningBytes+bytes
	// Token ids with no text are the answer, unless there has been reasoning.
	if !c.answered && (delta.Answer > 0 || c.reasoningDeltas == 0) {
		c.answered, c.firstAnswer = true, s.now
	}
}

// firstAnswer is the first output of any choice that is not reasoning.
func (s *stream) firstAnswer() (at time.Duration, answered bool) {
	for i := range s.choices {
		if c := &s.choices[i]; c.answered && (!answered || c.firstAnswer < at) {
			at, answered = c.firstAnswer, true
		}
	}
	return at, answered
}

// addTokens counts or estimates the output that addOutput has just taken.
func (s *stream) addTokens(c *choice, delta *wire.Delta, estimator *tokenEstimator) {
	listed := max(delta.TokenIDs, delta.Logprobs)
	if s.echo && c.outputDeltas == 1 {
		listed = 1 // after the prompt
	} else {
		c.floor.add(delta)
	}
	tokens := float64(listed)
	s.text.exactTokens += listed
	if listed == 0 {
		tokens = s.text.add(delta, estimator)
	}
	s.shownTokens += tokens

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
	s.shownTokens += float64(n)
	if !c.usage.Output.Known { // else the running count has them
		s.addExtraTokens(c, float64(n))
	}
}

func (s *stream) addExtraTokens(c *choice, tokens float64) {
	c.extraTokens += tokens
	s.extraTokens += tokens
}

func (s *stream) addGap(c *choice, now timestamp, flows []Flow) {
	blocked, paused := now.blocked-c.lastOutput.blocked, now.paused-c.lastOutput.paused
	gap := max(now.at-c.lastOutput.at-blocked-paused, 0)
	// Events that waited out a pause are read together.
	distorted := paused > share(gap, maxPausedPart) || s.afterPause && gap == 0
	if blocked == 0 && !distorted && s.unread.last <= c.lastOutput.at {
		for _, f := range flows {
			f.Gap(gap)
		}
	}
	c.maxGap, s.maxGap = max(c.maxGap, gap), max(s.maxGap, gap)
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
