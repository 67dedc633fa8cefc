package live

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// These say what a cause means. Each follows a subject, such as "It" or "7 of them".
var (
	slowCauseWords = map[meter.Cause]string{
		meter.CausePrefill:     "lost time while other requests' prompts were being read",
		meter.CauseConcurrency: "ran steadily slow, with more requests at once than when the model was healthy",
		meter.CauseContext:     "ran steadily slow, with more context than the requests that are healthy",
		meter.CausePaused:      "stood still while other streams flowed, as under preemption",
		meter.CauseEngine:      "found the engine slower or frozen, at a load and prompt size that were healthy before",
	}
	waitCauseWords = map[meter.Cause]string{
		meter.CauseQueue:     "waited behind other requests",
		meter.CausePrompt:    "had a prompt long enough to explain the wait",
		meter.CauseColdStart: "waited for the model to load",
		meter.CauseEngine:    "waited while nothing on the engine was moving",
	}
)

func slowCause(e *entry) meter.Cause { return e.miss.slowCause }
func waitCause(e *entry) meter.Cause { return e.miss.waitCause }

// explainSlow gives in a sentence the leading cause of requests that missed their speed
// or their gap, and one request that has it.
func explainSlow(missed []*entry) (string, *entry) {
	cause, having := leadingCause(missed, slowCause)
	words := slowCauseWords[cause]
	if blamed := where(having, func(e *entry) bool { return e.miss.culprit != nil }); cause == meter.CausePrefill && len(blamed) > 0 {
		// The sentence counts only those that it is true of.
		_, having = mostCommon(blamed, func(e *entry) string { return e.miss.culprit.tenant.String() })
		words = "lost time while " + describePrompts(having) + " being read"
	}
	return causeSentence(len(having), len(missed), words), having[len(having)-1]
}

// explainWait is [explainSlow] for requests that missed their TTFT.
func explainWait(missed []*entry) (string, *entry) {
	cause, having := leadingCause(missed, waitCause)
	return causeSentence(len(having), len(missed), waitCauseWords[cause]), having[len(having)-1]
}

// leadingCause returns the most common cause and the requests that have it. A known cause
// wins a tie with unknown.
func leadingCause(missed []*entry, causeOf func(*entry) meter.Cause) (meter.Cause, []*entry) {
	unknown := where(missed, func(e *entry) bool { return causeOf(e) == meter.CauseUnknown })
	cause, having := mostCommon(where(missed, func(e *entry) bool { return causeOf(e) != meter.CauseUnknown }), causeOf)
	if len(unknown) > len(having) {
		return meter.CauseUnknown, unknown
	}
	return cause, having
}

// mostCommon returns the key that most entries have, and those entries. The least key wins a tie.
func mostCommon[K cmp.Ordered](entries []*entry, keyOf func(*entry) K) (best K, having []*entry) {
	groups := map[K][]*entry{}
	for _, e := range entries {
		key := keyOf(e)
		groups[key] = append(groups[key], e)
	}
	for key, group := range groups {
		if len(group) > len(having) || len(group) == len(having) && key < best {
			best, having = key, group
		}
	}
	return best, having
}

// causeSentence says that n of all the requests have a cause. Empty words mean unknown.
func causeSentence(n, all int, words string) string {
	switch {
	case words == "" && n == all:
		return "The cause is unknown."
	case words == "":
		return fmt.Sprintf("For %s of them the cause is unknown.", format.Count(n))
	case all == 1:
		return "It " + words + "."
	case n == all:
		return "They " + words + "."
	}
	return format.Count(n) + " of them " + words + "."
}

// describePrompts returns words such as "a prompt of about 1,800 tokens from tenant batch
// was", for requests whose culprits have one tenant.
func describePrompts(slowed []*entry) string {
	inputs := map[uint64]int{} // by serial
	for _, e := range slowed {
		inputs[e.miss.culprit.serial] = max(inputs[e.miss.culprit.serial], e.miss.culprit.input)
	}
	var sizes []int
	for _, input := range inputs {
		if input > 0 {
			sizes = append(sizes, input)
		}
	}
	words, verb := "prompts", " were"
	if len(inputs) == 1 {
		words, verb = "a prompt", " was"
	}
	if slices.Sort(sizes); len(sizes) > 0 {
		words += " of about " + format.Counted(twoDigits(sizes[len(sizes)/2]), "token")
	}
	if from := slowed[0].miss.culprit.tenant; len(from) > 0 {
		words += " from " + from.String()
	}
	return words + verb
}

// twoDigits rounds to two significant digits.
func twoDigits(n int) int {
	unit := 1
	for n/unit >= 100 {
		unit *= 10
	}
	return (n + unit/2) / unit * unit
}

// causeCell names a request's causes as its record does.
func (e *entry) causeCell() cell {
	var names, hints []string
	if e.slow() {
		kind := "slow: "
		if !e.miss.speed {
			kind = "gap: "
		}
		name := kind + spaced(e.miss.slowCause)
		if by := e.miss.culprit; by != nil && len(by.tenant) > 0 {
			name += " by " + by.tenant.values()
		}
		hint, _ := explainSlow([]*entry{e})
		names, hints = append(names, name), append(hints, hint)
	}
	if e.late() {
		hint, _ := explainWait([]*entry{e})
		names, hints = append(names, "late: "+spaced(e.miss.waitCause)), append(hints, hint)
	}
	return cell{strings.Join(names, "; "), "warn", strings.Join(hints, " ")}
}
