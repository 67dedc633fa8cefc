package live

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

const maxTimelineRows = 24

// A timeline is one request beside the others that ran with it on its upstream.
type timeline struct {
	Back link
	// Gone says why the request cannot be shown. If it is set, nothing else is.
	Gone string

	Model, Upstream string
	details
	Caption string
	Ruler   template.HTML
	Rows    []timelineRow
}

type timelineRow struct {
	row
	// Role is "selected", "culprit" or empty.
	Role string
	Bar  template.HTML
}

// A request is running or finished, whichever is set.
type request struct {
	running  *meter.Snapshot
	finished *entry
	serial   uint64
	input    int
	analysis.Window
	// firstOutput is zero if there has been none, or if the request is untimed.
	firstOutput time.Time
	// untimed is set if the reply is not a stream, or if its first token has no trusted time.
	untimed bool
}

func (u *upstreamTraffic) requests() []request {
	all := make([]request, 0, len(u.entries)+len(u.inFlight))
	for _, e := range u.entries {
		r := request{finished: e, serial: e.serial, Window: analysis.Window{From: e.Start(), To: e.End()}}
		if analysis.Known(e.Input) {
			r.input = int(e.Input)
		}
		if analysis.Known(e.TTFT) {
			r.firstOutput = r.From.Add(time.Duration(float64(e.TTFT) * float64(time.Second)))
		} else {
			r.untimed = e.Output > 0 || !e.Is(analysis.Streamed) && !e.late()
		}
		all = append(all, r)
	}
	for _, s := range u.inFlight {
		r := request{running: s, serial: s.Serial, input: s.InputTokens, Window: analysis.Window{From: s.Start, To: u.now}}
		if r.untimed = s.State == meter.StateUnstreamed; !r.untimed {
			r.firstOutput = s.FirstOutput
		}
		all = append(all, r)
	}
	return all
}

func (r request) freezes() (windows []analysis.Window) {
	var freezes []meter.Freeze
	if r.running != nil {
		freezes = r.running.Freezes()
	} else {
		freezes = r.finished.freezes
	}
	for _, f := range freezes {
		windows = append(windows, analysis.Window{From: r.From.Add(f.From), To: r.From.Add(f.To)})
	}
	return windows
}

// wait is the time before the first token, or all of it if none was seen.
func (r request) wait() analysis.Window {
	return analysis.Window{From: r.From, To: cmp.Or(r.firstOutput, r.To)}
}

func (r request) phases() []chart.Phase {
	phases := []chart.Phase{{Window: r.wait(), Name: "waiting", Class: "waiting"}}
	if r.untimed {
		phases[0].Name, phases[0].Class = "not streamed or not timed", "untimed"
	}
	if !r.firstOutput.IsZero() {
		phases = append(phases, chart.Phase{Window: analysis.Window{From: r.firstOutput, To: r.To}, Name: "flowing", Class: "flowing"})
	}
	for _, w := range r.freezes() {
		phases = append(phases, chart.Phase{Window: w, Name: "frozen", Class: "frozen"})
	}
	return phases
}

// overlap is negative if the windows do not meet.
func overlap(a, b analysis.Window) time.Duration {
	return earlier(a.To, b.To).Sub(later(a.From, b.From))
}

func (t *traffic) timeline(c selection) *timeline {
	line := &timeline{
		Back: c.link("Back to all requests", func(c *selection) { c.request = "" }),
		Gone: "This link is not to a request of the running proxy. The page forgets all requests at a restart.",
	}
	for _, u := range t.upstreams {
		number, ours := strings.CutPrefix(c.request, u.keyPrefix)
		serial, err := strconv.ParseUint(number, 10, 64)
		if !ours || err != nil {
			continue
		}
		all := u.requests()
		if i := slices.IndexFunc(all, func(r request) bool { return r.serial == serial }); i >= 0 {
			line.Gone = ""
			u.fillTimeline(line, all[i], all, c)
		} else {
			line.Gone = fmt.Sprintf("This request is not in the page's memory, which holds the last %s of each upstream.", format.Count(ringSize))
		}
	}
	return line
}

func (u *upstreamTraffic) fillTimeline(line *timeline, selected request, all []request, c selection) {
	own := u.rowOf(selected, c)
	line.Model, line.Upstream, line.details = own.Model.Label, u.name, detailsOf(selected, own, u.Meter.Targets(own.Model.Label))
	roles := map[uint64]string{selected.serial: "selected"}
	if e := selected.finished; e != nil && e.miss != nil && e.miss.culprit != nil {
		roles[e.miss.culprit.serial] = "culprit"
	}
	beside := where(all, func(r request) bool { return roles[r.serial] != "" || overlap(r.Window, selected.Window) > 0 })
	shown := mostRelevant(beside, selected, roles)

	line.Caption = format.Counted(len(beside)-1, "other request") + " ran with it"
	if len(beside) == 1 {
		line.Caption = "No other request ran with it"
	} else if len(shown) < len(beside) {
		line.Caption += fmt.Sprintf("; these are the %d that bear on it most", len(shown)-1)
	}
	if u.lostUntil.After(selected.From) {
		line.Caption += ". Others may have left the page's memory"
	}
	w := timelineWindow(selected, shown, roles)
	line.Ruler = chart.Ruler(w, selected.From)
	for _, r := range shown {
		line.Rows = append(line.Rows, timelineRow{u.rowOf(r, c), roles[r.serial], chart.Phases(r.phases(), w)})
	}
}

func (u *upstreamTraffic) rowOf(r request, c selection) row {
	if r.running != nil {
		return u.runningRow(r.running, c)
	}
	return u.finishedRow(r.finished, c)
}

// mostRelevant returns the requests that get a row, in order of start: those with a role,
// then the largest prompts that waited during a freeze of the selected one, up to a third
// of the rows, and then those that ran longest beside it.
func mostRelevant(beside []request, selected request, roles map[uint64]string) []request {
	freezes := selected.freezes()
	suspects := where(beside, func(r request) bool {
		return slices.ContainsFunc(freezes, func(w analysis.Window) bool { return overlap(w, r.wait()) > 0 })
	})
	slices.SortStableFunc(suspects, func(a, b request) int { return cmp.Compare(b.input, a.input) })
	suspected := map[uint64]bool{}
	for _, r := range suspects[:min(len(suspects), maxTimelineRows/3)] {
		suspected[r.serial] = true
	}
	shown := slices.SortedFunc(slices.Values(beside), func(a, b request) int {
		return cmp.Or(trueFirst(roles[a.serial] != "", roles[b.serial] != ""), trueFirst(suspected[a.serial], suspected[b.serial]),
			cmp.Compare(overlap(b.Window, selected.Window), overlap(a.Window, selected.Window)), cmp.Compare(a.serial, b.serial))
	})[:min(len(beside), maxTimelineRows)]
	slices.SortFunc(shown, func(a, b request) int { return cmp.Or(a.From.Compare(b.From), cmp.Compare(a.serial, b.serial)) })
	return shown
}

// timelineWindow is the selected request's time, with a margin where others reach beyond it.
func timelineWindow(selected request, shown []request, roles map[uint64]string) analysis.Window {
	w, length := selected.Window, max(selected.To.Sub(selected.From), time.Second)
	for _, r := range shown {
		margin := length / 8
		if roles[r.serial] != "" {
			margin = length
		}
		w.From = earlier(w.From, later(r.From, selected.From.Add(-margin)))
		w.To = later(w.To, earlier(r.To, selected.To.Add(length/8)))
	}
	w.To = later(w.To, w.From.Add(time.Second)) // the least that a time axis shows
	return w
}
