package dialect

import (
	"bytes"
	"maps"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// Limits on the strings that are kept from a reply, and on the numbers believed.
const (
	maxNameBytes   = 256
	maxReasonBytes = 64
	maxCount       = 1 << 40
	maxDuration    = 1000 * time.Hour
)

// clip cuts valid UTF-8 at a character's boundary.
func clip(s string, limit int) string {
	return strings.Clone(strings.ToValidUTF8(s[:min(len(s), limit)], ""))
}

// Ways to read a reply's fields, from which each dialect builds its table.
var (
	answer       = field{Text: func(d *document, raw []byte) { d.delta.Answer += d.addText(raw) }}
	answerOrJSON = field{Text: answer.Text, Source: true}
	reasoning    = field{Text: func(d *document, raw []byte) { d.delta.Reasoning += d.addText(raw) }}
	tokenID      = field{Value: func(d *document, _ value) { d.delta.TokenIDs++ }}

	// prose is the reply's own text, which may begin with reasoning in tags.
	prose = field{Text: (*document).addProse}
	// unread is a member that may be output. It is the one to give for "*", with an
	// empty field for each member that is known to be none.
	unread = field{Source: true, Text: func(d *document, raw []byte) {
		d.Unread = d.Unread || len(bytes.Trim(raw, "[]{}, \t\r\n")) > 0
	}}
	toolName = field{Value: func(d *document, v value) {
		if v.Kind == jsonscan.String && len(v.Raw) > 0 {
			d.delta.ToolCalls++
			answer.Text(d, v.Raw)
		}
	}}

	choiceIndex = field{Value: func(d *document, v value) {
		n, _ := v.Uint()
		d.delta.Index = int(min(n, wire.MaxChoices))
	}}

	// identity is for APIs that name the reply once. Others use chunkIdentity.
	identity = fields{
		"id":    firstName(func(r *Reply) *string { return &r.ID }),
		"model": firstName(func(r *Reply) *string { return &r.Model }),
	}

	inputTokens     = count(func(d *document) *wire.Count { return &d.Usage.Input })
	cachedTokens    = count(func(d *document) *wire.Count { return &d.Usage.Cached })
	outputTokens    = count(func(d *document) *wire.Count { return &d.Usage.Output })
	reasoningTokens = count(func(d *document) *wire.Count { return &d.Usage.Reasoning })
)

// markHasText is for a member that an engine sends empty when a token has no text
// to show yet.
func markHasText(d *document, v value) {
	d.delta.HasText = d.delta.HasText || v.Kind == jsonscan.String
}

func firstName(place func(*Reply) *string) field {
	return field{Once: true, Value: func(d *document, v value) { setName(place(d.reply), v) }}
}

// setName sets a name that is still empty.
func setName(name *string, v value) {
	if *name == "" {
		*name = clip(v.Str(), maxNameBytes)
	}
}

// notOutput lists members that are known to hold nothing that the model generated
// as text.
func notOutput(names ...string) fields {
	set := fields{}
	for _, name := range names {
		set[name] = field{}
	}
	return set
}

// orUnread adds to a set of fields, so that whatever it does not name is unread: another
// member of any of its objects, or a container where it expects a string.
func orUnread(set fields) fields {
	others := fields{"": unread}
	for path, f := range set {
		for i, c := range "." + path {
			if c == '.' {
				others[path[:i]+"*"] = unread
			}
		}
		if f.Text != nil && !f.Source {
			others[path+".*"], others[path+"[]"] = unread, unread
		}
	}
	return merged(others, set)
}

// merged joins sets of fields. A later set replaces the fields of an earlier one.
func merged[T any](sets ...jsonscan.Fields[T]) jsonscan.Fields[T] {
	all := jsonscan.Fields[T]{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}

// count reads a number of tokens. Where a document has it under several names the
// highest wins, since gateways fill those that they do not use with zeros.
func count(place func(*document) *wire.Count) field {
	return field{Value: func(d *document, v value) {
		if n, ok := v.Uint(); ok && n <= maxCount {
			c := place(d)
			*c = wire.Count{N: max(c.N, int(n)), Known: true}
		}
	}}
}

// addUncountedCache adds the cached input to a count that is too small to have had it.
func addUncountedCache(u *wire.Usage, cacheWrites int) {
	switch {
	case !u.Input.Known:
	case u.Cached.N > u.Input.N:
		u.Input.N += u.Cached.N + cacheWrites
	case u.Cached.N+cacheWrites > u.Input.N:
		u.Input.N += cacheWrites
	}
}

// addUncountedReasoning does the same for the output. An output of 0 is left for the
// stream to check.
func addUncountedReasoning(u *wire.Usage) {
	if u.Output.N > 0 && u.Reasoning.N > u.Output.N {
		u.Output.N += u.Reasoning.N
	}
}

func duration(unit time.Duration, place func(*wire.Usage) *time.Duration) field {
	return field{Value: func(d *document, v value) {
		if n, ok := v.Float(); ok && n > 0 && n*float64(unit) < float64(maxDuration) {
			*place(&d.Usage) = time.Duration(n * float64(unit))
		}
	}}
}

func prefillTime(u *wire.Usage) *time.Duration { return &u.Prefill }
func decodeTime(u *wire.Usage) *time.Duration  { return &u.Decode }
func loadTime(u *wire.Usage) *time.Duration    { return &u.Load }
