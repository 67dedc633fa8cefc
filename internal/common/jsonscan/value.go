package jsonscan

import (
	"math"
	"strconv"
)

// MaxRaw is the most that a [Value] holds of a string or a word.
const MaxRaw = 2048

// Kind is the shape of a value.
type Kind uint8

// The kinds of value.
const (
	Word Kind = iota // a number, true, false or null
	String
	Object
	Array
)

// A Value is a scalar, or the opening of a container.
type Value struct {
	Kind Kind
	// Raw is a word, or a string without its quotes and still escaped.
	Raw []byte
	// End is the offset in the document just past the scalar or the bracket.
	End int64
}

// IsWord reports whether v is the bare word w, such as true or null.
func (v Value) IsWord(w string) bool { return v.Kind == Word && string(v.Raw) == w }

// IsString reports whether v is the string s.
func (v Value) IsString(s string) bool {
	if v.Kind != String || len(v.Raw) < len(s) {
		return false
	}
	if hasEscape(v.Raw) {
		return v.Str() == s
	}
	return string(v.Raw) == s
}

// Str returns a string as valid UTF-8, and "" for any other kind.
func (v Value) Str() string {
	if v.Kind != String {
		return ""
	}
	var buf [128]byte
	return string(Unescape(buf[:0], v.Raw))
}

// Float returns a finite number.
func (v Value) Float() (float64, bool) {
	if v.Kind != Word || len(v.Raw) == 0 || len(v.Raw) >= MaxRaw || v.Raw[0] > '9' {
		return 0, false
	}
	f, err := strconv.ParseFloat(string(v.Raw), 64)
	return f, err == nil && !math.IsInf(f, 0)
}

// Uint returns a whole number from 0 to 2^53, however it is spelled.
func (v Value) Uint() (int64, bool) {
	if v.Kind != Word {
		return 0, false
	}
	var n int64
	for i, c := range v.Raw {
		if c < '0' || c > '9' || i == 15 {
			f, ok := v.Float()
			if !ok || f < 0 || f > 1<<53 || f != math.Trunc(f) {
				return 0, false
			}
			return int64(f), true
		}
		n = n*10 + int64(c-'0')
	}
	return n, true
}
