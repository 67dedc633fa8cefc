package report

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/jsonscan"
)

// A member is a key that a parser has met. Records list their keys in one order,
// so the key that followed it last time is nearly always the one to follow now.
type member struct {
	opening string // the key in quotes, and the colon
	field   field
	next    *member
}

// scanCompact reads an object in the form that the proxy writes, with no white
// space, escapes or deep nesting, several times faster than the scanner does. It
// returns the object's length, or 0 to leave it to the scanner after a reset.
func (p *parser) scanCompact(text []byte) int {
	last := &p.first
	for i := 1; ; i++ {
		m := last.next
		if m == nil || len(text)-i < len(m.opening) || string(text[i:i+len(m.opening)]) != m.opening {
			if m = p.member(text[i:]); m == nil {
				return 0
			}
			last.next = m
		}
		i, last = i+len(m.opening), m

		v, length := compactValue(text[i:])
		if i += length; length == 0 || length > jsonscan.MaxRaw || i >= len(text) {
			return 0
		}
		if m.field.Value != nil {
			m.field.Value(p, v)
		}
		if text[i] == '}' {
			return i + 1
		}
		if text[i] != ',' {
			return 0
		}
	}
}

// member returns the one that text starts with, or nil if it is for the scanner.
func (p *parser) member(text []byte) *member {
	length := stringLength(text)
	if length == 0 || length >= min(len(text), 64) || text[length] != ':' {
		return nil
	}
	m := p.members[string(text[:length+1])]
	if m == nil && len(p.members) < mostNames {
		m = &member{opening: string(text[:length+1]), field: fields()[string(text[1:length-1])]}
		p.members[m.opening] = m
	}
	if m == nil || m.field.Text != nil {
		return nil
	}
	return m
}

// stringLength counts the quotes too. It is 0 unless text starts with a whole
// string that has no escape.
func stringLength(text []byte) int {
	if len(text) == 0 || text[0] != '"' {
		return 0
	}
	for i := 1; i < len(text) && text[i] != '\\'; i++ {
		if text[i] == '"' {
			return i + 1
		}
	}
	return 0
}

// compactValue returns the value that text starts with, and its length or 0.
func compactValue(text []byte) (jsonscan.Value, int) {
	if n := stringLength(text); n > 0 {
		return jsonscan.Value{Kind: jsonscan.String, Raw: text[1 : n-1]}, n
	}
	if bytes.HasPrefix(text, []byte("{")) {
		return jsonscan.Value{Kind: jsonscan.Object}, labelsLength(text)
	}
	n := 0
	for n < len(text) && (text[n]-'-' <= '9'-'-' || text[n]-'a' <= 'z'-'a') {
		n++
	}
	return jsonscan.Value{Kind: jsonscan.Word, Raw: text[:n]}, n
}

// labelsLength is 0 unless text starts with an object of nothing but strings.
func labelsLength(text []byte) int {
	for i := 1; ; i++ {
		n := stringLength(text[i:])
		switch i += n; {
		case n == 0 || i >= len(text):
			return 0
		case text[i] == '}':
			return i + 1
		case text[i] != ':' && text[i] != ',':
			return 0
		}
	}
}

// float is [jsonscan.Value.Float] with a short cut for plain decimals. Up to 15
// digits, both parts of the division are exact, and so is its rounding.
func float(v jsonscan.Value) (float64, bool) {
	if v.Kind != jsonscan.Word || len(v.Raw) == 0 || len(v.Raw) > 15 {
		return v.Float()
	}
	digits, scale := int64(0), int64(0)
	for i, c := range v.Raw {
		switch {
		case c-'0' <= 9:
			digits, scale = digits*10+int64(c-'0'), scale*10
		case c == '.' && scale == 0 && i > 0:
			scale = 1
		default:
			return v.Float()
		}
	}
	return float64(digits) / float64(max(scale, 1)), true
}
