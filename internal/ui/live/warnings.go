package live

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// The findings of this file are about the streams in flight and the latest requests. Each
// needs over 5% of a model's requests, as a missed percentile does.

// lastRequestFor is how long the last request counts when there has been none since, so
// that light traffic is not healthy between one miss and the next.
const lastRequestFor = 5 * time.Minute

// recentRequests is the finished requests that count for the status.
type recentRequests struct {
	byModel map[string][]*entry
	// when says in words which they are.
	when string
}

func (u *upstreamTraffic) recentByModel() recentRequests {
	entries := u.endedAfter(u.now.Add(-recentWindow))
	recent := recentRequests{map[string][]*entry{}, "in the last " + wholeSeconds(recentWindow)}
	if n := len(u.entries); len(entries) == 0 && n > 0 {
		last := u.entries[n-1]
		recovered := last.failed() && u.lastProgress().After(last.End())
		if u.now.Sub(last.End()) < lastRequestFor && !recovered {
			entries, recent.when = u.entries[n-1:], u.ago(last)
		}
	}
	for _, e := range entries {
		recent.byModel[e.model] = append(recent.byModel[e.model], e)
	}
	return recent
}

// overBudget returns the bad requests of the models that have too many, and a subject for
// them such as "8 of 20 requests to llama".
func (r recentRequests) overBudget(judged, isBad func(*entry) bool) (bad []*entry, subject string) {
	var models []string
	all := 0
	for _, model := range slices.Sorted(maps.Keys(r.byModel)) {
		entries := where(r.byModel[model], func(e *entry) bool { return judged(e) || isBad(e) })
		if found := where(entries, isBad); !slo.WithinBudget(len(found), len(entries)) {
			models, bad, all = append(models, model), append(bad, found...), all+len(entries)
		}
	}
	subject = format.Counted(all, "request")
	if all > 1 {
		subject = format.Count(len(bad)) + " of " + subject
	}
	if len(models) > 1 {
		subject += fmt.Sprintf(" to %d models", len(models))
	} else if len(models) == 1 && models[0] != meter.UnknownModel {
		subject += " to " + models[0]
	}
	return bad, subject
}

func anyRequest(*entry) bool { return true }

func (u *upstreamTraffic) failures(recent recentRequests) *finding {
	failed, subject := recent.overBudget(anyRequest, (*entry).failed)
	if len(failed) == 0 {
		return nil
	}
	last := slices.MaxFunc(failed, func(a, b *entry) int { return a.End().Compare(b.End()) })
	f := &finding{level: degraded, Word: "Failing", example: u.key(last.serial)}
	f.Text = fmt.Sprintf("%s failed %s %s.", subject, recent.when, howFailed(failed))
	since := u.endedAfter(last.End())
	served := count(since, (*entry).served)
	ofModel := recent.byModel[last.model]
	if len(failed) >= minFailures && served >= minFailures {
		f.Text += fmt.Sprintf(" The %s since were served.", format.Count(served))
	} else if served == 0 && len(failed) >= minFailures && 2*count(ofModel, (*entry).failed) > len(ofModel) {
		f.level = outage
	}
	return f
}

func (u *upstreamTraffic) slowRequests(recent recentRequests) *finding {
	missed, subject := recent.overBudget(func(e *entry) bool { return analysis.Known(analysis.Speed(&e.Sample)) }, (*entry).slow)
	if len(missed) == 0 {
		return nil
	}
	target := "speed or gap"
	if gaps := count(missed, (*entry).missedGap); gaps == 0 {
		target = "speed"
	} else if count(missed, func(e *entry) bool { return e.miss.speed }) == 0 {
		target = "gap"
	}
	why, example := explainSlow(missed)
	text := fmt.Sprintf("%s missed the %s target %s. %s", subject, target, recent.when, why)
	return &finding{level: degraded, Word: "Slow", Text: text, example: u.key(example.serial)}
}

func (u *upstreamTraffic) lateRequests(recent recentRequests) *finding {
	missed, subject := recent.overBudget(func(e *entry) bool { return analysis.Known(e.TTFT) }, (*entry).late)
	if len(missed) == 0 {
		return nil
	}
	why, example := explainWait(missed)
	text := fmt.Sprintf("%s missed the TTFT target %s. %s", subject, recent.when, why)
	return &finding{level: degraded, Word: "Late", Text: text, example: u.key(example.serial)}
}

