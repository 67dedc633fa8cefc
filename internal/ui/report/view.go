package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A view is a report in words, which the text and the HTML only lay out. Names
// in it have been through [format.Printable].
type view struct {
	Summary  string
	Note     string
	Problems []string
	Warnings []string
	Sections []section
	Formulas []fact
}

// A section is one group, one pair of a comparison, or the usage of all groups.
type section struct {
	Title   string
	Lead    []sentence
	Tiles   []tile
	Lists   []list
	Why     *explanation // nil if there is nothing to explain
	Caveats []string
	Tables  []table
	group   *Group // nil unless it is that of a group
}

// A sentence gives a finding. Tone, here and below, is good, bad, soft or empty.
type sentence struct{ Text, Tone string }

// A tile is a headline figure.
type tile struct{ Label, Value, Unit, Tone string }

type list struct {
	Title string
	Facts []fact
}

type fact struct{ Label, Value string }

func (l *list) add(label, layout string, args ...any) {
	l.Facts = append(l.Facts, fact{label, fmt.Sprintf(layout, args...)})
}

const none = "-"

func formatOrNone(v *float64, write func(float64) string) string {
	if v == nil {
		return none
	}
	return write(*v)
}

// title names a group, as "tenant a: m on gpu".
func title(model, upstream string, labels map[string]string) string {
	name := model
	if upstream != "" {
		name += " on " + upstream
	}
	var values []string
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		if labels[label] == "" {
			values = append(values, "no "+label)
		} else {
			values = append(values, label+" "+labels[label])
		}
	}
	if values != nil {
		name = strings.Join(values, ", ") + ": " + name
	}
	return format.Printable(name)
}

func partOf(n, of int) string {
	if of == 0 {
		return "none"
	}
	return fmt.Sprintf("%s of %s (%s)", format.Count(n), format.Count(of), format.Percent(float64(n)/float64(of)))
}

// listCounts lists counts, the largest first.
func listCounts[K ~string](counts map[K]int) string {
	var parts []string
	for _, k := range slices.SortedFunc(maps.Keys(counts), func(a, b K) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		parts = append(parts, format.Count(counts[k])+" "+string(k))
	}
	return strings.Join(parts, ", ")
}

// maxSections is how many groups, and how many pairs, are described in full.
const maxSections = 20

func (r *Report) view() view {
	v := view{Summary: r.summary(), Note: format.Printable(r.Note), Problems: r.Problems, Formulas: formulas()}
	if len(r.by) > 0 || r.Prices != nil || len(r.Groups) > maxSections {
		v.Sections = append(v.Sections, r.usageSection())
	}
	if c := r.Comparison; c != nil {
		v.Problems, v.Warnings = slices.Concat(v.Problems, c.problems()), slices.Clip(c.Warnings)
		v.Sections = append(v.Sections, c.sections()...)
	}
	if len(r.Groups) > maxSections {
		v.Warnings = append(v.Warnings, fmt.Sprintf("Only the busiest %d of %s groups are described in full. JSON and CSV have them all.",
			maxSections, format.Count(len(r.Groups))))
	}
	for _, g := range r.Groups[:min(len(r.Groups), maxSections)] {
		v.Sections = append(v.Sections, g.section())
	}
	return v
}

func (r *Report) summary() string {
	summary := format.Counted(r.Records, "record")
	if r.LeftOut > 0 {
		summary += fmt.Sprintf(", %s of them outside the window", format.Count(r.LeftOut))
	}
	if c := r.Comparison; c != nil && !c.SplitAt.IsZero() {
		summary += fmt.Sprintf("; those before %s UTC are the baseline", c.SplitAt.Format(time.DateTime))
	}
	if r.Skipped.Any() {
		summary += "; " + describeSkipped(r.Skipped)
	}
	return summary
}

func formulas() []fact {
	return []fact{
		{"Generation speed", "(output tokens − those that came with the first) / (last token − first token)"},
		{"Decode rate", "output tokens / (duration − TTFT), as some other tools count"},
		{"End-to-end rate", "output tokens / duration; it includes the wait, so it is not a speed"},
		{"Prompt speed", "(input − cached tokens) / prefill time. By engine: its own time. By ttft: includes queueing, " +
			"so it reads low. Apparent: cache hits are unknown, and inflate it"},
		{"TTFT", "first token − start of the request; streams only"},
		{"Gap", "the longest silence inside a stream, after its first token"},
		{"Concurrency", "the time-average of requests in flight on one instance during a request, itself included"},
		{"Aggregate", "output tokens of all requests / time. On the curve: tokens / time at that concurrency, " +
			"without the tokens of failed requests"},
		{"Capacity", "the highest aggregate at which P5 of generation speed met the target and at most 5% of requests " +
			"failed or were abandoned"},
		{"Goodput capacity", "the same, where at most 5% missed the TTFT target, and the gap target if one is set"},
		{"Abandoned", "given up after no output for longer than the TTFT target, or inside a stream the gap target"},
		{"Ceiling", "memory bandwidth / model size"},
		{"P5, P95", "at most 5% of requests are under P5, and at most 5% are over P95"},
	}
}
