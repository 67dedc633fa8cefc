package live

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A level is how bad something is.
type level int

const (
	// idle is no news, good or bad.
	idle level = iota
	healthy
	// uncertain is a silence that may be a long reply or a hang.
	uncertain
	degraded
	outage
)

// A finding is one thing that can be said of an upstream.
type finding struct {
	level level
	// Word heads the sentences of Text.
	Word, Text string
	// Upstream is set if the page has several and the finding is about one.
	Upstream string
	// example is the key of a request that shows the finding, if there is one.
	example string
}

// Tone is the CSS class that colours the finding.
func (f finding) Tone() string {
	return [...]string{idle: "soft", healthy: "good", uncertain: "soft", degraded: "warn", outage: "bad"}[f.level]
}

// health is the status line. It is of all upstreams and models as they are now, whatever
// the reader has selected, so that no choice of view can hide an outage.
type health struct {
	Lead    finding
	Example *link
	// Also is the next worst findings, and More the number of those left out.
	Also []finding
	More int
}

const (
	// recentWindow is how long a finished request counts for the status.
	recentWindow = 30 * time.Second
	// idleAfter is how long an upstream stays healthy with no further sign of life.
	idleAfter = time.Minute
	maxAlso   = 2
)

// health also sets each upstream's level.
func (t *traffic) health(c selection) *health {
	var all []finding
	for _, u := range t.upstreams {
		for _, f := range u.findings() {
			if u.health = max(u.health, f.level); u.shared {
				f.Upstream = u.name
			}
			all = append(all, f)
		}
	}
	if len(all) == 0 {
		return &health{Lead: t.allWell()}
	}
	slices.SortStableFunc(all, func(a, b finding) int { return cmp.Compare(b.level, a.level) })
	shown := min(len(all), 1+maxAlso)
	h := &health{Lead: all[0], Also: all[1:shown], More: len(all) - shown}
	if h.Lead.example != "" {
		h.Example = new(c.requestLink("See an example", h.Lead.example))
		h.Example.Key = "example"
	}
	return h
}

// findings returns what is wrong with the upstream. Of two at one level, the first matters more.
func (u *upstreamTraffic) findings() []finding {
	if f := u.outage(); f != nil {
		return []finding{*f} // all else follows from it
	}
	var found []finding
	recent := u.recentByModel()
	for _, f := range []*finding{
		u.modelDown(), u.stalledStreams(), u.failures(recent), u.slowRequests(recent), u.overdueStreams(), u.lateRequests(recent),
		u.slowStreams(), u.unansweredRequests(recent), u.clientErrors(), u.longSilence(),
	} {
		if f != nil {
			found = append(found, *f)
		}
	}
	return found
}

// allWell is the status when nothing is wrong. It is healthy only if there is a sign of life.
func (t *traffic) allWell() finding {
	var served, inFlight int
	var lastProgress time.Time
	for _, u := range t.upstreams {
		served, inFlight = served+count(u.endedAfter(t.now.Add(-recentWindow)), (*entry).served), inFlight+len(u.inFlight)
		lastProgress = later(lastProgress, u.lastProgress())
	}
	running := "none is in flight"
	if inFlight == 1 {
		running = "1 is in flight"
	} else if inFlight > 1 {
		running = format.Count(inFlight) + " are in flight"
	}
	switch quiet := t.now.Sub(lastProgress); {
	case lastProgress.IsZero():
		return finding{level: idle, Word: "No reply yet", Text: fmt.Sprintf("No request has been served, and %s.", running)}
	case quiet > idleAfter:
		return finding{level: idle, Word: "Idle", Text: fmt.Sprintf("No request has been served for %s, and %s.", wholeSeconds(quiet), running)}
	}
	return finding{level: healthy, Word: "Healthy", Text: fmt.Sprintf("%s served in the last %s, and %s.",
		format.Counted(served, "request"), wholeSeconds(recentWindow), running)}
}

// verb picks the form of a verb for n things.
func verb(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}
