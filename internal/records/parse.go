package records

import (
	"math"
	"math/bits"
	"reflect"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A parser reads one JSON object at a time into a record.
type parser struct {
	scanner jsonscan.Scanner[parser]
	object
	// slot is where the optional numbers of the record are stored: see [relay].
	slot int

	labels, culpritLabels labelSource
	labelCache            labelCache
}

// An object is what has been found so far in the current JSON object.
type object struct {
	record meter.Record
	// culprit is what the record's SlowedBy points to, if it has one.
	culprit meter.Culprit
	// hasMarker is set by one of markerFields, and isLog by a message.
	hasMarker, isLog bool
	// signs has a bit for each of signFields that is there, and is not text or a container.
	signs       uint8
	hasStreamed bool
	// labelsLost is set if the record has labels that cannot be read.
	labelsLost bool
	labelsHash uint64
	fault      string
}

// begin reads an object from the opening brace that text starts with, and
// returns how much it used.
func (p *parser) begin(text []byte) (int, jsonscan.Status) {
	p.scanner.Reset()
	p.object = object{}
	p.record.DurationSeconds = math.NaN()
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
		labels, _ := p.labelCache.decode(p.culpritLabels)
		p.culprit.Labels = labels.values
	}
	labels, ok := p.labelCache.decode(p.labels)
	p.record.Labels, p.labelsHash, p.labelsLost = labels.values, labels.hash, p.labelsLost || !ok
	return &p.record
}

// isRecord reports whether the object is meant as a record. One marker will do for an object
// that stands alone, such as a record that jq has cut down. Inside a log entry it takes two signs,
// since the usage in a logged reply has output_tokens too. An object with a message must have v among
// them, since other programs log such fields. The proxy always writes v and duration_s.
func (o *object) isRecord(inEntry bool) bool {
	if o.isLog && o.record.V == 0 {
		return false
	}
	return bits.OnesCount8(o.signs) >= 2 || o.hasMarker && !inEntry && !o.isLog
}

// readFields are those of [meter.Record] that the analysis uses. markerFields and
// signFields tell a record from other JSON: see [object.isRecord].
var (
	markerFields = []string{"duration_s", "output_tokens", "output_tps", "ttft_s"}
	signFields   = append([]string{"v"}, markerFields...)
	readFields   = append(strings.Fields(`v time instance upstream model endpoint status outcome streamed retry
		input_tokens cached_tokens token_source input_token_source load_s decode_tps prompt_tps concurrency
		rate_source prompt_rate_source no_rate target_tps target_ttft_s slo_ttft
		max_gap_s target_gap_s slow_cause wait_cause`), markerFields...)
)

func newParser() *parser {
	p := new(parser)
	message := jsonscan.Field[parser]{Value: func(p *parser, _ jsonscan.Value) { p.isLog = true }}
	fields := jsonscan.Fields[parser]{"msg": message, "message": message, "MESSAGE": message, "log": message}
	for f, field := range reflect.ValueOf(&p.record).Elem().Fields() {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); slices.Contains(readFields, name) {
			fields[name] = p.recordField(name, field)
		}
	}
	fields["id"], fields["request_id"] = idField(&p.record.ID), idField(&p.record.RequestID)
	fields["system_fingerprint"], fields["labels"] = fingerprintField(), labelsField()
	p.scanner.Init(jsonscan.Compile(fields, p.culpritFields()), p)
	return p
}
