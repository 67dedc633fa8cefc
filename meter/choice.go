package meter

import (
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// maxSplitTokens is the most tokens of one character that can come before the
// one that completes it.
const maxSplitTokens = 3

// A choice is the timeline of one generated text.
type choice struct {
	seen bool
	// The reasoning is part of outputDeltas and bytes.
	outputDeltas, bytes             int
	reasoningDeltas, reasoningBytes int
	floor                           tokenFloor
	choiceEnd

	// lastToken is later than lastOutput if the finish brought an end-of-turn token.
	firstOutput, lastOutput, lastToken timestamp
	maxGap                             time.Duration
	// firstAnswer is the first output that is not reasoning, if answered.
	firstAnswer time.Duration
	answered    bool

	// opening is when the engine seems to have made its first token, if opened.
	opening time.Duration
	opened  bool
	// toolFirst says that the first output was a tool call.
	toolFirst bool

	// Tokens that came as empty events: before the first output, after it, and
	// since the latest output.
	leadingEmpty, laterEmpty, pendingEmpty int
	// endStep is 1 if the finish took a step of its own: the end-of-turn token.
	endStep int

	// The read that brought the first output: its number, and what it held.
	// firstReadTokens is 0 unless the server sends a running count.
	firstRead, firstReadDeltas, firstReadBytes, firstReadTokens int

	// usage is what the server has said of this choice alone. uncountedDeltas have
	// come since, and are estimated to hold extraTokens beyond one each.
	usage           wire.Usage
	uncountedDeltas int
	extraTokens     float64
}

// A timestamp is a moment, with the total time that the client had blocked by then,
// and that this process had been paused.
type timestamp struct{ at, blocked, paused time.Duration }

func (c *choice) tokens() int { return c.usage.Output.N + c.uncountedDeltas }

// steps is the events from the first output on that each stood for a token or more.
func (c *choice) steps() int { return c.outputDeltas + c.laterEmpty + c.endStep }

// lead is the time from the opening to the first output.
func (c *choice) lead() time.Duration {
	if !c.opened || c.outputDeltas == 0 {
		return 0
	}
	return c.firstOutput.at - c.opening
}

// addEmptyDelta takes an event that has neither output nor a finish.
func (c *choice) addEmptyDelta(delta *wire.Delta, now time.Duration) {
	switch {
	case delta.Opens:
		// A server may repeat the role while it reads the prompt, so the last counts.
		if c.outputDeltas == 0 {
			c.opening, c.opened, c.pendingEmpty = now, true, 0
		}
	case delta.HasText || delta.Logprobs > 0:
		if c.outputDeltas == 0 && c.pendingEmpty == 0 {
			c.opening, c.opened = now, true
		}
		c.pendingEmpty += max(delta.Logprobs, 1)
	}
}

// takeEmpty returns the tokens that empty events stood for, now that output or a
// finish has followed them. A longer run than a split character or a stop string
// can explain is keep-alives.
func (c *choice) takeEmpty(stopBytes int) int {
	n := c.pendingEmpty
	if c.pendingEmpty = 0; n > maxSplitTokens+stopBytes {
		n = 0
	}
	if c.outputDeltas == 0 {
		c.leadingEmpty = n
	} else {
		c.laterEmpty += n
	}
	return n
}
