package live

import (
	"fmt"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// The findings of this file last until the upstream shows a sign of life. Time alone does
// not end them, as clients that have stopped trying are no proof of recovery.

const (
	// minFailures is how many requests in a row must come to nothing for an outage.
	minFailures = 2
	// minSilence is the silence before a client gave up for which the engine is blamed.
	minSilence = 5 * time.Second
	// hangAfter is the silence after which waiting streams mean an outage.
	hangAfter = time.Minute
	// uncertainAfter is the silence after which unstreamed requests are mentioned.
	uncertainAfter = 30 * time.Second
	// modelDownFor is how long one model's failures count while the others are served.
	modelDownFor = 15 * time.Minute
)

// lastProgress returns when the upstream last gave a token or served a request, or zero.
func (u *upstreamTraffic) lastProgress() (last time.Time) {
	if output := u.tokens.lastOutput(); output.After(u.tokens.origin) {
		last = output
	}
	for _, e := range u.entries {
		if e.served() {
			last = later(last, e.End())
		}
	}
	for _, s := range u.inFlight {
		last = later(last, s.LastOutput)
	}
	return last
}

// outage finds an upstream that has given nothing since requests began to fail or to be given up.
func (u *upstreamTraffic) outage() *finding {
	progress := u.lastProgress()
	since := u.endedAfter(progress)
	slices.SortStableFunc(since, func(a, b *entry) int { return a.End().Compare(b.End()) })
	failed := where(since, (*entry).failed)
	givenUp := where(since, func(e *entry) bool { return e.givenUpInSilence(progress) })
	flowing := slices.ContainsFunc(u.inFlight, func(s *meter.Snapshot) bool { return u.now.Sub(s.LastOutput) < time.Second })
	switch {
	case flowing:
		return nil
	case len(givenUp) > 0 && len(givenUp)+len(failed) >= minFailures &&
		(len(failed) == 0 || givenUp[len(givenUp)-1].End().After(failed[len(failed)-1].End())):
		return u.hung(givenUp, progress)
	case len(failed) > 0:
		return u.down(failed, "")
	}
	return nil
}

// givenUpInSilence reports whether the client left after a long silence of the upstream,
// whose last progress is given.
func (e *entry) givenUpInSilence(progress time.Time) bool {
	switch e.NoRate() {
	case meter.NoRateSlowClient, meter.NoRateUnmeasured, meter.NoRateHiddenTokens:
		return false // there may have been output that was not seen
	}
	silence := e.End().Sub(later(e.Start(), progress))
	return e.Outcome() == meter.OutcomeClientAbort && silence >= minSilence && silence.Seconds() > float64(ownTargets.For(&e.Sample).TTFT)
}

// down describes failures in a row, oldest first. to names their model, or is empty.
func (u *upstreamTraffic) down(failed []*entry, to string) *finding {
	last := failed[len(failed)-1]
	f := &finding{level: outage, Word: "Down", example: u.key(last.serial)}
	ago := u.ago(last)
	if len(failed) < minFailures {
		f.level, f.Word = degraded, "Failing"
		f.Text = fmt.Sprintf("The last request%s failed %s, %s.", to, howFailed(failed), ago)
		return f
	}
	f.Text = fmt.Sprintf("The last %s requests%s failed %s, the latest %s.", format.Count(len(failed)), to, howFailed(failed), ago)
	return f
}

// ago says when a request ended.
func (u *upstreamTraffic) ago(e *entry) string {
	if since := u.now.Sub(e.End()); since >= time.Second/2 {
		return wholeSeconds(since) + " ago"
	}
	return "just now"
}

// howFailed returns words such as "with status 502".
func howFailed(failed []*entry) string {
	how, having := mostCommon(failed, func(e *entry) string {
		switch {
		case e.Outcome() == meter.OutcomeProxyError:
			return fmt.Sprintf("in the proxy itself, with status %d", e.status)
		case e.status >= 400:
			return fmt.Sprint("with status ", e.status)
		case e.Outcome() == meter.OutcomeTruncated:
			return "with a reply that broke off"
		case e.status == 0:
			return "with no reply"
		}
		return fmt.Sprint("with an error inside a reply of status ", e.status)
	})
	if len(having) < len(failed) {
		return fmt.Sprintf("(%s of them %s)", format.Count(len(having)), how)
	}
	return how
}

func (u *upstreamTraffic) hung(givenUp []*entry, progress time.Time) *finding {
	first, last := u.now, givenUp[len(givenUp)-1]
	for _, e := range givenUp {
		first = earlier(first, e.Start())
	}
	text := fmt.Sprintf("The engine has given no token and no reply for %s. Clients gave up %s, the latest %s",
		wholeSeconds(u.now.Sub(later(first, progress))), format.Counted(len(givenUp), "request"), u.ago(last))
	if n := len(u.inFlight); n > 0 {
		text += fmt.Sprintf(", and %s more %s waiting", format.Count(n), verb(n, "is", "are"))
	}
	return &finding{level: outage, Word: "No progress", Text: text + ".", example: u.key(last.serial)}
}

// modelDown finds a model whose latest requests all failed while another was served, as
// when a server that swaps models cannot load one.
func (u *upstreamTraffic) modelDown() *finding {
	type streak struct {
		failed []*entry
		// servedBefore is how many requests had been served at the first failure.
		servedBefore int
		alone        bool
	}
	streaks, served := map[string]*streak{}, 0
	for _, e := range u.endedAfter(u.now.Add(-modelDownFor)) {
		if e.served() {
			served++
			delete(streaks, e.model)
		} else if e.failed() && e.model != meter.UnknownModel {
			if streaks[e.model] == nil {
				streaks[e.model] = &streak{servedBefore: served}
			}
			s := streaks[e.model]
			s.failed, s.alone = append(s.failed, e), served > s.servedBefore
		}
	}
	for _, s := range u.inFlight {
		if streak := streaks[s.Model]; streak != nil && s.LastOutput.After(streak.failed[len(streak.failed)-1].End()) {
			delete(streaks, s.Model)
		}
	}
	var failed []*entry
	for _, s := range streaks {
		if s.alone {
			failed = append(failed, s.failed...)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	model, failed := mostCommon(failed, func(e *entry) string { return e.model })
	return u.down(failed, " to "+model)
}

// longSilence finds requests in flight on an upstream that gives nothing. An unstreamed
// reply is silent until it is whole, so one of them proves nothing.
func (u *upstreamTraffic) longSilence() *finding {
	silence := u.silence()
	n := len(where(u.inFlight, func(s *meter.Snapshot) bool { return s.State == meter.StateUnstreamed }))
	if silence < uncertainAfter || n == 0 {
		return nil
	}
	f := &finding{level: uncertain, Word: "No reply yet", Text: fmt.Sprintf(
		"Nothing has come for %s, with %s in flight. A long reply and a hang look alike until it ends.",
		wholeSeconds(silence), format.Counted(n, "unstreamed request"))}
	if n >= minFailures && silence >= hangAfter {
		f.level = degraded
	}
	return f
}

// silence is how long the upstream has had work and given nothing.
func (u *upstreamTraffic) silence() time.Duration { return u.Meter.NoProgress(u.now).For }
