// Package wire has what is the same for every inference API: the framing of a
// reply, and the event that each of its JSON documents becomes.
//
// A [Framer] takes bytes as they arrive, undoes compression, and finds the
// documents in server-sent events, NDJSON or whole JSON. Package dialect reads
// each into an [Event]. Nothing here knows of time or of formulas.
package wire

import "time"

// MaxChoices bounds the choices of one reply that can be told apart.
const MaxChoices = 1024

// An Event is what one JSON document of a reply said.
type Event struct {
	// Deltas has one element for each choice that the event mentions. Dialects
	// without choices have one, with index 0.
	Deltas []Delta
	Usage  Usage
	// Done marks the dialect's terminator.
	Done bool
	// Failed marks an error that the server sent in place of output, and
	// Rejected one of those that puts the blame on the request.
	Failed, Rejected bool
	// Unread means that the event has something that may be output, in a form that
	// cannot be read.
	Unread bool
	// Restart means that the reply begins here, and all earlier events were filler.
	Restart bool
}

// HasOutput reports whether any delta carried something generated.
func (e *Event) HasOutput() bool {
	for i := range e.Deltas {
		if e.Deltas[i].HasOutput() {
			return true
		}
	}
	return false
}

// HasFinish reports whether any delta ended its choice.
func (e *Event) HasFinish() bool {
	for i := range e.Deltas {
		if e.Deltas[i].Finish != Unfinished {
			return true
		}
	}
	return false
}

// A Finish is how a choice ended. A higher value is worse.
type Finish uint8

// The finishes.
const (
	Unfinished Finish = iota
	Succeeded
	Aborted // the server gave the text up before its end
	Failed
)

// A Delta is what one event adds to one choice: one of the texts being generated.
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
	HasText bool
	// WholeTokens is set by servers that never spread a token over several events.
	WholeTokens bool
	// EarlierIsReasoning means that a tag has shown all of the choice's earlier
	// output to be reasoning.
	EarlierIsReasoning bool

	Finish Finish
	// Reason is the server's word for Finish, if it gave one.
	Reason string
}

// HasOutput reports whether the delta carried anything generated.
func (d *Delta) HasOutput() bool { return d.Answer+d.Reasoning+d.TokenIDs > 0 }

// Usage is the server's own counts and times, as of one event.
type Usage struct {
	// Input includes Cached, and Output includes Reasoning.
	Input, Cached, Output, Reasoning Count
	// Decode runs from the first token to the last. A zero time is unknown.
	Prefill, Decode, Load time.Duration
	// OneChoice is set by servers that never add their choices up.
	OneChoice bool
	// AllChoices is set by servers that always do, whichever choice the event is about.
	AllChoices bool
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

// Updated returns newer if it is known, and else c. A zero does not replace a count:
// servers fill in zeros for what they do not know.
func (c Count) Updated(newer Count) Count {
	if newer.N == 0 && c.Known {
		return c
	}
	return newer
}

// Plus adds what is known of two counts.
func (c Count) Plus(other Count) Count {
	return Count{c.N + other.N, c.Known || other.Known}
}
