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

// A stream is the timeline of one reply, in constant memory for each choice. A
// whole reply is a stream of one event. Times run from the request's arrival.
type stream struct {
	echo bool

	// The read being looked at.
	read    int
	now     time.Duration
	writing bool
	// paced is set once the caller has shown that it reports deliveries.
	paced bool
	// blocked is the total of blocked writes, and unblocked the end of the last.
	blocked, unblocked time.Duration

	choices  []choice // by index
	one      [1]choice
	seen     int
	finished int

	// events had output; pieces counts such an event once for each choice in it.
	events, pieces, bytes           int
	reasoningPieces, reasoningBytes int
	// tokens is the least that there have been: the running count, and one for
	// each piece since. surplus is how many more those pieces are thought to hold.
	tokens  int
	surplus float64
	shape   shape

	first, latest, firstAnswer time.Duration
	answered                   bool
	maxGap                     time.Duration
	recent                     history

	usage                  replyUsage
	done, failed, rejected bool
}

func (s *stream) beginRead(at time.Duration) {
	s.read++
	s.now, s.writing = at, s.paced
}

func (s *stream) endWrite(at time.Duration) {
	if took := at - s.now; took >= blockedWrite {
		s.blocked += took
		s.unblocked = at
	}
	s.writing, s.paced = false, true
}

func (s *stream) mark() mark { return mark{s.now, s.blocked} }

// complete reports whether the server has said that the reply is over.
func (s *stream) complete() bool { return s.done || s.allFinished() }

// allFinished is stricter than complete: a terminator also follows a failure.
func (s *stream) allFinished() bool { return s.seen > 0 && s.finished == s.seen }

// aborted reports whether the server gave up on any choice.
func (s *stream) aborted() bool {
	return slices.ContainsFunc(s.choices, func(c choice) bool { return c.aborted })
}

// liveTokens is the best count so far.
func (s *stream) liveTokens() int { return s.tokens + int(math.Round(max(s.surplus, 0))) }

// counted reports whether the server's running counts cover all output so far.
func (s *stream) counted() bool {
	return !slices.ContainsFunc(s.choices, func(c choice) bool { return c.uncounted > 0 })
}

// add takes an event. The model estimates its tokens if it has no count.
func (s *stream) add(e *wire.Event, model *eventModel, flows []Flow) {
	before := s.pieces
	for i := range e.Choices {
		news := &e.Choices[i]
		c := s.choice(news.Index)
		if news.HasOutput() {
			s.addOutput(c, news, flows)
			s.addTokens(c, news, model)
		} else if !news.Finished {
			c.addSilent(news, s.now)
		}
		if !c.finished && (news.Finished || news.Aborted) {
			c.aborted = news.Aborted
		}
		if news.Finished && !c.finished {
			s.finish(c)
		}
	}
	if s.pieces > before {
		s.events++
	}
	if e.Usage != (wire.Usage{}) {
		s.addUsage(e)
	}
	if s.pieces > 0 && s.now == s.first {
		s.recent.start(s.liveTokens())
	}
	if s.done = s.done || e.Done; e.Failed {
		s.failed, s.rejected = true, s.rejected || e.Rejected
	}
}

func (s *stream) choice(index int) *choice {
	if s.choices == nil {
		s.choices = s.one[:]
	}
	for index >= len(s.choices) {
		s.choices = append(s.choices, choice{})
	}
	c := &s.choices[index]
	if !c.seen {
		c.seen = true
		s.seen++
	}
	return c
}

func (s *stream) addOutput(c *choice, news *wire.Choice, flows []Flow) {
	now, bytes := s.mark(), news.Answer+news.Reasoning
	if s.pieces == 0 {
		s.first = now.at
	}
	if !s.answered && (news.Answer > 0 || news.Reasoning == 0) {
		s.answered, s.firstAnswer = true, now.at
	}
	s.recent.note(now.at-s.first, s.liveTokens())
	s.addEmpty(c)
	if c.pieces == 0 {
		c.first, c.firstRead, c.toolFirst = now, s.read, news.ToolCalls > 0
		if s.echo {
			bytes = 0 // it is the prompt
		}
	} else {
		s.addGap(c, now, flows)
	}

	c.latest, c.last, s.latest = now, now, now.at
	c.pieces, s.pieces = c.pieces+1, s.pieces+1
	c.bytes, s.bytes = c.bytes+bytes, s.bytes+bytes
	if news.Reasoning > 0 {
		s.reasoningPieces++
		s.reasoningBytes += news.Reasoning
	}
	if c.firstRead == s.read {
		c.firstPieces, c.firstBytes = c.pieces, c.bytes
	}
}

// addTokens counts or estimates the output that addOutput has just taken.
func (s *stream) addTokens(c *choice, news *wire.Choice, model *eventModel) {
	listed := max(news.TokenIDs, news.Logprobs)
	if s.echo && c.pieces == 1 {
		listed = 1 // after the prompt
	}
	tokens := float64(listed)
	if s.shape.plain += listed; listed == 0 {
		tokens = s.shape.add(news, model)
	}

	if news.TokenIDs > 0 && c.uncounted == 0 {
		s.countChoice(c, c.usage.Output.N+news.TokenIDs)
	} else {
		c.uncounted++
		s.tokens++
		s.addSurplus(c, tokens-1)
	}
	s.usage.uncounted++
}

// addEmpty counts the tokens that have come without text since the latest output.
func (s *stream) addEmpty(c *choice) {
	n := c.takeEmpty(s.shape.stopBytes)
	s.shape.plain += n
	if !c.usage.Output.Known { // else the running count has them
		s.addSurplus(c, float64(n))
	}
}

func (s *stream) addSurplus(c *choice, tokens float64) {
	c.surplus += tokens
	s.surplus += tokens
}

func (s *stream) addGap(c *choice, now mark, flows []Flow) {
	gap := now.at - c.latest.at
	if blocked := now.blocked - c.latest.blocked; blocked > 0 {
		gap -= blocked
	} else {
		for _, f := range flows {
			f.Gap(gap)
		}
	}
	c.maxGap, s.maxGap = max(c.maxGap, gap), max(s.maxGap, gap)
}

// finish times the end-of-turn token, which arrives with the finish reason.
// SGLang holds every choice's finish until the longest is over, so among
// several choices a late one is not taken for a token.
func (s *stream) finish(c *choice) {
	c.finished = true
	s.finished++
	if c.pieces == 0 {
		return
	}
	silence, steps := s.now-c.latest.at, c.steps()
	if s.addEmpty(c); s.seen > 1 && silence > 2*c.maxGap {
		return
	}
	// A finish that comes at once, as at a length limit, took no step of its own.
	if steps > 1 && steps == c.steps() && silence > (c.latest.at-c.first.at)/time.Duration(2*(steps-1)) {
		c.endStep = 1
	}
	c.last = s.mark()
}

// countChoice takes the server's count of one choice so far.
func (s *stream) countChoice(c *choice, n int) {
	s.tokens += n - c.tokens()
	s.addSurplus(c, -c.surplus)
	c.usage.Output, c.uncounted = wire.Count{N: n, Known: true}, 0
	if c.pieces > 0 && c.firstRead == s.read {
		c.firstCount = n
	}
}