// unansweredRequests finds unstreamed requests that were given up. They have no target to miss.
func (u *upstreamTraffic) unansweredRequests(recent recentRequests) *finding {
	givenUp, subject := recent.overBudget(anyRequest, func(e *entry) bool { return e.unanswered() && !e.late() })
	if len(givenUp) == 0 {
		return nil
	}
	text := fmt.Sprintf("%s had no reply when the client gave up, %s.", subject, recent.when)
	return &finding{level: degraded, Word: "Unanswered", Text: text, example: u.key(givenUp[len(givenUp)-1].serial)}
}

// clientErrors finds an upstream that refuses most requests. A few are their clients' own
// fault, but a wrong key, a model that is gone or a rate limit is an outage to its users.
func (u *upstreamTraffic) clientErrors() *finding {
	recent := u.endedAfter(u.now.Add(-recentWindow))
	refused := where(recent, (*entry).refused)
	if len(refused) <= minFailures || 2*len(refused) <= len(recent) {
		return nil
	}
	text := fmt.Sprintf("%s of %s were refused in the last %s %s.",
		format.Count(len(refused)), format.Counted(len(recent), "request"), wholeSeconds(recentWindow), howFailed(refused))
	return &finding{level: degraded, Word: "Refusing", Text: text, example: u.key(refused[len(refused)-1].serial)}
}

// streamsOverBudget returns the streams in a bad state, of the models that have too many.
func (u *upstreamTraffic) streamsOverBudget(isBad func(*meter.Snapshot) bool) []*meter.Snapshot {
	bad := where(u.inFlight, isBad)
	all, badOf := map[string]int{}, map[string]int{}
	for _, s := range u.inFlight {
		all[s.Model]++
	}
	for _, s := range bad {
		badOf[s.Model]++
	}
	return where(bad, func(s *meter.Snapshot) bool { return !slo.WithinBudget(badOf[s.Model], all[s.Model]) })
}

func (u *upstreamTraffic) stalledStreams() *finding {
	stalled := u.streamsOverBudget(u.stalled)
	if len(stalled) == 0 {
		return nil
	}
	longest := slices.MinFunc(stalled, func(a, b *meter.Snapshot) int { return a.LastOutput.Compare(b.LastOutput) })
	f := &finding{level: degraded, Word: "Stalled", example: u.key(longest.Serial), Text: fmt.Sprintf("%s %s been silent in mid-reply for %s%s.",
		format.Counted(len(stalled), "stream"), verb(len(stalled), "has", "have"), verb(len(stalled), "", "up to "), wholeSeconds(u.now.Sub(longest.LastOutput)))}
	if u.addSilence(f) && longest.State == meter.StateStalled {
		f.level = outage
	}
	return f
}

func (u *upstreamTraffic) overdueStreams() *finding {
	waiting := u.streamsOverBudget(u.overdue)
	if len(waiting) == 0 {
		return nil
	}
	longest := slices.MinFunc(waiting, func(a, b *meter.Snapshot) int { return a.Start.Compare(b.Start) })
	f := &finding{level: degraded, Word: "Waiting", example: u.key(longest.Serial), Text: fmt.Sprintf("%s %s waited %s%s for a first token.",
		format.Counted(len(waiting), "stream"), verb(len(waiting), "has", "have"), verb(len(waiting), "", "up to "), wholeSeconds(u.now.Sub(longest.Start)))}
	if u.addSilence(f) && u.silence() >= hangAfter && len(waiting) >= minFailures {
		f.level, f.Word = outage, "No progress"
	}
	return f
}

// addSilence adds to a finding that the whole upstream is silent, and reports whether it is.
func (u *upstreamTraffic) addSilence(f *finding) bool {
	silence := u.silence()
	if silence >= minSilence {
		f.Text += fmt.Sprintf(" Nothing has come from the engine for %s.", wholeSeconds(silence))
	}
	return silence >= minSilence
}

func (u *upstreamTraffic) slowStreams() *finding {
	slow := u.streamsOverBudget(func(s *meter.Snapshot) bool { return belowTarget(s) && !u.stalled(s) })
	if len(slow) == 0 {
		return nil
	}
	slowest := slices.MinFunc(slow, func(a, b *meter.Snapshot) int { return cmp.Compare(valueOf(a.RecentTPS), valueOf(b.RecentTPS)) })
	f := &finding{level: degraded, Word: "Slow", example: u.key(slowest.Serial), Text: fmt.Sprintf("%s in flight %s under the target speed.",
		format.Counted(len(slow), "stream"), verb(len(slow), "is", "are"))}
	u.addSilence(f)
	return f
}
