package main

import (
	"bytes"
	"encoding/json"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

const (
	// pluginVersion stops Grafana from migrating options that are not old.
	pluginVersion = "12.0.0"
)

var datasource = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

// A row is a heading and its panels, which fill the grid line by line.
type row struct {
	title  string
	panels []panel
}

func dashboardJSON() ([]byte, error) {
	//nolint:staticcheck // the classic schema is the one that every Grafana provisions
	builder := dashboard.NewDashboardBuilder("tpsproxy").Uid("tpsproxy").Tags([]string{"tpsproxy", "llm"}).
		Description("How fast each request's tokens arrive, and how many the engines give in all.").
		Time("now-30m", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		Variables(variables()).
		Annotation(dashboard.NewAnnotationQueryBuilder().Name("Alerts").Datasource(datasource).Enable(true).IconColor("red").
			Expr(`ALERTS{alertname=~"Tpsproxy.*",alertstate="firing",severity="critical",job=~"$job",instance=~"$instance|"}`).
			TitleFormat("{{alertname}}").TagKeys("instance,model"))

	var id uint32
	for _, r := range []row{speedRow(), causeRow(), latencyRow(), loadRow(), outcomeRow(), trustRow(), engineRow()} {
		id++
		builder.WithRow(dashboard.NewRowBuilder(r.title).Id(id))
		for _, p := range r.panels {
			id++
			p.id = id
			builder.WithPanel(p)
		}
	}
	board, err := builder.Build()
	if err != nil {
		return nil, err
	}
	compact, err := json.Marshal(board)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = json.Indent(&text, append(compact, '\n'), "", "  ")
	return text.Bytes(), err
}

func variables() []cog.Builder[dashboard.VariableModel] {
	choice := func(name, label, values string) *dashboard.QueryVariableBuilder {
		all := dashboard.StringOrArrayOfString{String: new("$__all")}
		return dashboard.NewQueryVariableBuilder(name).Label(label).Datasource(datasource).
			Query(dashboard.StringOrMap{String: new("label_values(" + values + ")")}).
			Multi(true).IncludeAll(true).AllValue(".+").
			Current(dashboard.VariableOption{Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: all}).
			Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc)
	}
	const everyModel = "tpsproxy_target_output_tokens_per_second"
	tenant := dashboard.StringOrArrayOfString{String: new("tenant")}
	return []cog.Builder[dashboard.VariableModel]{
		dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus"),
		choice("job", "Job", "tpsproxy_build_info, job"),
		choice("instance", "Instance", `tpsproxy_build_info{job=~"$job"}, instance`),
		choice("upstream", "Upstream", everyModel+"{"+proxies+"}, upstream"),
		choice("model", "Model", everyModel+"{"+upstreams+"}, model"),
		dashboard.NewTextBoxVariableBuilder("tenant_label").Label("Tenant label").
			Description("A label named in TPSPROXY_LABEL_HEADERS.").
			DefaultValue(dashboard.StringOrMap{String: tenant.String}).
			Current(dashboard.VariableOption{Text: tenant, Value: tenant}),
		choice("engine_job", "Engine job", `{__name__=~"vllm:num_requests_running|llamacpp:requests_processing|tgi_queue_size"}, job`),
	}
}
