package live

import (
	"html/template"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
)

// chartWindow is the period without the quiet time before the first request of the models.
func (t *traffic) chartWindow(models []*modelTraffic) analysis.Window {
	from := t.now.Add(-20 * time.Second)
	for _, m := range models {
		if len(m.finished) > 0 {
			from = earlier(from, analysis.Span(m.finished).From)
		}
		for _, s := range m.inFlight {
			from = earlier(from, s.Start)
		}
	}
	return analysis.Window{From: later(from, t.period.From), To: t.now}
}

func resultsChart(models []*modelTraffic, period chart.Period) template.HTML {
	failed, missed := chart.Kind{Name: "failed", Class: "failed"}, chart.Kind{Name: "missed a target", Class: "missed"}
	other, good := chart.Kind{Name: "client error or given up", Class: "other"}, chart.Kind{Name: "good", Class: "served"}
	for _, m := range models {
		for _, e := range m.entries {
			kind := &other
			switch {
			case e.failed():
				kind = &failed
			case e.miss != nil:
				kind = &missed
			case e.served():
				kind = &good
			}
			kind.Ends = append(kind.Ends, earlier(e.End(), period.To))
		}
	}
	return chart.Results("How requests ended", []chart.Kind{failed, missed, other, good}, period)
}

// charts draws the throughput of the shown models' upstreams, and the rest for the charted ones.
func (t *traffic) charts(shown, charted []*modelTraffic, period chart.Period) []template.HTML {
	var sets []chart.Set
	var curves []chart.Curve
	for _, m := range charted {
		set := chart.Set{Name: m.upstream.label(m.name), Colour: m.colour, Samples: m.warm, Target: m.targets.OutputTPS}
		sets, curves = append(sets, set), append(curves, chart.Curve{Set: set, Levels: m.curve.Levels(ownTargets)})
	}
	var loads []chart.Load
	subtitle := "all models; set TPSPROXY_CAPACITY_TPS for the limit"
	for _, u := range t.upstreams {
		if slices.ContainsFunc(shown, func(m *modelTraffic) bool { return m.upstream == u }) {
			// Upstreams take colours from the other end, so that one seldom passes for a model.
			set := chart.Set{Name: u.name, Colour: chart.Grey - u.index%(chart.Grey+1)}
			loads = append(loads, chart.Load{Set: set, Spans: u.tokens.spans(t.now), Capacity: u.CapacityTPS})
			if u.CapacityTPS > 0 {
				subtitle = "aggregate, all models"
			}
		}
	}
	return []template.HTML{
		chart.SpeedOverTime(sets, period), chart.AggregateOverTime("Throughput against capacity", subtitle, loads, period),
		chart.TTFTOverTime(sets, period), chart.Distribution(sets), chart.SpeedByInput(sets), chart.SpeedByConcurrency(curves),
	}
}
