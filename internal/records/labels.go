package records

import (
	"encoding/json"
	"hash/maphash"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

const (
	// maxLabelBytes is the longest object of labels that is read.
	maxLabelBytes = 64 << 10
	// A labelCache holds up to labelCacheBytes, where an entry takes twice its JSON
	// and labelMapBytes. That is about 12,000 tenants.
	labelCacheBytes, labelMapBytes = 6 << 20, 450
)

// A labelSource is the JSON of an object of labels, cut at maxLabelBytes.
type labelSource []byte

func (s *labelSource) add(text []byte) {
	*s = append(*s, text[:min(len(text), maxLabelBytes-len(*s))]...)
}

// labelsField reads a record's own labels.
func labelsField() jsonscan.Field[parser] {
	return jsonscan.Field[parser]{
		Value: func(p *parser, v jsonscan.Value) {
			p.labels = p.labels[:0]
			p.labelsLost = v.Kind != jsonscan.Object && !v.IsWord("null")
		},
		Source: true, Text: func(p *parser, text []byte) { p.labels.add(text) },
	}
}

// A labelCache decodes objects of labels. Most records repeat an earlier one's, so it
// remembers them by their JSON.
type labelCache struct {
	decoded map[string]labelSet
	bytes   int
}

// A labelSet is labels that must not be changed, and their hash, whatever their order or spelling.
type labelSet struct {
	values map[string]string
	hash   uint64
}

// decode returns false if source is not a whole object.
func (c *labelCache) decode(source labelSource) (labelSet, bool) {
	if len(source) == 0 {
		return labelSet{}, true
	}
	labels, known := c.decoded[string(source)]
	if !known {
		if c.decoded == nil || c.bytes > labelCacheBytes {
			*c = labelCache{decoded: map[string]labelSet{}}
		}
		labels.values = decodeLabels(source)
		for name, value := range labels.values {
			labels.hash += maphash.Comparable(seed, [2]string{name, value})
		}
		c.decoded[string(source)] = labels
		c.bytes += 2*len(source) + labelMapBytes
	}
	return labels, labels.values != nil
}

// decodeLabels leaves out a null, and keeps any other value that is not a string as its
// JSON: a log tool may have turned the tenant "42" into a number.
func decodeLabels(source []byte) map[string]string {
	var members map[string]json.RawMessage
	if json.Unmarshal(source, &members) != nil {
		return nil
	}
	labels := make(map[string]string, len(members))
	for name, value := range members {
		if value[0] == '"' {
			labels[name] = string(jsonscan.Unescape(nil, value[1:len(value)-1]))
		} else if string(value) != "null" {
			labels[name] = string(value)
		}
	}
	return labels
}
