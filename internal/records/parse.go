package records

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A parser reads one JSON object at a time into a record.
type parser struct {
	scanner jsonscan.Scanner[parser]
	object
	// wrapped is the still escaped line that a log entry holds.
	wrapped, unwrapped []byte
}

// An object is what has been found so far in the current JSON object.
type object struct {
	record  meter.Record
	version int64
	// isRecord is set by a field that only a record has, and isLog by one that
	// only a log entry has.
	isRecord, isLog bool
	hasStreamed     bool
	fault           string
}

func newParser() *parser {
	p := new(parser)
	p.scanner.Init(jsonscan.Compile(fields()), p)
	return p
}

func (p *parser) reset() {
	p.scanner.Reset()
	p.object, p.wrapped = object{}, p.wrapped[:0]
	p.record.DurationSeconds = math.NaN()
}

// begin reads an object from the opening brace that text starts with, and
// returns how much it used.
func (p *parser) begin(text []byte) (int, jsonscan.Status) {
	p.reset()
	return p.resume(text)
}

// resume goes on with an object that is partial.
func (p *parser) resume(text []byte) (int, jsonscan.Status) {
	used := p.scanner.Scan(text)
	return used, p.scanner.Status()
}

// finish returns the record, which is valid until the next reset.
func (p *parser) finish() *meter.Record {
	if r := &p.record; !p.hasStreamed {
		r.Streamed = r.TTFTSeconds != nil || r.OutputTPS != nil && r.RateSource != meter.RateEngine
	}
	return &p.record
}

// maxValue is far over any real count, rate or time, and keeps sums finite.
const maxValue = 1e9

type (
	record = meter.Record
	field  = jsonscan.Field[parser]
)

// checked makes a field from a function that takes its value, or refuses it. A
// null is unknown, as if the field were left out.
func checked(name, want string, take func(*parser, jsonscan.Value) bool) field {
	marksRecord := name == "duration_s" || name == "output_tokens" || name == "output_tps" || name == "ttft_s"
	return field{Value: func(p *parser, v jsonscan.Value) {
		if v.IsWord("null") {
			return
		}
		p.isRecord = p.isRecord || marksRecord
		if take(p, v) || p.fault != "" {
			return
		}
		switch v.Kind {
		case jsonscan.Word:
			p.fault = fmt.Sprintf("%s is %.40s, not %s", name, v.Raw, want)
		case jsonscan.String:
			p.fault = fmt.Sprintf("%s is the text %.40q, not %s", name, v.Str(), want)
		default:
			p.fault = fmt.Sprintf("%s is not %s", name, want)
		}
	}}
}

var fields = sync.OnceValue(func() jsonscan.Fields[parser] {
	fields := jsonscan.Fields[parser]{}
	add := func(name, want string, take func(*parser, jsonscan.Value) bool) {
		fields[name] = checked(name, want, take)
	}

	for name, set := range map[string]func(*record, *float64){
		"duration_s":    func(r *record, v *float64) { r.DurationSeconds = *v },
		"ttft_s":        func(r *record, v *float64) { r.TTFTSeconds = v },
		"load_s":        func(r *record, v *float64) { r.LoadSeconds = v },
		"output_tps":    func(r *record, v *float64) { r.OutputTPS = v },
		"decode_tps":    func(r *record, v *float64) { r.DecodeTPS = v },
		"prompt_tps":    func(r *record, v *float64) { r.PromptTPS = v },
		"concurrency":   func(r *record, v *float64) { r.Concurrency = v },
		"target_tps":    func(r *record, v *float64) { r.TargetTPS = *v },
		"target_ttft_s": func(r *record, v *float64) { r.TargetTTFTSeconds = *v },
	} {
		add(name, "a number from 0 to 1e9", func(p *parser, v jsonscan.Value) bool {
			f, ok := v.Float()
			if ok = ok && f >= 0 && f <= maxValue; ok {
				set(&p.record, &f)
			}
			return ok
		})
	}
	for name, set := range map[string]func(*record, *int){
		"status":        func(r *record, n *int) { r.Status = *n },
		"retry":         func(r *record, n *int) { r.Retry = n },
		"input_tokens":  func(r *record, n *int) { r.InputTokens = n },
		"cached_tokens": func(r *record, n *int) { r.CachedTokens = n },
		"output_tokens": func(r *record, n *int) { r.OutputTokens = n },
	} {
		add(name, "a count", func(p *parser, v jsonscan.Value) bool {
			n, ok := v.Uint()
			if ok = ok && n <= maxValue; ok {
				set(&p.record, new(int(n)))
			}
			return ok
		})
	}
	for name, set := range map[string]func(*record, string){
		"instance":           func(r *record, s string) { r.Instance = s },
		"upstream":           func(r *record, s string) { r.Upstream = s },
		"model":              func(r *record, s string) { r.Model = s },
		"endpoint":           func(r *record, s string) { r.Endpoint = s },
		"outcome":            func(r *record, s string) { r.Outcome = meter.Outcome(s) },
		"token_source":       func(r *record, s string) { r.TokenSource = meter.TokenSource(s) },
		"rate_source":        func(r *record, s string) { r.RateSource = meter.RateSource(s) },
		"prompt_rate_source": func(r *record, s string) { r.PromptRateSource = meter.PromptRateSource(s) },
		"no_rate":            func(r *record, s string) { r.NoRate = meter.NoRate(s) },
		"slo_ttft":           func(r *record, s string) { r.TTFTVerdict = meter.Verdict(s) },
	} {
		add(name, "text", func(p *parser, v jsonscan.Value) bool {
			if v.Kind == jsonscan.String {
				set(&p.record, v.Str())
			}
			return v.Kind == jsonscan.String
		})
	}
	add("v", "a version number", func(p *parser, v jsonscan.Value) (ok bool) {
		p.version, ok = v.Uint()
		return ok
	})
	add("time", "a time such as 2026-01-02T15:04:05Z", (*parser).takeTime)
	add("streamed", "true or false", func(p *parser, v jsonscan.Value) bool {
		p.record.Streamed, p.hasStreamed = v.IsWord("true"), true
		return p.record.Streamed || v.IsWord("false")
	})

	fields["msg"] = field{Value: func(p *parser, _ jsonscan.Value) { p.isLog = true }}
	// Where Docker's json-file driver, journald and log shippers put a line.
	for _, name := range []string{"log", "MESSAGE", "message"} {
		fields[name] = field{Text: func(p *parser, text []byte) {
			p.isLog, p.wrapped = true, append(p.wrapped, text[:min(len(text), bufferSize-len(p.wrapped))]...)
		}}
	}
	return fields
})

func (p *parser) takeTime(v jsonscan.Value) bool {
	if v.Kind != jsonscan.String {
		return false
	}
	t := &p.record.Time
	err := t.UnmarshalText(v.Raw)
	if err != nil {
		*t, err = ParseTime(v.Str())
	}
	return err == nil && (t.IsZero() || t.Unix() >= 0 && t.Unix() < 100*maxValue)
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
