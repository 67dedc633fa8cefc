package records

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A parser reads one JSON object at a time into a record.
type parser struct {
	scanner jsonscan.Scanner[parser]
	object
	// wrapped is the still escaped line that a log entry holds.
	wrapped, unwrapped []byte

	labels, culpritLabels labelSource
	labelCache            labelCache
}

// An object is what has been found so far in the current JSON object.
type object struct {
	record meter.Record
	// culprit is what the record's SlowedBy points to, if it has one.
	culprit meter.Culprit
	// isRecord is set by a field that only a record has, and isLog by one that
	// only a log entry has.
	isRecord, isLog bool
	hasStreamed     bool
	// labelsLost is set if the record has labels that cannot be read.
	labelsLost bool
	fault      string
}

// begin reads an object from the opening brace that text starts with, and
// returns how much it used.
func (p *parser) begin(text []byte) (int, jsonscan.Status) {
	p.scanner.Reset()
	p.object, p.wrapped = object{record: meter.Record{DurationSeconds: math.NaN()}}, p.wrapped[:0]
	p.labels, p.culpritLabels = p.labels[:0], p.culpritLabels[:0]
	return p.resume(text)
}

// resume goes on with an object that is partial.
func (p *parser) resume(text []byte) (int, jsonscan.Status) {
	used := p.scanner.Scan(text)
	return used, p.scanner.Status()
}

// finish returns the record, which is valid until the next begin.
func (p *parser) finish() *meter.Record {
	if r := &p.record; !p.hasStreamed {
		r.Streamed = r.TTFTSeconds != nil || r.OutputTPS != nil && r.RateSource != meter.RateEngine
	}
	if p.record.SlowedBy != nil {
		p.culprit.Labels, _ = p.labelCache.decode(p.culpritLabels)
	}
	labels, ok := p.labelCache.decode(p.labels)
	p.record.Labels, p.labelsLost = labels, p.labelsLost || !ok
	return &p.record
}

// maxValue is far over any real count, rate or time, and keeps sums finite.
const maxValue = 1e9

// readFields are those of [meter.Record] that the analysis uses. An object is a
// record if it has one of markerFields.
var (
	markerFields = []string{"duration_s", "output_tokens", "output_tps", "ttft_s"}
	readFields   = append(strings.Fields(`v time instance upstream model endpoint status outcome streamed retry
		input_tokens cached_tokens token_source input_token_source load_s decode_tps prompt_tps concurrency
		rate_source prompt_rate_source no_rate target_tps target_ttft_s slo_ttft
		max_gap_s target_gap_s slow_cause wait_cause`), markerFields...)
)

func newParser() *parser {
	p := new(parser)
	fields := jsonscan.Fields[parser]{"msg": {Value: func(p *parser, _ jsonscan.Value) { p.isLog = true }}}
	// Where Docker's json-file driver, journald and log shippers put a line.
	for _, name := range []string{"log", "MESSAGE", "message"} {
		fields[name] = jsonscan.Field[parser]{Text: func(p *parser, text []byte) {
			p.isLog, p.wrapped = true, append(p.wrapped, text[:min(len(text), bufferSize-len(p.wrapped))]...)
		}}
	}
	for f, field := range reflect.ValueOf(&p.record).Elem().Fields() {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); slices.Contains(readFields, name) {
			fields[name] = recordField(name, field)
		}
	}
	fields["id"], fields["request_id"] = idField(&p.record.ID), idField(&p.record.RequestID)
	fields["system_fingerprint"], fields["labels"] = fingerprintField(), labelsField()
	p.scanner.Init(jsonscan.Compile(fields, p.culpritFields()), p)
	return p
}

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
func recordField(name string, field reflect.Value) jsonscan.Field[parser] {
	isMarker, isStreamed := slices.Contains(markerFields, name), name == "streamed"
	var pointer reflect.Value // an optional field's, which one record after another uses
	target := field
	if field.Kind() == reflect.Pointer {
		pointer = reflect.New(field.Type().Elem())
		target = pointer.Elem()
	}
	want, set := setter(target)
	return jsonscan.Field[parser]{Value: func(p *parser, v jsonscan.Value) {
		if v.IsWord("null") {
			return
		}
		if pointer.IsValid() {
			field.Set(pointer)
		}
		p.isRecord, p.hasStreamed = p.isRecord || isMarker, p.hasStreamed || isStreamed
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

// setter returns what a value must be to fit target, and a function that stores
// one and reports whether it did fit.
func setter(target reflect.Value) (want string, set func(jsonscan.Value) bool) {
	switch target.Kind() {
	case reflect.Float64:
		return "a number from 0 to 1e9", func(v jsonscan.Value) bool {
			f, ok := v.Float()
			target.SetFloat(f)
			return ok && f >= 0 && f <= maxValue
		}
	case reflect.Int:
		return "a count", func(v jsonscan.Value) bool {
			n, ok := v.Uint()
			target.SetInt(n)
			return ok && n <= maxValue
		}
	case reflect.String:
		last := "" // the next record mostly has the same, which saves allocating it
		return "text", func(v jsonscan.Value) bool {
			if !v.IsString(last) {
				last = v.Str()
			}
			target.SetString(last)
			return v.Kind == jsonscan.String
		}
	case reflect.Bool:
		return "true or false", func(v jsonscan.Value) bool {
			target.SetBool(v.IsWord("true"))
			return target.Bool() || v.IsWord("false")
		}
	}
	t := target.Addr().Interface().(*time.Time)
	return "a time such as 2026-01-02T15:04:05Z", func(v jsonscan.Value) bool {
		var err error
		*t, err = ParseTime(stringOf(v))
		return err == nil && (t.IsZero() || t.Unix() >= 0 && t.Unix() < 100*maxValue)
	}
}

// ParseTime reads RFC 3339, and its usual relatives: with a space for the T,
// without seconds or a time of day, and without a zone, which means UTC.
func ParseTime(s string) (time.Time, error) {
	spelled := s
	if date := len(time.DateOnly); len(s) > date && s[date] == ' ' {
		spelled = s[:date] + "T" + s[date+1:]
	}
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly,
	} {
		if t, err := time.Parse(layout, spelled); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time such as 2026-01-02T15:04:05Z", s)
}
