package live

import (
	"fmt"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// details is one request in words.
type details struct {
	// Verdicts say what it missed and why, a sentence or two each.
	Verdicts []cell
	Facts    []fact
}

type fact struct {
	Name  string
	Value cell
}

func (d *details) add(name string, value cell) {
	if value.Text != "" && value.Text != none {
		d.Facts = append(d.Facts, fact{name, value})
	}
}

// detailsOf takes the request's row, and its model's targets.
func detailsOf(r request, own row, targets meter.Targets) details {
	var d details
	d.add("Started", cell{Text: r.From.UTC().Format("2006-01-02 15:04:05.000 UTC")})
	d.add("Tenant", own.Tenant)
	d.add("Prompt tokens", own.Input)
	d.add("Output tokens", own.Output)
	e := r.finished
	if e == nil {
		d.add("State", own.State)
		d.add("Running for", own.Age)
		d.add("Speed now", withNote(own.Speed, r.running.RecentTPS != nil, " tokens/s, target "+format.Exact(targets.OutputTPS)))
		d.add("TTFT", withNote(own.TTFT, own.TTFT.Text != none, ", target "+format.Seconds(targets.TTFT.Seconds())))
		d.Verdicts = []cell{{Text: "It is still running. Its ids, verdicts and cause come when it ends.", Tone: "soft"}}
		return d
	}
	recorded, m := ownTargets.For(&e.Sample), valueOf(e.miss)
	d.add("Outcome", own.State)
	d.add("Duration", cell{Text: format.Seconds(float64(e.Duration))})
	d.add("Speed", withNote(own.Speed, analysis.Known(analysis.Speed(&e.Sample)), " tokens/s"+verdict(m.speed, format.Exact(float64(recorded.TPS)))))
	d.add("TTFT", withNote(own.TTFT, own.TTFT.Text != none, verdict(m.ttft, format.Seconds(float64(recorded.TTFT)))))
	if e.maxGap > 0 {
		gap := cell{Text: format.SecondsAgainst(float64(e.maxGap), float64(e.targetGap))}
		if m.gap {
			gap.Tone = "bad"
		}
		d.add("Longest gap", withNote(gap, e.targetGap > 0, verdict(m.gap, format.Seconds(float64(e.targetGap)))))
	}
	if e.frozen > 0 {
		d.add("Frozen for", cell{Text: format.Seconds(float64(e.frozen))})
	}
	d.add("ID", cell{Text: e.id})
	d.add("Request ID", cell{Text: e.requestID})
	d.add("Trace ID", cell{Text: e.traceID})
	if m.culprit != nil {
		d.add("Slowed by", cell{Text: m.culprit.id})
	}
	d.Verdicts = e.verdicts()
	return d
}

func withNote(c cell, applies bool, note string) cell {
	if applies {
		c.Text += note
	}
	return c
}

func verdict(missed bool, target string) string {
	if missed {
		return ", missed " + target
	}
	return ", met " + target
}

func (e *entry) verdicts() (verdicts []cell) {
	alone := []*entry{e}
	if e.Failed() {
		verdicts = append(verdicts, cell{Text: fmt.Sprintf("It failed %s.", howFailed(alone)), Tone: e.outcomeCell().Tone})
	}
	if e.late() {
		why, _ := explainWait(alone)
		verdicts = append(verdicts, cell{Text: "It missed its TTFT target. " + why, Tone: "warn"})
	}
	if e.slow() {
		targets := "speed and gap targets"
		if !e.miss.gap {
			targets = "speed target"
		} else if !e.miss.speed {
			targets = "gap target"
		}
		why, _ := explainSlow(alone)
		verdicts = append(verdicts, cell{Text: "It missed its " + targets + ". " + why, Tone: "warn"})
	}
	if verdicts == nil && e.served() {
		verdicts = []cell{{Text: "It missed no target."}}
	}
	return verdicts
}
