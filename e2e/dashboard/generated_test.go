package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

func TestGeneratedFilesAreFresh(t *testing.T) {
	for path, generate := range outputs {
		want, err := generate()
		if err != nil {
			t.Fatal(err)
		}
		if have, err := os.ReadFile(filepath.Join(rig.Root(), path)); err != nil || !bytes.Equal(have, want) {
			t.Errorf(`%s is stale: run "go run ./dashboard" in e2e (read error: %v)`, path, err)
		}
	}
}

func generated(t *testing.T) []byte {
	t.Helper()
	plugins.RegisterDefaultPlugins()
	text, err := dashboardJSON()
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// schemaErrors goes by the text, since the SDK's success is an empty list of errors.
func schemaErrors(text []byte) string {
	if err := dashboard.NewDashboard().UnmarshalJSONStrict(text); err != nil {
		return err.Error()
	}
	return ""
}

func TestDashboardFitsGrafanasSchema(t *testing.T) {
	text := generated(t)
	if errs := schemaErrors(text); errs != "" {
		t.Error(errs)
	}
	misspelt := bytes.Replace(text, []byte(`"showLegend"`), []byte(`"showLegned"`), 1)
	if !strings.Contains(schemaErrors(misspelt), "showLegned") {
		t.Error("a misspelt panel option passes")
	}
}

func panels(t *testing.T) (all []*dashboard.Panel) {
	t.Helper()
	board := dashboard.NewDashboard()
	if err := json.Unmarshal(generated(t), board); err != nil {
		t.Fatal(err)
	}
	for _, p := range board.Panels {
		if p.Panel != nil {
			all = append(all, p.Panel)
		}
	}
	if len(all) == 0 {
		t.Fatal("no panels")
	}
	return all
}

func TestPanelsSayWhatTheyShow(t *testing.T) {
	for _, p := range panels(t) {
		text, unit := *p.Description, *p.FieldConfig.Defaults.Unit
		if !strings.HasPrefix(text, "Per ") && !strings.HasPrefix(text, "Aggregate") {
			t.Errorf("%s does not say whether it is per request or aggregate: %q", *p.Title, text)
		}
		if unit == tokensPerSecond || unit == seconds {
			if !strings.Contains(text, "token") || !strings.Contains(text, "second") {
				t.Errorf("%s does not say which tokens and which seconds: %q", *p.Title, text)
			}
		}
		if unit == "" {
			t.Errorf("%s has no unit", *p.Title)
		}
	}
}

func TestQueriesFollowTheVariables(t *testing.T) {
	for _, p := range panels(t) {
		if len(p.Targets) == 0 {
			t.Errorf("%s has no query", *p.Title)
		}
		for _, target := range p.Targets {
			expr := target.(*prometheus.Dataquery).Expr
			if strings.Count(expr, "{") != strings.Count(expr, "{"+proxies)+strings.Count(expr, `{job=~"$engine_job"`) {
				t.Errorf("%s has a selector without job and instance: %s", *p.Title, expr)
			}
			if strings.Count(expr, "[") != strings.Count(expr, "[$__rate_interval]")+strings.Count(expr, "[$__range]") {
				t.Errorf("%s has a fixed window: %s", *p.Title, expr)
			}
			if strings.Contains(expr, ":tpsproxy_") {
				t.Errorf("%s needs a recording rule: %s", *p.Title, expr)
			}
		}
	}
}

func TestPanelsDoNotOverlap(t *testing.T) {
	const gridWidth = 24
	all := panels(t)
	for i, p := range all {
		a := p.GridPos
		overlaps := func(q *dashboard.Panel) bool {
			b := q.GridPos
			return a.X < b.X+b.W && b.X < a.X+a.W && a.Y < b.Y+b.H && b.Y < a.Y+a.H
		}
		if a.X+a.W > gridWidth {
			t.Errorf("%s at %+v leaves the grid of %d", *p.Title, *a, gridWidth)
		}
		if j := slices.IndexFunc(all[:i], overlaps); j >= 0 {
			t.Errorf("%s at %+v covers %s at %+v", *p.Title, *a, *all[j].Title, *all[j].GridPos)
		}
	}
}
