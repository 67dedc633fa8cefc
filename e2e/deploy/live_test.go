package deploy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/internal/server/testcert"
)

const (
	model     = "sim"
	targetTPS = 25
	users     = 8
)

// A pod is a simulated engine of about 100 tokens/s a stream, behind a proxy.
type pod struct {
	*rig.Proxy
	engine *sim.Engine
}

func startPod(t *testing.T, binary string) pod {
	engine, url := rig.StartSimulation(t, sim.Config{
		Slots: users + 1, PrefillTPS: 100_000, PrefillBlocks: true,
		Models: []sim.Model{{Name: model, Step: 8 * time.Millisecond, PerSlot: 500 * time.Microsecond}},
	})
	return pod{rig.StartProxy(t, binary, "-upstream", "vllm="+url, "-target-tps", strconv.Itoa(targetTPS),
		"-target-gap", "1s", "-capacity-tps", "5000", "-label-headers", "tenant=X-Tenant"), engine}
}

// startEngineless starts a proxy for the series that need a certificate or failures.
func startEngineless(t *testing.T, binary string) *rig.Proxy {
	dir := t.TempDir()
	chain, key := testcert.New(t, time.Now().Add(forever))
	return rig.StartProxy(t, binary, "-upstream", "vllm=http://"+rig.FreeAddr(t),
		"-tls-cert", write(t, dir, "chain.pem", chain), "-tls-key", write(t, dir, "key.pem", key))
}

// drive sends every kind of request that the dashboard shows, until ctx ends.
func (p pod) drive(ctx context.Context, t *testing.T) {
	driver := load.NewDriver(p.URL, "", nil)
	defer driver.Close()
	var randoms [users]*rand.Rand
	for user := range randoms {
		randoms[user] = rand.New(rand.NewPCG(5, uint64(user)))
	}
	driver.Run(ctx, load.Workload{
		Users: users, OnError: func(err error) { t.Error(err) },
		Next: func(user int) (load.Request, time.Duration, bool) {
			random := randoms[user]
			r := load.Request{
				Model: model, MaxTokens: 16 + random.IntN(16), Messages: load.Messages("Be brief.", load.Prose(random, 10+random.IntN(1000))),
				Unstreamed: random.IntN(20) == 0, NoUsage: random.IntN(20) == 0,
				Header: http.Header{"X-Tenant": {fmt.Sprint("team", user%2)}, "X-Stainless-Retry-Count": {strconv.Itoa(random.IntN(20) / 19)}},
			}
			return r, time.Duration(random.IntN(300)) * time.Millisecond, true
		},
	})
}

// speeds returns the output_tps of each record so far.
func (p pod) speeds(t *testing.T) (speeds []float64) {
	for _, r := range p.Records(t, 1) {
		if r.OutputTPS != nil {
			speeds = append(speeds, *r.OutputTPS)
		}
	}
	return speeds
}

func TestASlowEnginePagesAndShowsOnTheDashboard(t *testing.T) {
	alertmanager, pages := startAlertmanager(t)
	binary := rig.Binary(t)
	steady, degraded := startPod(t, binary), startPod(t, binary)
	engineless := startEngineless(t, binary)
	start, prom := time.Now(), startPrometheus(t, alertmanager, "", steady.Proxy, degraded.Proxy, engineless)

	var traffic sync.WaitGroup
	ctx, stop := context.WithTimeout(t.Context(), 4*waitTimeout)
	defer traffic.Wait()
	defer stop()
	traffic.Go(func() { steady.drive(ctx, t) })
	traffic.Go(func() { degraded.drive(ctx, t) })
	prom.await(t, `count(instance:tpsproxy_slo_judged:increase{objective="output_tps",window="1h"} > 100) == 2`)
	if points, err := prom.query("ALERTS{alertname=" + strconv.Quote(p5Alert) + "}"); !errors.Is(err, errNoData) {
		t.Fatalf("before the slowdown: %v, %v", points, err)
	}

	degraded.engine.SlowDown(6)
	slowed := time.Now()
	page := pages.await(t, "firing", instanceOf(degraded.Proxy))
	t.Logf("paged after %.0f s: %s", time.Since(slowed).Seconds(), page.Annotations["description"])
	checkPage(t, page)
	pages.await(t, "firing", "") // the fleet's

	t.Run("dashboard P5 is that of the records", func(t *testing.T) {
		// With about 5% slow, one request more or less would move P5 from one
		// engine's speed to the other's.
		prom.await(t, `sum(tpsproxy_slo_requests_total{objective="output_tps",result="missed"}) / sum(tpsproxy_output_tokens_per_second_count) > 0.09`)
		checkP5(t, prom, start, instanceOf(steady.Proxy), steady.speeds(t))
		checkP5(t, prom, start, instanceOf(degraded.Proxy), degraded.speeds(t))
		checkP5(t, prom, start, ".+", slices.Concat(steady.speeds(t), degraded.speeds(t)))
	})

	degraded.engine.SlowDown(1)
	restored := time.Now()
	pages.await(t, "resolved", instanceOf(degraded.Proxy))
	t.Logf("resolved after %.0f s, under load", time.Since(restored).Seconds())
	for _, n := range pages.all() {
		if n.Labels["alertname"] != p5Alert || n.Labels["instance"] == instanceOf(steady.Proxy) {
			t.Errorf("a false page: %v", n)
		}
	}

	t.Run("long prompts are named with their tenant", func(t *testing.T) { checkPrefillText(t, prom, steady) })
	t.Run("an engine that is down fires its alert", func(t *testing.T) { checkErrorsAlert(t, prom, engineless) })
	t.Run("rules read real series", func(t *testing.T) { checkRules(t, prom, start) })
	t.Run("dashboard queries return data", func(t *testing.T) { readDashboard(t).checkQueries(t, prom, start) })
}

