package report

import (
	_ "embed"
	"html/template"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
)

var (
	//go:embed report.html
	pageSource string
	//go:embed report.css
	pageStyle string

	page = template.Must(template.New("report").Funcs(template.FuncMap{
		"style": func() template.CSS { return template.CSS(chart.Style + pageStyle) },
	}).Parse(pageSource))
)

// Charts is called by the template, so only HTML pays for drawing. There are none
// for a comparison, or for a model that generated nothing.
func (s section) Charts() []template.HTML {
	g := s.group
	if g == nil || g.OutputTPS == nil && (g.AggregateTPS == nil || *g.AggregateTPS == 0) {
		return nil
	}
	set := chart.Set{Samples: g.Warm, Target: g.TargetTPS}
	sets, curve := []chart.Set{set}, chart.Curve{Set: set, Levels: g.ByConcurrency}
	charts := []template.HTML{
		chart.AggregateByConcurrency(curve, g.Limits), chart.SpeedByConcurrency([]chart.Curve{curve}), chart.TTFTByConcurrency(curve),
		chart.ThroughputLatency(curve, g.Limits), chart.Distribution(sets), chart.SpeedByInput(sets),
	}
	if !g.To.After(g.From) {
		return charts
	}
	period, load := chart.Period{Window: analysis.Window{From: g.From, To: g.To}}, chart.Load{Set: chart.Set{Samples: g.Samples}}
	return append(charts, chart.AggregateOverTime("Throughput over time", "aggregate, this model", []chart.Load{load}, period),
		chart.SpeedOverTime(sets, period), chart.TTFTOverTime(sets, period))
}
