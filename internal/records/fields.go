package records

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// maxValue is far over any real count, rate or time, and keeps sums finite.
const maxValue = 1e9

// idField reads an id. No figure depends on one, so an id that is not text is
// left out, and its record is kept.
func idField(id *string) jsonscan.Field[parser] {
	return jsonscan.Field[parser]{Value: func(_ *parser, v jsonscan.Value) { *id = stringOf(v) }}
}

// fingerprintField is like idField, for a value that most records repeat.
func fingerprintField() jsonscan.Field[parser] {
	last := ""
	return jsonscan.Field[parser]{Value: func(p *parser, v jsonscan.Value) {
		if !v.IsString(last) {
			last = v.Str()
		}
		p.record.SystemFingerprint = last
	}}
}

// stringOf is [jsonscan.Value.Str], but quicker for a string that has no escapes.
func stringOf(v jsonscan.Value) string {
	if v.Kind == jsonscan.String && bytes.IndexByte(v.Raw, '\\') < 0 && utf8.Valid(v.Raw) {
		return string(v.Raw)
	}
	return v.Str()
}

// recordField reads one field of the parser's record. A null is unknown, as if the
// field were left out.
func (p *parser) recordField(name string, field reflect.Value) jsonscan.Field[parser] {
	isMarker, isStreamed, sign := slices.Contains(markerFields, name), name == "streamed", uint8(0)
	if i := slices.Index(signFields, name); i >= 0 {
		sign = 1 << i
	}
	want, set := setter(field, &p.slot)
	return jsonscan.Field[parser]{Value: func(p *parser, v jsonscan.Value) {
		if v.Kind == jsonscan.Word {
			if string(v.Raw) == "null" {
				return
			}
			p.signs |= sign
		}
		p.hasMarker, p.hasStreamed = p.hasMarker || isMarker, p.hasStreamed || isStreamed
		switch {
		case set(v), p.fault != "":
		case v.Kind == jsonscan.Word:
			p.fault = fmt.Sprintf("%s is %.40s, not %s", name, v.Raw, want)
		case v.Kind == jsonscan.String:
			p.fault = fmt.Sprintf("%s is the text %.40q, not %s", name, v.Str(), want)
		default:
			p.fault = fmt.Sprintf("%s is not %s", name, want)
		}
	}}
}

// A storeFunc stores a value, and reports whether it did fit.
type storeFunc func(jsonscan.Value) bool

// setter returns what a value must be to fit a field, and how to store one there.
func setter(field reflect.Value, slot *int) (want string, set storeFunc) {
	const amount, count = "a number from 0 to 1e9", "a count"
	switch target := field.Addr().Interface().(type) {
	case *float64:
		return amount, func(v jsonscan.Value) (ok bool) { *target, ok = amountOf(v); return ok }
	case **float64:
		return amount, optional(target, slot, amountOf)
	case *int:
		return count, func(v jsonscan.Value) (ok bool) { *target, ok = countOf(v); return ok }
	case **int:
		return count, optional(target, slot, countOf)
	case *bool:
		return "true or false", func(v jsonscan.Value) bool { *target = v.IsWord("true"); return *target || v.IsWord("false") }
	case *time.Time:
		return "a time such as 2026-01-02T15:04:05Z", func(v jsonscan.Value) (ok bool) { *target, ok = timeOf(v); return ok }
	}
	target := field.Addr().Convert(reflect.TypeFor[*string]()).Interface().(*string)
	last := "" // the next record mostly has the same, which saves allocating it
	return "text", func(v jsonscan.Value) bool {
		if !v.IsString(last) {
			last = stringOf(v)
		}
		*target = last
		return v.Kind == jsonscan.String
	}
}

// optional stores a value in the record's slot, which saves allocating it.
func optional[T any](target **T, slot *int, read func(jsonscan.Value) (T, bool)) storeFunc {
	values := new([slots]T)
	return func(v jsonscan.Value) (ok bool) {
		*target = &values[*slot]
		**target, ok = read(v)
		return ok
	}
}

func countOf(v jsonscan.Value) (int, bool) {
	n, ok := v.Uint()
	return int(n), ok && n <= maxValue
}

func amountOf(v jsonscan.Value) (float64, bool) {
	f, ok := shortDecimal(v)
	if !ok {
		f, ok = v.Float()
	}
	return f, ok && f >= 0 && f <= maxValue
}

// shortDecimal is a quick [jsonscan.Value.Float] for up to 15 digits and a point. Those and
// their power of ten are exact in a float64, so the quotient is rounded correctly.
func shortDecimal(v jsonscan.Value) (float64, bool) {
	if v.Kind != jsonscan.Word || len(v.Raw) == 0 || len(v.Raw) > 15 {
		return 0, false
	}
	digits, decimals := int64(0), 0
	for i, c := range v.Raw {
		switch {
		case c-'0' <= 9:
			digits = digits*10 + int64(c-'0')
		case c == '.' && decimals == 0 && i < len(v.Raw)-1:
			decimals = len(v.Raw) - 1 - i
		default:
			return 0, false
		}
	}
	return float64(digits) / math.Pow10(decimals), true
}

func timeOf(v jsonscan.Value) (t time.Time, ok bool) {
	err := t.UnmarshalText(v.Raw)
	if err != nil {
		t, err = ParseTime(stringOf(v))
	}
	return t, err == nil && (t.IsZero() || t.Unix() >= 0 && t.Unix() < 100*maxValue)
}
