package live

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A requestTable is the first rows of a table of requests.
type requestTable struct {
	Rows    []row
	Caption string
}

// A row is one request. One that is running has no Input.
type row struct {
	Model               string
	Colour              int
	Speed, State        cell
	TTFT, Input, Output string
	Age                 string
}

// A cell has a Hint for a reader who points at it. Its Tone is warn, bad, soft or empty.
type cell struct{ Text, Tone, Hint string }

const (
	none    = "–"
	maxRows = 12
)

var stateTones = map[meter.State]string{meter.StateSlow: "warn", meter.StateStalled: "bad"}

var noRateHints = map[meter.NoRate]string{
	meter.NoRateUnmeasured:   "The reply could not be read",
	meter.NoRateNoOutput:     "Nothing was generated",
	meter.NoRateNotStreamed:  "The reply came whole, so there was no stream to time",
	meter.NoRateTooShort:     "The reply was too short to time",
	meter.NoRateBurst:        "The reply came at once, as when something on the way buffers it",
	meter.NoRateHiddenTokens: "Far more tokens were counted than were shown",
	meter.NoRateSlowClient:   "The client read more slowly than the engine wrote",
}

// An item is a request with what it is sorted by.
type item[T any] struct {
	model   *modelTraffic
	request T
	speed   float64 // NaN if it has none
	// order sorts by time: first the request that has run longest, or that ended last.
	// Its absolute value is the seconds since that start or end.
	order float64
}

// list sorts requests and describes the first few. Those with no speed are last
// among the slowest.
func list[T any](t *traffic, items []item[T], slowest bool, describe func(item[T]) row) requestTable {
	rank := func(i item[T]) float64 {
		if !slowest || math.IsNaN(i.speed) {
			return math.Inf(1)
		}
		return i.speed
	}
	slices.SortStableFunc(items, func(a, b item[T]) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.order, b.order)) })
	var l requestTable
	if len(items) > maxRows {
		l.Caption = fmt.Sprintf("%d of %s", maxRows, format.Count(len(items)))
	}
	for _, i := range items[:min(len(items), maxRows)] {
		r := describe(i)
		r.Model, r.Colour, r.Age = t.label(i.model), i.model.colour, age(math.Abs(i.order))
		l.Rows = append(l.Rows, r)
	}
	return l
}

func age(seconds float64) string {
	if seconds < 10 {
		return fmt.Sprintf("%.1f s", seconds)
	}
	return format.Seconds(math.Round(seconds))
}

func (t *traffic) inFlight(models []*modelTraffic, slowest bool) requestTable {
	var items []item[meter.Snapshot]
	for _, m := range models {
		for _, s := range m.inFlight {
			speed := math.NaN()
			if s.RecentTPS != nil {
				speed = *s.RecentTPS
			}
			items = append(items, item[meter.Snapshot]{m, s, speed, s.Start.Sub(t.window.To).Seconds()})
		}
	}
	return list(t, items, slowest, describeRunning)
}

func describeRunning(i item[meter.Snapshot]) row {
	s := i.request
	r := row{State: cell{Text: string(s.State), Tone: stateTones[s.State]}, TTFT: none, Output: none}
	switch {
	case s.RecentTPS != nil:
		r.Speed = cell{Text: estimate(s.Estimated) + format.Number(i.speed), Tone: r.State.Tone}
	case s.State == meter.StateUnstreamed:
		r.Speed = reason(meter.NoRateNotStreamed)
	case s.State == meter.StateWaiting:
		r.Speed = cell{Text: "no token yet", Tone: "soft"}
	default:
		r.Speed = cell{"measuring", "soft", "The stream has only just begun, or its client is holding it up"}
	}
	if !s.FirstOutput.IsZero() && s.State != meter.StateUnstreamed {
		r.TTFT, r.Output = format.Seconds(max(s.FirstOutput.Sub(s.Start).Seconds(), 0)), estimate(s.Estimated)+format.Count(s.OutputTokens)
	}
	return r
}

func (t *traffic) recent(models []*modelTraffic, slowest bool) requestTable {
	var items []item[*analysis.Sample]
	for _, m := range models {
		for _, s := range m.finished {
			items = append(items, item[*analysis.Sample]{m, s, float64(analysis.Speed(s)), t.window.To.Sub(s.End()).Seconds()})
		}
	}
	return list(t, items, slowest, describeFinished)
}

func describeFinished(i item[*analysis.Sample]) row {
	s := i.request
	r := row{
		Speed: reason(s.NoRate()), State: cell{Text: spaced(s.Outcome())}, TTFT: none,
		Input: tokens(s.Input, s.Is(analysis.EstimatedInput)), Output: tokens(s.Output, s.Is(analysis.Estimated)),
	}
	if !math.IsNaN(i.speed) {
		r.Speed = cell{Text: estimate(s.Is(analysis.Estimated)) + format.Number(i.speed)}
		if s.Is(analysis.EngineTimed) {
			r.Speed.Text, r.Speed.Hint = r.Speed.Text+"*", noRateHints[s.NoRate()]
		}
		if ownTargets.SpeedVerdict(s) == slo.Missed {
			r.Speed.Tone = "bad"
		}
	}
	if analysis.Known(s.TTFT) {
		r.TTFT = format.Seconds(float64(s.TTFT))
	}
	if s.Failed() {
		r.State.Tone = "bad"
	} else if s.Outcome() != meter.OutcomeOK {
		r.State.Tone = "warn"
	}
	return r
}

func reason(why meter.NoRate) cell { return cell{cmp.Or(spaced(why), none), "soft", noRateHints[why]} }

func spaced[T ~string](name T) string { return strings.ReplaceAll(string(name), "_", " ") }

func estimate(is bool) string {
	if is {
		return "≈"
	}
	return ""
}

func tokens(n float32, estimated bool) string {
	if !analysis.Known(n) {
		return none
	}
	return estimate(estimated) + format.Count(int(n))
}
