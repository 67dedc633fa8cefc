package report

import (
	"fmt"
	"math"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// An explanation is the section "Why requests missed".
type explanation struct {
	Reasons []reason
	Note    string
}

// A reason is one cause in words, with a line for each of its worst requests.
type reason struct {
	Label            string
	Sentences, Worst []string
}

// explain returns nil if no request missed a target, here or in its record.
func explain(c analysis.Causes) *explanation {
	e := &explanation{Reasons: append(reasons(c.SlowFindings, slowWords), reasons(c.WaitFindings, waitWords)...)}
	if c.NoLongerMissed > 0 {
		e.Note = fmt.Sprintf("Left out: %s for a target that is met as this report sets it.", format.Counted(c.NoLongerMissed, "recorded cause"))
	} else if len(e.Reasons) == 0 {
		return nil
	}
	return e
}

// missWords is how to speak of slow requests, or of late ones.
type missWords struct {
	adjective string
	// predicate follows "3 of 5 slow streams", and must also suit "1 of 5".
	predicate func(meter.Cause) string
	describe  func(analysis.Miss) string
}

var (
	slowWords = missWords{"slow", slowPredicate, describeSlow}
	waitWords = missWords{"late", waitPredicate, describeWait}
)

func slowPredicate(cause meter.Cause) string {
	switch cause {
	case meter.CauseConcurrency:
		return "ran with more requests at once than when this model was healthy"
	case meter.CauseContext:
		return "had a longer prompt than those that ran at a healthy speed"
	case meter.CausePaused:
		return "stood still while others flowed, as under preemption"
	case meter.CauseEngine:
		return "slowed or froze at a load and a prompt size that had been healthy, which points to the engine"
	default:
		return unexplained(cause)
	}
}

func waitPredicate(cause meter.Cause) string {
	switch cause {
	case meter.CauseQueue:
		return "waited for a first token behind other requests"
	case meter.CausePrompt:
		return "had a prompt long enough to explain the wait for a first token"
	case meter.CauseColdStart:
		return "waited for the model to load"
	case meter.CauseEngine:
		return "waited for a first token while nothing on the engine was moving"
	default:
		return unexplained(cause)
	}
}

func unexplained(cause meter.Cause) string {
	switch cause {
	case meter.CauseUnknown:
		return "missed for a reason that the proxy could not tell"
	case analysis.NotRecorded:
		return "came with no cause in the record, as from an older tpsproxy"
	case analysis.StricterTarget:
		return "missed only a target given to this report, so the proxy looked for no cause"
	default:
		return "had a cause that this version of tpsproxy does not know"
	}
}

func reasons(findings []analysis.Finding, words missWords) (all []reason) {
	missed, streamed := 0, 0
	for _, f := range findings {
		missed, streamed = missed+f.Requests, streamed+f.Streamed
	}
	noun := " stream"
	if streamed < missed {
		noun = " request"
	}
	sentence := func(n int, predicate string) string {
		return fmt.Sprintf("%s of %s %s.", format.Count(n), format.Counted(missed, words.adjective+noun), predicate)
	}
	for _, f := range findings {
		r := reason{Label: string(f.Cause)}
		switch f.Cause {
		case meter.CausePrefill:
			r.Sentences = prefillSentences(f.Culprits, sentence)
		case analysis.NotRecorded, analysis.StricterTarget:
			r.Label = "no cause"
			fallthrough
		default:
			r.Sentences = []string{sentence(f.Requests, words.predicate(f.Cause))}
		}
		for _, miss := range f.Worst {
			line := nameOf(miss) + ": " + words.describe(miss)
			if culprit := joinIDs(miss.CulpritID, miss.CulpritRequestID); culprit != "" && f.Cause == meter.CausePrefill {
				line += ", slowed by " + culprit
			}
			r.Worst = append(r.Worst, line)
		}
		all = append(all, r)
	}
	return all
}

// culpritsShown is how many sentences the cause prefill has at most.
const culpritsShown = 4

func prefillSentences(culprits []analysis.Culprits, sentence func(int, string) string) (sentences []string) {
	var rest []analysis.Culprits
	if len(culprits) > culpritsShown {
		culprits, rest = culprits[:culpritsShown-1], culprits[culpritsShown-1:]
	}
	for _, c := range culprits {
		prompts := "prompts" + promptSize(c)
		if c.Labels != "" {
			prompts += " from " + format.Printable(c.Labels)
		} else {
			prompts = "other requests' " + prompts
		}
		sentences = append(sentences, sentence(c.Slowed, "stood still while "+prompts+" were being read"))
	}
	if len(rest) > 0 {
		slowed := 0
		for _, c := range rest {
			slowed += c.Slowed
		}
		sentences = append(sentences, sentence(slowed, "stood still while prompts from other senders were being read"))
	}
	return sentences
}

// promptSize gives the median size of the prompts, or P5 to P95 if one size would mislead.
// It gives none unless most are known.
func promptSize(c analysis.Culprits) string {
	sizes := c.InputTokens
	if sizes == nil || 2*sizes.Count <= c.Slowed {
		return ""
	}
	size := twoDigits(sizes.P50)
	if sizes.P95 > 1.5*sizes.P5 {
		size = twoDigits(sizes.P5) + " to " + twoDigits(sizes.P95)
	}
	switch c.Estimated {
	case 0:
		return " of about " + size + " tokens"
	case sizes.Count:
		return " of about " + size + " tokens (estimated)"
	}
	return " of about " + size + " tokens (partly estimated)"
}

// twoDigits rounds a count to two significant digits.
func twoDigits(count float64) string {
	unit := 1.0
	for count >= 100*unit {
		unit *= 10
	}
	return format.Count(int(math.Round(count/unit) * unit))
}

func describeSlow(m analysis.Miss) string {
	var figures []string
	if speed := analysis.Speed(&m.Sample); analysis.Known(speed) {
		figures = append(figures, format.Number(float64(speed))+" tokens/s")
	}
	if analysis.Known(m.MaxGap) {
		figures = append(figures, "longest gap "+format.Seconds(float64(m.MaxGap)))
	}
	return strings.Join(figures, ", ")
}

func describeWait(m analysis.Miss) string {
	if analysis.Known(m.TTFT) {
		return "first token after " + format.Seconds(float64(m.TTFT))
	}
	return "no token in " + format.Seconds(float64(m.Wait()))
}

// nameOf names a request by its ids, or else by its start.
func nameOf(m analysis.Miss) string {
	if ids := joinIDs(m.ID, m.RequestID); ids != "" {
		return ids
	}
	if m.Start().IsZero() {
		return "a request with no time"
	}
	return "the request of " + m.Start().Format("2006-01-02 15:04:05.999999") + " UTC"
}

func joinIDs(id, requestID string) string {
	switch {
	case requestID == "":
		return format.Printable(id)
	case id == "":
		return format.Printable("request_id " + requestID)
	}
	return format.Printable(id + " (request_id " + requestID + ")")
}
