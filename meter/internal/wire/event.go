// Package wire reads the bodies of inference requests and replies.
//
// A [Reply] takes bytes as they arrive, undoes compression and framing (SSE,
// NDJSON or whole JSON), and yields one [Event] for each JSON document,
// whatever the dialect. A dialect is a table of JSON paths in a file of its
// own, and a line in [Route]. Nothing here knows of time or of formulas.
package wire

import "time"

// MaxChoices bounds the choices of one reply that can be told apart.
const MaxChoices = 1024

// An Event is what one JSON document of a reply said.
type Event struct {
	// Deltas are those that the event spoke of. Dialects without choices
	// have one, with index 0.
	Deltas []Delta
	Usage  Usage
	// Done marks the dialect's terminator.
	Done bool
	// Failed marks an error that the server sent in place of output, and
	// Rejected one of those that puts the blame on the request.
	Failed, Rejected bool
}

// A Delta is one event's news of one of the texts being generated.
type Delta struct {
	Index int
	// Answer and Reasoning are bytes of text. Refusals and tool calls are answer.
	Answer, Reasoning int
	// Text describes both.
	Text Text
	// ToolCalls is how many calls began.
	ToolCalls int
	// TokenIDs and Logprobs are how many tokens the event listed. Ids cover all
	// that were generated, while log probabilities may leave some out.
	TokenIDs, Logprobs int
	// Opens marks the event that names the role. Most engines send it when
	// they have made the first token, even if that token is not shown.
	Opens bool
	// HasText is true if there was a string for text, even an empty one.
	HasText  bool
	Finished bool
	// Aborted means that the server gave the text up before its end.
	Aborted bool
}

// HasOutput reports whether the choice carried anything generated.
func (c *Delta) HasOutput() bool { return c.Answer+c.Reasoning+c.TokenIDs > 0 }

// Usage is the server's own counts and times, as of one event.
type Usage struct {
	// Input includes Cached, and Output includes Reasoning.
	Input, Cached, Output, Reasoning Count
	// Decode runs from the first token to the last. A zero time is unknown.
	Prefill, Decode, Load time.Duration
	// OneChoice is set by servers that never add their choices up.
	OneChoice bool
}

// A Count is a number of tokens that the server may have left out.
type Count struct {
	N     int
	Known bool
}

// Or returns c if it is known, and else other.
func (c Count) Or(other Count) Count {
	if c.Known {
		return c
	}
	return other
}

// Plus adds what is known of two counts.
func (c Count) Plus(other Count) Count {
	return Count{c.N + other.N, c.Known || other.Known}
}
