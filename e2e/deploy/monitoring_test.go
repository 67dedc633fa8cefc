package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

// waitTimeout bounds each wait for a real program on a busy machine.
const waitTimeout = 2 * minute

var ruleWindow = regexp.MustCompile(`(\[|offset |for: |interval: )(\d+)([mhdw])\b`)

// shorten turns each minute of the rules' windows into a second.
func shorten(rules string) string {
	return ruleWindow.ReplaceAllStringFunc(rules, func(window string) string {
		parts := ruleWindow.FindStringSubmatch(window)
		n, _ := strconv.Atoi(parts[2]) // it is digits
		return fmt.Sprintf("%s%ds", parts[1], n*map[string]int{"m": 1, "h": 60, "d": 24 * 60, "w": 7 * 24 * 60}[parts[3]])
	})
}

func instanceOf(p *rig.Proxy) string { return strings.TrimPrefix(p.Admin, "http://") }

// A webhookAlert is one alert in a notification from Alertmanager.
type webhookAlert struct {
	Status              string
	Labels, Annotations map[string]string
}

// A pager is the webhook of the shipped configuration's "page" receiver.
type pager struct {
	mu     sync.Mutex
	alerts []webhookAlert
}

func (p *pager) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var notification struct{ Alerts []webhookAlert }
	if err := json.NewDecoder(r.Body).Decode(&notification); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.alerts = append(p.alerts, notification.Alerts...)
}

func (p *pager) all() []webhookAlert {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.alerts)
}

// await returns the first alert of that status for the P5 alert of an instance.
func (p *pager) await(t *testing.T, status, instance string) (found webhookAlert) {
	t.Helper()
	rig.Eventually(t, waitTimeout, func() error {
		for _, found = range p.all() {
			if found.Status == status && found.Labels["alertname"] == p5Alert && found.Labels["instance"] == instance {
				return nil
			}
		}
		return fmt.Errorf("nothing %s for %q among %v", status, instance, p.all())
	})
	return found
}

// startAlertmanager runs the shipped configuration with its webhook filled in.
func startAlertmanager(t *testing.T) (addr string, pages *pager) {
	t.Helper()
	program, dir := rig.Tool(t, "prometheus-alertmanager"), t.TempDir()
	addr, pages = rig.FreeAddr(t), &pager{}
	webhook := httptest.NewServer(pages)
	t.Cleanup(webhook.Close)
	config := edit(t, read(t, "deploy/prometheus/alertmanager.yml"),
		"# webhook_configs:", "webhook_configs:", "#   - url: https://pager.example/hook", "  - url: "+webhook.URL)
	rig.Start(t, exec.Command(program, "--config.file", write(t, dir, "alertmanager.yml", config),
		"--storage.path", dir, "--web.listen-address", addr, "--cluster.listen-address="))
	rig.AwaitOK(t, "http://"+addr+"/-/ready")
	return addr, pages
}

// A prometheus is the URL of a running server.
type prometheus string

// startPrometheus runs the shipped configuration and rules, with shorter windows
// and these addresses. The engine may be empty.
func startPrometheus(t *testing.T, alertmanager, engine string, proxies ...*rig.Proxy) prometheus {
	t.Helper()
	program, dir, addr := rig.Tool(t, "prometheus"), t.TempDir(), rig.FreeAddr(t)
	var targets []string
	for _, p := range proxies {
		targets = append(targets, strconv.Quote(instanceOf(p)))
	}
	write(t, dir, "rules.yml", shorten(read(t, rulesFile)))
	if engine != "" {
		write(t, dir, "engine.yml", edit(t, read(t, "deploy/compose/targets/engine.yml"), "engine:8000", engine))
	}
	config := edit(t, read(t, "deploy/prometheus/prometheus.yml"),
		"interval: 15s", "interval: 500ms", "alertmanager:9093", alertmanager, `"tpsproxy:8091"`, strings.Join(targets, ", "))
	rig.Start(t, exec.Command(program, "--config.file", write(t, dir, "prometheus.yml", config),
		"--storage.tsdb.path", dir, "--web.listen-address", addr))

	p := prometheus("http://" + addr)
	rig.AwaitOK(t, string(p)+"/-/ready")
	p.await(t, fmt.Sprintf(`sum(up{job="tpsproxy"}) == %d`, len(proxies)))
	return p
}

func get[T any](p prometheus, path string, params url.Values) (T, error) {
	var reply struct{ Data T }
	text, err := rig.Get(string(p) + "/api/v1/" + path + "?" + params.Encode())
	if err == nil {
		err = json.Unmarshal([]byte(text), &reply)
	}
	return reply.Data, err
}

type point struct {
	labels map[string]string
	value  float64
}

var errNoData = errors.New("no data")

// query returns an error if there is no data.
func (p prometheus) query(expr string) (points []point, err error) {
	data, err := get[struct {
		Result []struct {
			Metric map[string]string
			Value  [2]json.RawMessage
		}
	}](p, "query", url.Values{"query": {expr}})
	if err != nil {
		return nil, err
	}
	for _, r := range data.Result {
		value, err := strconv.ParseFloat(strings.Trim(string(r.Value[1]), `"`), 64)
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return nil, fmt.Errorf("%s gives %s", expr, r.Value[1])
		}
		points = append(points, point{r.Metric, value})
	}
	if len(points) == 0 {
		return nil, fmt.Errorf("%s gives %w", expr, errNoData)
	}
	return points, nil
}

// await returns a query's first result that has data.
func (p prometheus) await(t *testing.T, expr string) (points []point) {
	t.Helper()
	rig.Eventually(t, waitTimeout, func() (err error) {
		points, err = p.query(expr)
		return err
	})
	return points
}

// since is a window that reaches back to start.
func since(start time.Time) string { return fmt.Sprintf("%.0fs", time.Since(start).Seconds()+1) }