func checkPage(t *testing.T, page webhookAlert) {
	if page.Labels["model"] != model || page.Labels["upstream"] != "vllm" {
		t.Errorf("the page has the labels %v, want model %s and upstream vllm", page.Labels, model)
	}
	text := page.Annotations["description"]
	_, figures, _ := strings.Cut(text, fmt.Sprintf(" for %s on %s are under the target of ", model, page.Labels["instance"]))
	var target, p5 float64
	if _, err := fmt.Sscanf(figures, "%g tokens/s. P5 is %g tokens/s.", &target, &p5); err != nil {
		t.Errorf("the page says %q, in which the target and P5 cannot be read: %v", text, err)
	} else if target != targetTPS || p5 <= 0 || p5 >= target {
		t.Errorf("the page says %q, want a target of %d and a P5 between 0 and that", text, targetTPS)
	}
	if !strings.Contains(text, "The leading cause is engine (") {
		t.Errorf("the page says %q, want the cause engine", text)
	}
}

// checkPrefillText has a new tenant send long prompts until the pod's P5 alert names it.
func checkPrefillText(t *testing.T, prom prometheus, p pod) {
	driver := load.NewDriver(p.URL, "", nil)
	defer driver.Close()
	random := rand.New(rand.NewPCG(6, 0))
	rig.Eventually(t, waitTimeout, func() error {
		if err := driver.Send(t.Context(), load.Request{
			Model: model, MaxTokens: 8, Messages: load.Messages("", load.Prose(random, 80_000)), Header: http.Header{"X-Tenant": {"batch"}},
		}); err != nil {
			t.Fatal(err)
		}
		active, err := get[struct{ Alerts []webhookAlert }](prom, "alerts", url.Values{})
		for _, a := range active.Alerts {
			text := a.Annotations["description"]
			if a.Labels["alertname"] == p5Alert && a.Labels["instance"] == instanceOf(p.Proxy) &&
				strings.Contains(text, "The leading cause is prefill (") && strings.Contains(text, `Prompts from tenant="batch" caused `) {
				t.Log(text)
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("no alert names prefill and the tenant among %v", active.Alerts))
	})
}

// checkErrorsAlert sends requests until their 502s fire the alert.
func checkErrorsAlert(t *testing.T, prom prometheus, p *rig.Proxy) {
	//nolint:gosec // the certificate is this test's own
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	defer client.CloseIdleConnections()
	rig.Eventually(t, waitTimeout, func() error {
		reply, err := client.Post(strings.Replace(p.URL, "http:", "https:", 1)+"/v1/completions", "application/json", strings.NewReader("{}"))
		if err == nil {
			err = reply.Body.Close()
		}
		if err != nil {
			t.Fatal(err)
		}
		_, err = prom.query(`ALERTS{alertname="TpsproxyUpstreamErrors",alertstate="firing"}`)
		return err
	})
	prom.await(t, "tpsproxy_no_progress_requests >= 5 and tpsproxy_no_progress_seconds > 1")
}

func checkP5(t *testing.T, prom prometheus, start time.Time, instance string, speeds []float64) {
	slices.Sort(speeds)
	b, want := readDashboard(t), speeds[int(math.Ceil(0.05*float64(len(speeds))))-1]
	for title, legend := range map[string]string{"P50 and P5 speed": "P5 {{model}}", "P5 over the time range": "{{model}}"} {
		shown := prom.await(t, b.expand(b.find(t, title, legend), since(start), map[string]string{"instance": instance}))
		off := shown[0].value/want - 1
		t.Logf("instance %s, %q: %.2f against %.2f in %d records (%+.1f%%)", instance, title, shown[0].value, want, len(speeds), 100*off)
		if len(shown) != 1 || math.Abs(off) > 0.1 {
			t.Errorf("instance %s, %q shows %v, want one series within 10%% of %.2f", instance, title, shown, want)
		}
	}
}

var (
	selector = regexp.MustCompile(`[\w:]*tpsproxy_[\w:]+(\{[^}]*\})?`)
	// rawMetric finds the proxy's own metrics in the queries of an alert's text.
	rawMetric = regexp.MustCompile(`tpsproxy_(target|no_progress|prefill)_\w+`)
)

// checkRules ties the rules to what a proxy really exports, which promtool's
// made-up series cannot.
func checkRules(t *testing.T, prom prometheus, start time.Time) {
	for _, r := range rules(t) {
		selectors := selector.FindAllString(r.Expr, -1)
		if r.Alert == p5Alert {
			selectors = append(selectors, rawMetric.FindAllString(r.Annotations["description"], -1)...)
		}
		if r.Record != "" {
			selectors = append(selectors, r.Record)
		}
		for _, s := range selectors {
			// Nothing was refused, and no first token or gap was late.
			s = strings.NewReplacer(`code="429"`, `code="200"`, `breach_ratio{objective="ttft"}`, "breach_ratio",
				`breach_ratio{objective="gap"}`, "breach_ratio").Replace(s)
			if _, err := prom.query("count_over_time(" + s + "[" + since(start) + "])"); err != nil {
				t.Errorf("%s%s: %v", r.Record, r.Alert, err)
			}
		}
	}
	loaded, err := get[struct {
		Groups []struct {
			Rules []struct{ Name, LastError string }
		}
	}](prom, "rules", url.Values{})
	if err != nil || len(loaded.Groups) == 0 {
		t.Fatalf("no rules are loaded: %v", err)
	}
	for _, group := range loaded.Groups {
		for _, r := range group.Rules {
			if r.LastError != "" {
				t.Errorf("%s: %s", r.Name, r.LastError)
			}
		}
	}
}
