package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
)

// A dashboard is the committed dashboard, as far as it concerns Prometheus.
type dashboard struct {
	Panels []struct {
		Title   string
		Targets []struct{ Expr, LegendFormat string }
	}
	Templating struct {
		List []struct{ Type, Name, Query, AllValue string }
	}
	Annotations struct{ List []struct{ Expr string } }
}

func readDashboard(t *testing.T) (b dashboard) {
	t.Helper()
	if err := json.Unmarshal([]byte(read(t, "deploy/grafana/dashboards/tpsproxy.json")), &b); err != nil {
		t.Fatal(err)
	}
	return b
}

// expand fills in the variables as Grafana does when the dashboard is opened,
// except for those that are chosen. One that is not defined breaks the query.
func (b dashboard) expand(expr, window string, chosen map[string]string) string {
	values := map[string]string{"__rate_interval": window, "__range": window}
	for _, v := range b.Templating.List {
		if values[v.Name] = v.AllValue; v.Type == "textbox" {
			values[v.Name] = v.Query
		}
	}
	maps.Copy(values, chosen)
	return os.Expand(expr, func(name string) string {
		if value, ok := values[name]; ok {
			return value
		}
		return `"undefined`
	})
}

func (b dashboard) find(t *testing.T, title, legend string) (expr string) {
	t.Helper()
	for _, p := range b.Panels {
		for _, q := range p.Targets {
			if p.Title == title && q.LegendFormat == legend {
				return q.Expr
			}
		}
	}
	t.Fatalf("the dashboard has no %q in %q", legend, title)
	return ""
}

// checkQueries needs data from each query over our metrics. The engines' queries
// need only be valid.
func (b dashboard) checkQueries(t *testing.T, p prometheus, start time.Time) {
	var ours, engines int
	for _, panel := range b.Panels {
		for _, q := range panel.Targets {
			expr := b.expand(q.Expr, since(start), nil)
			if strings.Contains(expr, "tpsproxy_") {
				ours++
			} else {
				engines++
				expr += " or vector(0)"
			}
			if _, err := p.query(expr); err != nil {
				t.Errorf("%s: %v", panel.Title, err)
			}
		}
	}
	t.Logf("ran %d queries over our metrics and %d over the engines'", ours, engines)

	for _, a := range b.Annotations.List {
		p.await(t, "last_over_time("+b.expand(a.Expr, "", nil)+"["+since(start)+"])")
	}
	for _, v := range b.Templating.List {
		if v.Type == "query" && v.Name != "engine_job" {
			b.checkVariable(t, p, v.Query)
		}
	}
	misspelt := edit(t, b.find(t, "Goodput", "goodput {{model}}"), "goodput_tokens", "goodput_token")
	if _, err := p.query(b.expand(misspelt, since(start), nil)); err == nil {
		t.Error("a misspelt metric passes")
	}
}

var labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)

func (b dashboard) checkVariable(t *testing.T, p prometheus, query string) {
	t.Helper()
	parts := labelValues.FindStringSubmatch(b.expand(query, "", nil))
	if parts == nil {
		t.Fatalf("%s is not a list of label values", query)
	}
	if values, err := get[[]string](p, "label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}}); err != nil || len(values) == 0 {
		t.Errorf("%s gives %q, %v", query, values, err)
	}
}

func TestEngineRowAgreesWithLlamaCpp(t *testing.T) {
	checkEngineRow(t, rig.StartLlamaCpp(t, 2), rig.TinyModel, "llama.cpp", "llamacpp:tokens_predicted_total")
}

func TestEngineRowAgreesWithVLLM(t *testing.T) {
	t.Parallel() // it measures no speed, and vLLM takes a minute of one core to start
	checkEngineRow(t, rig.StartVLLM(t).URL, rig.SmolLM, "vLLM", "vllm:generation_tokens_total")
}

// checkEngineRow takes an engine's legend on the dashboard, and its counter of
// output tokens.
func checkEngineRow(t *testing.T, engine, model, legend, counter string) {
	const requests, tokens = 5, 40
	b := readDashboard(t)
	proxy := rig.StartProxy(t, rig.Binary(t), "-upstream", engine)
	alertmanager, _ := startAlertmanager(t)
	driver := load.NewDriver(proxy.URL, "", nil)
	defer driver.Close()
	send := func() {
		request := load.Request{Model: model, Messages: load.Messages("", "Hello"), MaxTokens: tokens, IgnoreEOS: true}
		if err := driver.Send(t.Context(), request); err != nil {
			t.Fatal(err)
		}
	}
	ours, theirs := "sum(tpsproxy_output_tokens_total)", "sum("+counter+")"
	send() // so that both counters are first scraped at the same value
	start, p := time.Now(), startPrometheus(t, alertmanager, strings.TrimPrefix(engine, "http://"), proxy)
	p.await(t, ours+" == "+theirs)
	for range requests {
		send()
	}
	p.await(t, fmt.Sprintf("%s == %s == %d", ours, theirs, (requests+1)*tokens))

	for _, title := range []string{"Queued requests", "Running requests"} {
		p.await(t, b.expand(b.find(t, title, legend), "", nil))
	}
	for _, v := range b.Templating.List {
		if v.Name == "engine_job" {
			b.checkVariable(t, p, v.Query)
		}
	}
	// The two are scraped at different moments, so their rates only converge.
	rate := func(legend string) string {
		return b.expand(b.find(t, "Aggregate TPS by each count", legend), since(start.Add(-waitTimeout)), nil)
	}
	p.await(t, "abs("+rate(legend)+" / "+rate("tpsproxy")+" - 1) < 0.1")
}
