package records

import (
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
		"slowed_by.input_tokens":       p.recordField("slowed_by.input_tokens", member("InputTokens")),
		"slowed_by.input_token_source": p.recordField("slowed_by.input_token_source", member("InputTokenSource")),
		"slowed_by.labels": {
			Value:  func(p *parser, v jsonscan.Value) { p.isObject("slowed_by.labels", v) },
			Source: true, Text: func(p *parser, text []byte) { p.culpritLabels.add(text) },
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
