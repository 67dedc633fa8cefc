package live

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

const maxRows = 12

// A requestTable is the first Rows of Total requests.
type requestTable struct {
	Rows  []row
	Total int
}

// A row is one request, which is either Running or Finished.
type row struct {
	Model    string
	Colour   int
	Running  *meter.Snapshot
	Finished *analysis.Sample
	// Speed is NaN if there is none.
	Speed float64
	// since is the seconds since a running request began, or a finished one ended.
	since float64
}

// tables lists first the request that has run longest, and the one that ended last.
func (t *traffic) tables(models []*modelTraffic, slowest bool) (inFlight, recent requestTable) {
	var running, finished []row
	for _, m := range models {
		label := t.label(m)
		for _, s := range m.inFlight {
			running = append(running, row{label, m.colour, &s, nil, *cmp.Or(s.RecentTPS, new(math.NaN())), t.window.To.Sub(s.Start).Seconds()})
		}
		for _, s := range m.finished {
			finished = append(finished, row{label, m.colour, nil, s, float64(analysis.Speed(s)), t.window.To.Sub(s.End()).Seconds()})
		}
	}
	slices.SortStableFunc(running, func(a, b row) int { return cmp.Compare(b.since, a.since) })
	slices.SortStableFunc(finished, func(a, b row) int { return cmp.Compare(a.since, b.since) })
	return firstRows(running, slowest), firstRows(finished, slowest)
}

func firstRows(rows []row, slowest bool) requestTable {
	if slowest { // cmp.Compare puts NaN first, so comparing the negatives backwards puts it last
		slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(-b.Speed, -a.Speed) })
	}
	return requestTable{rows[:min(len(rows), maxRows)], len(rows)}
}

// The rest is for page.html.

func (r row) HasSpeed() bool    { return !math.IsNaN(r.Speed) }
func (r row) Slow() bool        { return ownTargets.SpeedVerdict(r.Finished) == slo.Missed }
func (r row) EngineTimed() bool { return r.Finished.Is(analysis.EngineTimed) }
func (r row) Estimated() bool   { return r.Finished.Is(analysis.Estimated) }
func (r row) Input() string     { return tokens(r.Finished.Input, r.Finished.Is(analysis.EstimatedInput)) }
func (r row) Output() string    { return tokens(r.Finished.Output, r.Estimated()) }

// TTFT returns nil if there has been no first token.
func (r row) TTFT() *float64 {
	if s := r.Running; s != nil && !s.FirstOutput.IsZero() && s.State != meter.StateUnstreamed {
		return new(max(s.FirstOutput.Sub(s.Start).Seconds(), 0))
	} else if r.Finished != nil && analysis.Known(r.Finished.TTFT) {
		return new(float64(r.Finished.TTFT))
	}
	return nil
}

func (r row) Age() string {
	if math.Abs(r.since) < 10 {
		return fmt.Sprintf("%.1f s", math.Abs(r.since))
	}
	return format.Seconds(math.Round(r.since))
}

func tokens(n float32, estimated bool) string {
	switch {
	case !analysis.Known(n):
		return "–"
	case estimated:
		return "≈" + format.Count(int(n))
	}
	return format.Count(int(n))
}
