package meter

import (
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A choiceEnd is how a choice ended.
type choiceEnd struct {
	finish wire.Finish
	reason string
	// order is how many choices had finished before it.
	order int

	// retracted says that output once followed a finish. From then on, one that comes
	// with text is only doubted until the stream ends, as the server may send one with
	// every token.
	retracted bool
	doubted   wire.Finish
}

func (e *choiceEnd) finished() bool { return e.finish != wire.Unfinished }

// complete reports whether the server has said that the reply is over.
func (s *stream) complete() bool { return s.done || s.allFinished() }

// allFinished reports whether every choice has had its finish. That is stricter
// than complete, since servers send a terminator after a failure too.
func (s *stream) allFinished() bool { return s.seenChoices > 0 && s.finishedChoices == s.seenChoices }

// worstEnd is the worst ending of any choice, and of those the first.
func (s *stream) worstEnd() (worst choiceEnd) {
	for i := range s.choices {
		if e := s.choices[i].choiceEnd; e.finish > worst.finish || e.finished() && e.finish == worst.finish && e.order < worst.order {
			worst = e
		}
	}
	return worst
}

func (s *stream) addFinish(c *choice, delta *wire.Delta) {
	switch {
	case c.finished():
		if delta.Finish > c.finish || c.reason == "" && delta.Finish == c.finish {
			c.finish, c.reason = delta.Finish, delta.Reason
		}
	case c.retracted && delta.HasOutput():
		c.doubted, c.reason = delta.Finish, delta.Reason
	default:
		s.setFinish(c, delta.Finish, delta.Reason)
		s.timeEndToken(c)
	}
}

func (s *stream) setFinish(c *choice, finish wire.Finish, reason string) {
	c.finish, c.reason, c.order, c.doubted = finish, reason, s.finishedChoices, wire.Unfinished
	s.finishedChoices++
}

// retractFinish is called for each output, since a finish that output follows was none.
// It is only doubted after one such event, which may be a gateway's last word.
func (s *stream) retractFinish(c *choice) {
	if c.doubted = wire.Unfinished; c.outputDeltas > 0 {
		c.doubted = c.finish
	}
	if c.finished() {
		s.finishedChoices--
		c.retracted = true
		c.laterEmpty, c.endStep = c.laterEmpty+c.endStep, 0
	}
	c.finish, s.done = wire.Unfinished, false
}

// acceptDoubtedFinishes is called at the terminator, or at a clean close.
func (s *stream) acceptDoubtedFinishes() {
	for i := range s.choices {
		if c := &s.choices[i]; c.doubted != wire.Unfinished {
			s.setFinish(c, c.doubted, c.reason)
		}
	}
}

// timeEndToken times the end-of-turn token, which arrives with the finish reason.
func (s *stream) timeEndToken(c *choice) {
	if c.outputDeltas == 0 {
		return
	}
	silence, steps := s.now-c.lastOutput.at, c.steps()
	s.addEmpty(c)
	// A server may hold every finish until its longest choice is over, as SGLang does.
	// One that comes far later than the choice's pace, while others went on, is no token.
	if s.lastOutput > c.lastOutput.at && silence > 2*c.maxGap {
		return
	}
	// A finish that comes at once, as at a length limit, took no step of its own.
	if steps > 1 && steps == c.steps() && silence > (c.lastOutput.at-c.firstOutput.at)/time.Duration(2*(steps-1)) {
		c.endStep = 1
	}
	c.lastToken = s.timestamp()
}
