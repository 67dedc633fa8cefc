package live

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

const maxRows = 12

// A requestTable is the first Rows of Total requests.
type requestTable struct {
	Rows  []row
	Total int
}

// A row is one request. State is the outcome of a finished one.
type row struct {
	// Model leads to the request's timeline. Upstream is empty if the page has only one.
	Model    link
	Upstream string
	Colour   int

	Tenant, Speed, State, Cause, TTFT, Input, Output, Age cell
}

// A candidate is a request that may get a row. One of running and finished is set.
type candidate struct {
	model    *modelTraffic
	running  *meter.Snapshot
	finished *entry
	// at is the start of a running request, and the end of a finished one.
	at time.Time
	// slowness sorts the worst first. It is the speed, if there is one.
	slowness float64
}

// The slowness of requests that are worse than any speed.
const failedSlowness, unansweredSlowness = -2, -1

// tables lists first the request that has run longest and the one that ended last, or
// else the worst.
func tables(models []*modelTraffic, c selection) (inFlight, recent requestTable) {
	var running, finished []candidate
	for _, m := range models {
		for _, s := range m.inFlight {
			slowness := *cmp.Or(s.RecentTPS, new(math.Inf(1)))
			if m.upstream.overdue(s) {
				slowness = unansweredSlowness
			}
			running = append(running, candidate{m, s, nil, s.Start, slowness})
		}
		for _, e := range m.entries {
			finished = append(finished, candidate{m, nil, e, e.End(), e.slowness()})
		}
	}
	slices.SortStableFunc(running, func(a, b candidate) int { return a.at.Compare(b.at) })
	slices.SortStableFunc(finished, func(a, b candidate) int { return b.at.Compare(a.at) })
	return firstRows(running, c), firstRows(finished, c)
}

func (e *entry) slowness() float64 {
	speed := analysis.Speed(&e.Sample)
	switch {
	case e.failed():
		return failedSlowness
	case e.unanswered():
		return unansweredSlowness
	case analysis.Known(speed):
		return float64(speed)
	}
	return math.Inf(1)
}

func firstRows(all []candidate, c selection) requestTable {
	if c.slowest {
		slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(a.slowness, b.slowness) })
	}
	table := requestTable{Total: len(all)}
	for _, request := range all[:min(len(all), maxRows)] {
		var r row
		u := request.model.upstream
		if request.running != nil {
			r = u.runningRow(request.running, c)
		} else {
			r = u.finishedRow(request.finished, c)
		}
		if r.Colour = request.model.colour; u.shared {
			r.Upstream = u.name
		}
		table.Rows = append(table.Rows, r)
	}
	return table
}

func (u *upstreamTraffic) runningRow(s *meter.Snapshot, c selection) row {
	r, targets := row{
		Model: c.requestLink(s.Model, u.key(s.Serial)), Tenant: tenantOf(s.Labels()).cell(), State: cell{Text: string(s.State)},
		TTFT: cell{Text: none}, Input: cell{Text: none}, Output: cell{Text: none}, Age: age(u.now.Sub(s.Start)),
	}, u.Meter.Targets(s.Model)
	switch {
	case u.stalled(s):
		r.State = cell{Text: string(meter.StateStalled), Tone: "bad"}
	case belowTarget(s), u.overdue(s):
		r.State.Tone = "warn"
	}
	switch {
	case s.RecentTPS != nil:
		r.Speed = cell{Text: marked(format.Against(*s.RecentTPS, targets.OutputTPS), s.Estimated && *s.RecentTPS > 0), Tone: r.State.Tone}
	case s.State == meter.StateUnstreamed:
		r.Speed = noRateCell(meter.NoRateNotStreamed)
	case s.State == meter.StateWaiting:
		r.Speed = cell{Text: "no token yet", Tone: "soft"}
	default:
		r.Speed = cell{"measuring", "soft", "The stream has only just begun, or its client is holding it up"}
	}
	if s.InputTokens > 0 {
		r.Input = tokens(float32(s.InputTokens), true)
	}
	if !s.FirstOutput.IsZero() && s.State != meter.StateUnstreamed {
		wait := max(s.FirstOutput.Sub(s.Start), 0)
		r.TTFT.Text, r.Output = format.SecondsAgainst(wait.Seconds(), targets.TTFT.Seconds()), tokens(float32(s.OutputTokens), s.Estimated)
		if wait > targets.TTFT {
			r.TTFT.Tone = "warn"
		}
	}
	return r
}

