package meter

import (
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
	// tokens is the best count so far.
	tokens int

	first, latest, firstAnswer time.Duration
	answered                   bool
	maxGap                     time.Duration
	recent                     history

	usage        replyUsage
	done, failed bool
}

// A choice is the timeline of one generated text.
type choice struct {
	seen, finished bool
	pieces, bytes  int

	// first is the first output, latest the last, and last the last token.
	first, latest, last mark
	maxGap              time.Duration

	// What came in the read at first. Its count is 0 without a running count.
	firstRead, firstPieces, firstBytes, firstCount int

	// usage is what the server has said of this choice alone, and uncounted is
	// the pieces that have come since.
	usage     wire.Usage
	uncounted int
}

// A mark is a moment, with the time that had been lost to the client by then.
type mark struct{ at, blocked time.Duration }

func (c *choice) tokens() int { return c.usage.Output.N + c.uncounted }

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

func (s *stream) add(e *wire.Event, flows []Flow) {
	before := s.pieces
	for i := range e.Choices {
		news := &e.Choices[i]
		c := s.choice(news.Index)
		if news.HasOutput() {
			s.addOutput(c, news, flows)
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
	s.done, s.failed = s.done || e.Done, s.failed || e.Failed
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
	if c.pieces == 0 {
		c.first, c.firstRead = now, s.read
		if s.echo {
			bytes = 0 // it is the prompt
		}
	} else {
		s.addGap(c, now, flows)
	}
	s.recent.note(now.at-s.first, s.progress())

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

	if news.TokenIDs > 0 && c.uncounted == 0 {
		s.countChoice(c, c.usage.Output.N+news.TokenIDs)
	} else {
		c.uncounted++
		s.tokens++
	}
	s.usage.uncounted++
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
	if c.pieces > 0 && (s.seen == 1 || s.now-c.latest.at <= 2*c.maxGap) {
		c.last = s.mark()
	}
}

// countChoice takes the server's count of one choice so far.
func (s *stream) countChoice(c *choice, n int) {
	s.tokens += n - c.tokens()
	c.usage.Output, c.uncounted = wire.Count{N: n, Known: true}, 0
	if c.pieces > 0 && c.firstRead == s.read {
		c.firstCount = n
	}
}
