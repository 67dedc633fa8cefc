package live

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// exampleLink is the path of the request that the status line offers.
func (f *fixture) exampleLink() string {
	return "/" + f.find("/", `href="([^"]*)" data-key="example"`)[0]
}

// addIncident adds a stream from 10 to 20 s that froze from 12 to 16, and its culprit.
func (f *fixture) addIncident() {
	f.add("m", 0, func(r *meter.Record) {
		r.Serial, r.Time, r.DurationSeconds, r.TTFTSeconds = 7, at(12), 5, new(4.0)
		r.Labels, r.InputTokens = map[string]string{"tenant": "batch"}, new(9000)
	})
	f.add("m", 0, slowBy(meter.CausePrefill, batch(7, 9000)), func(r *meter.Record) {
		r.Time, r.DurationSeconds, r.TTFTSeconds, r.Labels = at(10), 10, new(1.0), map[string]string{"tenant": "chat"}
		r.ID, r.RequestID, r.MaxGapSeconds, r.FrozenSeconds = "cmpl-1", "req-1", new(4.0), new(4.0)
		r.TargetGapSeconds, r.GapVerdict, r.Freezes = 1, meter.Missed, []meter.Freeze{{From: 2 * time.Second, To: 6 * time.Second}}
	})
	f.now = 21
}

func TestATimelineShowsTheFreezeAndItsCulprit(t *testing.T) {
	f := newFixture(t)
	f.add("earlier", 9)
	f.addIncident()
	f.requireText("/", "Recent requests", "m chat 4.00 ok slow: prefill by batch 1 s", "m batch 21.0 ok 4 s 9,000")
	path := f.exampleLink()
	f.requireText(path, "It missed its speed and gap targets. It lost time while a prompt of about 9,000 tokens from tenant batch was being read.",
		"Started 2026-03-01 12:00:10.000 UTC", "Speed 4.00 tokens/s, missed 10", "TTFT 1 s, met 2 s", "Longest gap 4 s, missed 1 s",
		"Frozen for 4 s", "ID cmpl-1", "Request ID req-1", "Slowed by cmpl-long", "1 other request ran with it",
		"m this one chat", "m culprit batch 9,000")
	want := []string{
		`waiting" x="0.00%" width="10.00%"`, `flowing" x="10.00%" width="90.00%"`, `frozen" x="20.00%" width="40.00%"`,
		`waiting" x="20.00%" width="40.00%"`, `flowing" x="60.00%" width="10.00%"`,
	}
	if bars := f.find(path, `<rect class="(.*?) height`); !slices.Equal(bars, want) {
		t.Errorf("the bars are %q, want %q", bars, want)
	}
}

func TestATimelineOfManyKeepsTheCulpritAndIsBounded(t *testing.T) {
	f := newFixture(t)
	for range 500 {
		f.add("m", 21, func(r *meter.Record) { r.Time, r.DurationSeconds, r.OutputTPS = at(9), 12, nil })
	}
	f.addIncident()
	path := f.exampleLink()
	f.requireText(path, "501 other requests ran with it; these are the 23", "this one", "culprit batch")
	if bars := f.find(path, `(<svg class="phases")`); len(bars) != maxTimelineRows {
		t.Errorf("%d rows", len(bars))
	}
}

func TestALinkFollowsARunningRequestToItsEnd(t *testing.T) {
	f := newFixture(t)
	f.tenant = "chat"
	x := f.begin(0, true, "text/event-stream")
	emit(x, "m", 0.5, 101, 50)
	f.now = 8.5
	path := "/" + f.find("/", `(?s)id="in-flight".*?href="([^"]*)"`)[0]
	f.requireText("/", "In flight", "m chat 0 slow")
	f.requireText(path, "It is still running.", "Tenant chat", "waiting for 500 ms", "frozen for 6 s")
	f.finish(x, emit(x, "m", 9.5, 101, 50), 202)
	f.now = 12
	f.requireText(path, "It missed no target.", "Outcome ok", "frozen for 7 s")
}

func TestALinkSaysWhenItsRequestIsGone(t *testing.T) {
	f := newFixture(t)
	f.addIncident()
	path := f.exampleLink()

	restarted := newFixture(t)
	restarted.now = 5
	restarted.page = New([]Upstream{{Meter: restarted.meter}}, func() time.Time { return at(restarted.now) }).(*page)
	restarted.use(0)
	restarted.addIncident() // with the same serials
	restarted.requireText(path, "The page forgets all requests at a restart.")

	for i := range ringSize {
		f.add("m", 21, func(r *meter.Record) { r.Serial = uint64(5000 + i) })
	}
	text := f.requireText(path, fmt.Sprint("Request ", strings.TrimPrefix(path, "/?request=")), "Back to all requests", "not in the page's memory")
	if strings.Contains(text, "Timeline") {
		t.Errorf("another request's timeline is shown: %s", text)
	}
}

func TestAStreamWithNoTrustedTTFTIsNotDrawnAsWaiting(t *testing.T) {
	f := newFixture(t)
	f.add("m", 5, slowBy(meter.CauseUnknown, nil), func(r *meter.Record) { r.TTFTSeconds = nil })
	f.now = 6
	f.requireText(f.exampleLink(), "The cause is unknown.", "No other request ran with it", "not streamed or not timed for 2 s")
}