func (u *upstreamTraffic) finishedRow(e *entry, c selection) row {
	r, targets := row{
		Model: c.requestLink(e.model, u.key(e.serial)), Tenant: e.tenant.cell(), Speed: noRateCell(e.NoRate()), State: e.outcomeCell(),
		Cause: e.causeCell(), TTFT: cell{Text: none}, Age: age(u.now.Sub(e.End())),
		Input: tokens(e.Input, e.Is(analysis.EstimatedInput)), Output: tokens(e.Output, e.Is(analysis.Estimated)),
	}, ownTargets.For(&e.Sample)
	if speed := analysis.Speed(&e.Sample); analysis.Known(speed) {
		r.Speed.Text, r.Speed.Tone = marked(format.Against(float64(speed), float64(targets.TPS)), e.Is(analysis.Estimated)), ""
		if e.Is(analysis.EngineTimed) {
			r.Speed.Text += "*"
		}
		if speed < targets.TPS {
			r.Speed.Tone = "bad"
		}
	}
	if analysis.Known(e.TTFT) {
		r.TTFT.Text = format.SecondsAgainst(float64(e.TTFT), float64(targets.TTFT))
	} else if e.late() {
		r.TTFT = cell{Text: "over " + format.Seconds(float64(e.Duration)), Hint: "It ended with no token"}
	}
	if e.late() {
		r.TTFT.Tone = "warn"
	}
	return r
}

func (e *entry) outcomeCell() cell {
	c := cell{Text: spaced(e.Outcome())}
	if e.status >= 400 {
		c.Text += fmt.Sprint(" ", e.status)
	}
	if e.failed() {
		c.Tone = "bad"
	} else if !e.served() {
		c.Tone = "warn"
	}
	return c
}

func (t tenant) cell() cell {
	if len(t) == 0 {
		return cell{none, "soft", "TPSPROXY_LABEL_HEADERS names the headers that say who sent a request"}
	}
	return cell{Text: t.values(), Hint: t.String()}
}

var noRateHints = map[meter.NoRate]string{
	meter.NoRateUnmeasured:   "The reply could not be read",
	meter.NoRateNoOutput:     "Nothing was generated",
	meter.NoRateNotStreamed:  "The reply came whole, so there was no stream to time",
	meter.NoRateTooShort:     "The reply was too short to time",
	meter.NoRateBurst:        "The reply came at once, as when something on the way buffers it",
	meter.NoRateHiddenTokens: "Far more tokens were counted than were shown",
	meter.NoRateSlowClient:   "The client read more slowly than the engine wrote",
	meter.NoRateProxyPaused:  "The proxy itself was paused, so its timing cannot be trusted",
}

func noRateCell(why meter.NoRate) cell {
	return cell{cmp.Or(spaced(why), none), "soft", noRateHints[why]}
}

func spaced[S ~string](name S) string { return strings.ReplaceAll(string(name), "_", " ") }

func age(d time.Duration) cell {
	if d.Abs() < 10*time.Second {
		return cell{Text: fmt.Sprintf("%.1f s", d.Abs().Seconds())}
	}
	return cell{Text: wholeSeconds(d)}
}

// wholeSeconds writes a time that grows from one update to the next.
func wholeSeconds(d time.Duration) string { return format.Seconds(math.Round(max(d, 0).Seconds())) }

func tokens(n float32, estimated bool) cell {
	if !analysis.Known(n) {
		return cell{Text: none}
	}
	return cell{Text: marked(format.Count(int(n)), estimated)}
}
