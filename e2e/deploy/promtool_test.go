package deploy

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

// A scenario is a fleet's history and what the rules must make of it.
type scenario struct {
	name string
	// proxies are scraped as p0, p1 and so on.
	proxies []history
	length  time.Duration
	// Zero means a scrape every 30 s and an evaluation every minute.
	scrapeEvery, evaluateEvery time.Duration
	// scrapeDelay puts the scrapes between the evaluations, as they are on a real server.
	// It must divide scrapeEvery.
	scrapeDelay time.Duration

	// fires lists every alert that ever fires. Any other fails the scenario.
	fires []firing
	// queries and alerts are further expectations, in promtool's own form.
	queries []queryTest
	alerts  []alertTest
}

// A firing has no instance if it is of the fleet.
type firing struct{ alert, instance string }

type queryTest struct {
	Expr    string   `json:"expr"`
	At      string   `json:"eval_time"`
	Samples []sample `json:"exp_samples"`
}

type sample struct {
	Labels string  `json:"labels"`
	Value  float64 `json:"value"`
}

type alertTest struct {
	Name   string  `json:"alertname"`
	At     string  `json:"eval_time"`
	Alerts []alert `json:"exp_alerts"`
}

type alert struct {
	Labels      map[string]string `json:"exp_labels"`
	Annotations map[string]string `json:"exp_annotations"`
}

// is expects one series, whose value is want to three decimal places.
func is(at, expr string, want float64) queryTest {
	return queryTest{fmt.Sprintf("sum(abs(%s - %g) < bool 0.0005)", expr, want), at, []sample{{"{}", 1}}}
}

// firingAt expects so many alerts of that name to be firing.
func firingAt(at, name string, n float64) queryTest {
	return queryTest{fmt.Sprintf(`count(ALERTS{alertname=%q,alertstate="firing"}) or vector(0)`, name), at, []sample{{"{}", n}}}
}

func inSeconds(d time.Duration) string { return fmt.Sprintf("%.0fs", d.Seconds()) }

// run gives the scenario to "promtool test rules".
func (s scenario) run(t *testing.T, rulesText string) (output []byte, err error) {
	t.Helper()
	type group struct {
		Interval string        `json:"interval"`
		Series   []inputSeries `json:"input_series"`
		Queries  []queryTest   `json:"promql_expr_test"`
		Alerts   []alertTest   `json:"alert_rule_test"`
	}
	step := cmp.Or(s.scrapeEvery, 30*time.Second)

	everFired := queryTest{At: inSeconds(s.length), Expr: fmt.Sprintf(
		`group by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[%s]))`, inSeconds(s.length))}
	for _, f := range s.fires {
		labels := fmt.Sprintf("{alertname=%q,instance=%q}", f.alert, f.instance)
		if f.instance == "" {
			labels = fmt.Sprintf("{alertname=%q}", f.alert)
		}
		everFired.Samples = append(everFired.Samples, sample{labels, 1})
	}
	g := group{Interval: inSeconds(cmp.Or(s.scrapeDelay, step)), Queries: append([]queryTest{everFired}, s.queries...), Alerts: s.alerts}
	for i, h := range s.proxies {
		g.Series = append(g.Series, h.scrapes(fmt.Sprint("p", i), s.scrapeDelay, step, s.length)...)
	}

	dir := t.TempDir()
	text, err := yaml.Marshal(struct {
		RuleFiles []string `json:"rule_files"`
		Interval  string   `json:"evaluation_interval"`
		Tests     []group  `json:"tests"`
	}{[]string{write(t, dir, "rules.yml", rulesText)}, inSeconds(cmp.Or(s.evaluateEvery, time.Minute)), []group{g}})
	if err != nil {
		t.Fatal(err)
	}
	promtool := exec.Command(rig.Tool(t, "promtool"), "test", "rules", write(t, dir, "test.yml", string(text)))
	promtool.Env = append(os.Environ(), "GOGC=800", "GOMAXPROCS=1") // it is faster so, with one scenario on each core
	return promtool.CombinedOutput()
}
