package records

import (
	"encoding/json"
	"reflect"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// culpritFields read a record's slowed_by.
func (p *parser) culpritFields() jsonscan.Fields[parser] {
	member := func(name string) reflect.Value { return reflect.ValueOf(&p.culprit).Elem().FieldByName(name) }
	return jsonscan.Fields[parser]{
		"slowed_by": {Value: func(p *parser, v jsonscan.Value) {
			if p.isObject("slowed_by", v) {
				p.record.SlowedBy = &p.culprit
			}
		}},
		"slowed_by.id":                 idField(&p.culprit.ID),
		"slowed_by.request_id":         idField(&p.culprit.RequestID),
		"slowed_by.input_tokens":       recordField("slowed_by.input_tokens", member("InputTokens")),
		"slowed_by.input_token_source": recordField("slowed_by.input_token_source", member("InputTokenSource")),
		"slowed_by.labels": {
			Value:  func(p *parser, v jsonscan.Value) { p.isObject("slowed_by.labels", v) },
			Source: true, Text: func(p *parser, text []byte) { p.labels.add(text) },
		},
	}
}

// isObject reports whether a value is an object, and notes a fault unless it is that or null.
func (p *parser) isObject(name string, v jsonscan.Value) bool {
	if v.Kind != jsonscan.Object && !v.IsWord("null") && p.fault == "" {
		p.fault = name + " is not an object"
	}
	return v.Kind == jsonscan.Object
}

const (
	// maxLabelBytes is the longest object of labels that is read.
	maxLabelBytes = 4 << 10
	// maxDecodedLabels is how many objects of labels are remembered.
	maxDecodedLabels = 256
)

// A labelReader decodes objects of labels. Most records repeat one of a few, so it
// remembers them by their JSON.
type labelReader struct {
	source  []byte // of the current record
	decoded map[string]map[string]string
}

func (l *labelReader) add(text []byte) {
	l.source = append(l.source, text[:min(len(text), maxLabelBytes-len(l.source))]...)
}

// decode returns the current labels, which must not be changed. It returns none
// if they are too long, or if any is not text.
func (l *labelReader) decode() map[string]string {
	labels, known := l.decoded[string(l.source)]
	if known {
		return labels
	}
	if json.Unmarshal(l.source, &labels) != nil {
		labels = nil
	}
	if l.decoded == nil || len(l.decoded) == maxDecodedLabels {
		l.decoded = map[string]map[string]string{}
	}
	l.decoded[string(l.source)] = labels
	return labels
}
