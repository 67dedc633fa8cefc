package analysis

import (
	"cmp"
	"slices"

	"github.com/tpsproxy/tpsproxy/meter"
)

// Culprits is the prompts with one set of labels that slowed other requests.
type Culprits struct {
	// Labels reads like "app search, tenant batch". It is empty for prompts that have no
	// labels, and for those past the first 4,096 sets of labels.
	Labels string
	// Slowed counts the requests that they slowed.
	Slowed int
	// InputTokens is the size of the prompt that slowed each, where it is known.
	InputTokens *Percentiles
	// Estimated counts the estimates among those sizes.
	Estimated int
}

// A source is what many culprits have in common, so that a sample needs only its number.
type source struct {
	labels    string
	estimated bool // the size of the prompt is an estimate
}

// maxLabelSets is how many sets of culprits' labels a [Dataset] tells apart.
const maxLabelSets = 4096

// A sourceTable numbers sources. The lowest bit of a number is the source's estimated,
// and the rest count its labels from 1, with 0 for none.
type sourceTable struct {
	labels  []string
	numbers map[string]uint16
	// names and text are scratch space.
	names []string
	text  []byte
}

func (t *sourceTable) number(c *meter.Culprit) uint16 {
	number := t.labelsNumber(c.Labels) << 1
	if c.InputTokenSource == meter.TokensEstimated {
		number++
	}
	return number
}

func (t *sourceTable) labelsNumber(labels map[string]string) uint16 {
	t.names, t.text = t.names[:0], t.text[:0]
	for name, value := range labels {
		if value != "" {
			t.names = append(t.names, name)
		}
	}
	slices.Sort(t.names)
	for i, name := range t.names {
		if i > 0 {
			t.text = append(t.text, ", "...)
		}
		t.text = append(append(append(t.text, name...), ' '), labels[name]...)
	}
	number, known := t.numbers[string(t.text)]
	if known || len(t.text) == 0 || len(t.labels) == maxLabelSets {
		return number
	}
	if t.numbers == nil {
		t.numbers = map[string]uint16{}
	}
	text := string(t.text)
	t.labels = append(t.labels, text)
	t.numbers[text] = uint16(len(t.labels))
	return t.numbers[text]
}

func (t *sourceTable) source(number uint16) source {
	s := source{estimated: number&1 == 1}
	if number >>= 1; number > 0 {
		s.labels = t.labels[number-1]
	}
	return s
}

// A culpritTally has, by source, the size of the prompt that slowed each request, or NaN.
type culpritTally map[uint16][]float32

func (t culpritTally) add(s *Sample) { t[s.culpritSource] = append(t[s.culpritSource], s.culpritInput) }

// byLabels uses up the tally.
func (t culpritTally) byLabels(sources *sourceTable) (all []Culprits) {
	sums, sizes := map[string]Culprits{}, map[string][]float32{}
	for number, inputs := range t {
		from := sources.source(number)
		sum := sums[from.labels]
		sum.Slowed += len(inputs)
		inputs = slices.DeleteFunc(inputs, func(v float32) bool { return !Known(v) })
		if from.estimated {
			sum.Estimated += len(inputs)
		}
		sums[from.labels], sizes[from.labels] = sum, append(inputs, sizes[from.labels]...)
	}
	for labels, sum := range sums {
		sum.Labels, sum.InputTokens = labels, PercentilesOfValues(sizes[labels])
		all = append(all, sum)
	}
	slices.SortFunc(all, func(a, b Culprits) int { return cmp.Or(b.Slowed-a.Slowed, cmp.Compare(a.Labels, b.Labels)) })
	return all
}
