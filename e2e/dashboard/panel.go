package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
)

const (
	tokensPerSecond   = "suffix: tok/s"
	requestsPerSecond = "reqps"
	seconds           = "s"
	share             = "percentunit"
	count             = "short"
)

// A panel is what every kind of panel has, and a look that is one kind's own.
type panel struct {
	title, description, unit string
	width                    uint32
	// height is 8 if it is zero.
	height  uint32
	look    cog.Builder[dashboard.Panel]
	queries []query

	id uint32
}

// A query covers the time range, unless it is instant.
type query struct {
	legend, expr string
	format       prometheus.PromQueryFormat
	instant      bool
	exemplars    bool
}

// Build implements [cog.Builder].
func (p panel) Build() (dashboard.Panel, error) {
	built, err := p.look.Build()
	if err != nil {
		return built, err
	}
	if p.height == 0 {
		p.height = 8
	}
	built.Id, built.Title, built.Description = &p.id, &p.title, &p.description
	built.Datasource, built.PluginVersion = &datasource, new(pluginVersion)
	built.GridPos = &dashboard.GridPos{W: p.width, H: p.height}
	if built.FieldConfig == nil {
		built.FieldConfig = dashboard.NewFieldConfigSource()
	}
	if built.FieldConfig.Overrides == nil {
		built.FieldConfig.Overrides = []dashboard.DashboardFieldConfigSourceOverrides{}
	}
	built.FieldConfig.Defaults.Unit = &p.unit
	for i, q := range p.queries {
		target, err := q.builder().RefId(string(rune('A' + i))).Build()
		if err != nil {
			return built, err
		}
		built.Targets = append(built.Targets, target)
	}
	return built, nil
}

func (q query) builder() *prometheus.DataqueryBuilder {
	b := prometheus.NewDataqueryBuilder().Datasource(datasource).Expr(q.expr).LegendFormat(q.legend).Exemplar(q.exemplars).Range()
	if q.instant {
		b.Instant()
	}
	if q.format != "" {
		b.Format(q.format)
	}
	return b
}
