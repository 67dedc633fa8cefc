package deploy

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

const (
	minute  = time.Minute
	hour    = time.Hour
	day     = 24 * hour
	forever = 100 * day
)

var (
	idle    = always(tick{})
	healthy = always(tick{fast: 50, tokens: 15000, streamingNow: 10})
)

// byChance gives each of n requests in a tick a 4% chance of being slow, and
// another of being late.
func byChance(seed uint64, n int) history {
	return func(at time.Duration) (k tick) {
		random := rand.New(rand.NewPCG(seed, uint64(at)))
		draw := func() (count int) {
			for range n {
				if random.Float64() < 0.04 {
					count++
				}
			}
			return count
		}
		k.slow, k.late, k.slowNow = draw(), draw(), draw()
		k.fast, k.streamingNow = n-k.slow, n-k.slowNow
		return k
	}
}

// from is a healthy proxy that turns to k after 30 minutes.
func from(k tick) []history { return []history{healthy.during(30*minute, forever, k)} }

// quietScenarios must fire no alert at all.
func quietScenarios() []scenario {
	all := []scenario{
		{name: "no traffic", proxies: []history{idle, idle}, length: hour},
		{name: "a steady 4 percent", length: hour, proxies: slices.Repeat([]history{
			always(tick{fast: 960, slow: 40, late: 40, failed: 40, throttled: 40, streamingNow: 96, slowNow: 4}),
		}, 2)},
		{name: "one slow request on an idle server", length: hour, proxies: []history{idle.
			during(10*minute, 11*minute, tick{longestWait: 50}).
			during(11*minute, 20*minute, tick{slowNow: 1}).
			during(20*minute, 20*minute+1, tick{slow: 1, late: 1})}},
		{name: "four misses on an idle server", length: hour, proxies: []history{
			idle.during(10*minute, 10*minute+1, tick{slow: 4, late: 4, failed: 4, throttled: 4, refused: 4})}},
		{name: "7 percent of too few to tell", length: hour, proxies: []history{func(at time.Duration) tick {
			if at%(90*time.Second) == 0 {
				return tick{fast: 4, slow: 1}
			}
			return tick{fast: 5}
		}}},
		{name: "a blip of a minute", length: hour, proxies: []history{
			healthy.during(40*minute, 41*minute, tick{slow: 50})}},
		{name: "four misses in 20 minutes on an idle server", length: 30 * minute, proxies: []history{func(at time.Duration) tick {
			if at == 0 || at > 20*minute || at%(5*minute) != 0 {
				return tick{}
			}
			return tick{slow: 1}
		}}},
		{name: "8 percent for 10 minutes", length: 45 * minute, proxies: []history{
			healthy.during(30*minute, 40*minute, tick{fast: 46, slow: 4})}},
		{name: "a restart of the proxy", length: hour, proxies: []history{always(tick{fast: 48, slow: 2}).
			during(30*minute, 31*minute, tick{down: true}).during(31*minute, 31*minute+1, tick{restarted: true})}},
		{name: "failing probes", proxies: from(tick{fast: 5, failedProbes: 50, throttledProbes: 50}), length: hour},
		{name: "embeddings", proxies: []history{always(tick{fast: 1, embeddings: 50})}, length: hour},
		{name: "whole replies that the engine timed", proxies: []history{always(tick{timedByEngine: 50})}, length: hour},
		{name: "one stalled stream of many", proxies: from(tick{streamingNow: 20, stalledNow: 1}), length: hour},
		{name: "pauses for 3 percent of the time", proxies: from(tick{fast: 50, pausedSeconds: 1}), length: hour},
		{name: "one long pause", proxies: []history{healthy.during(10*minute, 10*minute+1, tick{pausedSeconds: 25})}, length: hour},
		{name: "80 percent of capacity", proxies: from(tick{tokens: 24000}), length: hour},
	}
	for seed, n := range []int{1, 3, 10, 100} {
		all = append(all, scenario{
			name: fmt.Sprintf("a random 4 percent of %d a minute", 2*n), length: 4 * hour,
			proxies: []history{byChance(uint64(seed), n), byChance(uint64(seed)+100, n)},
		})
	}
	return all
}

func objectiveScenarios() []scenario {
	rarely := func(k tick) history {
		return func(at time.Duration) tick {
			if at%(4*minute) != 0 {
				return tick{}
			}
			return k
		}
	}
	return []scenario{{
		name: "an engine slows and recovers", length: 100 * minute,
		proxies: []history{healthy, healthy.during(60*minute, 80*minute, tick{fast: 25, slow: 25})},
		fires:   []firing{{p5Alert, "p1"}, {p5Alert, ""}},
		queries: []queryTest{firingAt("62m", p5Alert, 0), firingAt("65m", p5Alert, 2), firingAt("91m", p5Alert, 0)},
		alerts: []alertTest{{p5Alert, "78m", []alert{
			objectiveText("output_tps", "p1", "50% of requests for m on p1 are under the target of 10 tokens/s. P5 is 6.2 tokens/s."),
			objectiveText("output_tps", "", "25% of requests for m on all proxies of vllm are under the target of 10 tokens/s. P5 is 6.4 tokens/s."),
		}}},
	}, {
		name: "every request turns slow", length: 70 * minute, proxies: []history{healthy.during(hour, forever, tick{slow: 50})},
		fires:   []firing{{p5Alert, "p0"}},
		queries: []queryTest{firingAt("62m", p5Alert, 0), firingAt("64m", p5Alert, 1)},
	}, {
		name: "a steady 6 percent of many", length: 20 * minute, proxies: []history{always(tick{fast: 940, slow: 60})},
		fires: []firing{{p5Alert, "p0"}},
	}, {
		name: "one slow pod in 25", length: 15 * minute,
		proxies: append([]history{always(tick{slow: 50})}, slices.Repeat([]history{healthy}, 24)...),
		fires:   []firing{{p5Alert, "p0"}},
	}, {
		name: "too few misses at each pod but enough in the fleet", length: 15 * minute,
		proxies: slices.Repeat([]history{rarely(tick{fast: 1, slow: 1, late: 1})}, 8),
		fires:   []firing{{p5Alert, ""}, {"TpsproxyTTFTHigh", ""}},
	}, {
		name: "a quiet server that is always slow", length: 30 * minute, proxies: []history{rarely(tick{slow: 1})},
		fires: []firing{{p5Alert, "p0"}},
	}, {
		name: "late first tokens", length: 50 * minute, proxies: from(tick{fast: 50, late: 20}),
		fires: []firing{{"TpsproxyTTFTHigh", "p0"}},
	}}
}

func faultScenarios() []scenario {
	fault := func(name string, k tick, alert string) scenario {
		return scenario{
			name: name, proxies: from(k), length: 70 * minute, fires: []firing{{alert, "p0"}},
			queries: []queryTest{firingAt("29m", alert, 0), firingAt("70m", alert, 1)},
		}
	}
	drift := func(name string, second tick, fires ...firing) scenario {
		return scenario{
			name: name, length: 9 * day, scrapeEvery: 2 * minute, evaluateEvery: 3 * hour, fires: fires,
			proxies: []history{always(tick{fast: 10}).during(7*day, forever, second)},
		}
	}
	return []scenario{
		fault("slow streams", tick{streamingNow: 2, slowNow: 8}, "TpsproxyStreamsSlow"),
		fault("a hang in mid-reply", tick{stalledNow: 1}, "TpsproxyStreamsStalled"),
		fault("errors", tick{fast: 45, failed: 5}, "TpsproxyUpstreamErrors"),
		fault("errors that are over 5 percent only with every API's", tick{fast: 85, failedOnEachOtherAPI: 1}, "TpsproxyUpstreamErrors"),
		fault("the proxy's own errors", tick{fast: 5, refused: 45}, "TpsproxyProxyErrors"),
		fault("the proxy's own errors on other paths", tick{fast: 500, refusedProbes: 1}, "TpsproxyProxyErrors"),
		{
			name: "an engine that fails behind a proxy that refuses", proxies: from(tick{fast: 45, failed: 5, refused: 500}), length: 50 * minute,
			fires: []firing{{"TpsproxyProxyErrors", "p0"}, {"TpsproxyUpstreamErrors", "p0"}},
		},
		fault("pauses for 10 percent of the time", tick{fast: 50, pausedSeconds: 3}, "TpsproxyPaused"),
		fault("429s", tick{fast: 45, throttled: 5}, "TpsproxyUpstreamThrottling"),
		fault("90 percent of capacity", tick{tokens: 27000}, "TpsproxyNearCapacity"),
		fault("whole replies", tick{fast: 10, whole: 90}, "TpsproxyMostRequestsUnrated"),
		fault("meter errors", tick{meterErrors: 1}, "TpsproxyMeasurementsLost"),
		fault("dropped records", tick{droppedRecords: 1}, "TpsproxyMeasurementsLost"),
		fault("unreadable replies", tick{fast: 50, unreadable: 1}, "TpsproxyMeasurementsLost"),
		fault("a dead proxy", tick{down: true}, "TpsproxyDown"),
		{name: "no target", length: 15 * minute, fires: []firing{{"TpsproxyAbsent", ""}}},
		{
			name: "a hang whose clients give up each minute", length: 10 * minute, fires: []firing{{"TpsproxyFirstTokenOverdue", "p0"}},
			scrapeEvery: 15 * time.Second,
			proxies:     []history{func(at time.Duration) tick { return tick{longestWait: int((at % minute).Seconds())} }},
		},
		drift("a slower week", tick{medium: 10}, firing{"TpsproxyP50SpeedDrifting", ""}),
		drift("a week like the last", tick{fast: 8, medium: 2}),
	}
}

// certificateScenario has one certificate that comes within 7 days of its end after
// 20 minutes and is renewed after 50, and one that has expired.
func certificateScenario() scenario {
	const name = "TpsproxyCertificateExpiring"
	text := func(instance, description string) alert {
		return alert{map[string]string{"job": "tpsproxy", "instance": instance, "severity": "warning"}, map[string]string{
			"summary": "The proxy's certificate has under 7 days left.", "description": description,
			"runbook_url": "docs/runbook.md#tpsproxycertificateexpiring",
		}}
	}
	return scenario{
		name: "certificates", length: hour, fires: []firing{{name, "p0"}, {name, "p1"}},
		proxies: []history{idle.during(0, 50*minute, tick{certificateExpiry: 7*day + 20*minute}), always(tick{certificateExpiry: minute})},
		queries: []queryTest{firingAt("29m", name, 1), firingAt("51m", name, 1)},
		alerts: []alertTest{{name, "40m", []alert{
			text("p0", "The certificate of p0 expires in 6d 23h 40m 0s."), text("p1", "The certificate of p1 has expired."),
		}}},
	}
}

// figuresScenario has unequal proxies, where a mean of quantiles would be wrong:
// the fleet has 10% of its requests in (6, 8] tokens/s and 90% in (44, 46].
func figuresScenario() scenario {
	quantile := func(histogram, q string, want float64) queryTest {
		return is("10m", fmt.Sprintf("fleet:tpsproxy_%s:quantile5m{quantile=%q}", histogram, q), want)
	}
	return scenario{
		name: "figures of a fleet", length: 10 * minute,
		proxies: []history{always(tick{fast: 270, tokens: 9000, failedProbes: 9}), always(tick{slow: 30, late: 30, tokens: 3000})},
		fires:   []firing{{p5Alert, "p1"}, {p5Alert, ""}, {"TpsproxyTTFTHigh", "p1"}, {"TpsproxyTTFTHigh", ""}},
		queries: []queryTest{
			quantile("output_tokens_per_second", "0.05", 7),
			quantile("output_tokens_per_second", "0.5", 44+2*0.4/0.9),
			quantile("output_tokens_per_second", "0.95", 44+2*0.85/0.9),
			quantile("time_to_first_token_seconds", "0.5", 0.5/0.9),
			quantile("time_to_first_token_seconds", "0.95", 4),
			quantile("time_to_first_token_seconds", "0.99", 4.8),
			quantile("time_per_output_token_seconds", "0.5", 0.02+0.02*0.5/0.9),
			quantile("time_per_output_token_seconds", "0.95", 0.15),
			quantile("time_per_output_token_seconds", "0.99", 0.19),
			is("10m", "fleet:tpsproxy_output_tokens:rate5m", 400),
			is("10m", "fleet:tpsproxy_goodput_tokens:rate5m", 200),
			is("10m", "fleet:tpsproxy_requests:rate5m", 10),
		},
	}
}

func scenarios() []scenario {
	return slices.Concat(quietScenarios(), objectiveScenarios(), slowdownScenarios(), causeScenarios(),
		faultScenarios(), hangScenarios(), restartScenarios(), []scenario{certificateScenario(), figuresScenario()})
}

func TestPrometheusConfigIsValid(t *testing.T) {
	rig.Run(t, exec.Command(rig.Tool(t, "promtool"), "check", "config", "--lint-fatal", inRepo("deploy/prometheus/prometheus.yml")))
}

func TestRules(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			if output, err := s.run(t, read(t, rulesFile)); err != nil {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}

// A server that scrapes native histograms has no _bucket series.
func TestP5AlertNeedsNoBuckets(t *testing.T) {
	s := scenario{
		proxies: []history{always(tick{slow: 50})}, length: 10 * minute, fires: []firing{{p5Alert, "p0"}},
		alerts: []alertTest{{p5Alert, "10m", []alert{objectiveText("output_tps", "p0", "100% of requests for m on p0 are under the target of 10 tokens/s.")}}},
	}
	if output, err := s.run(t, edit(t, read(t, rulesFile), "_bucket[", "_absent[")); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

// Each of these guards in the rules is what lets some scenario pass.
func TestScenariosCatchWeakenedRules(t *testing.T) {
	t.Parallel()
	all := scenarios()
	for _, c := range []struct{ scenario, old, weaker string }{
		{"four misses in 20 minutes on an idle server", "increase >= 5", "increase >= 1"},
		{"7 percent of too few to tell", "2 * sqrt", "0 * sqrt"},
		{"a random 4 percent of 20 a minute", "2 * sqrt", "0 * sqrt"},
		{"a blip of a minute", `burst_ratio{window="10m"} < 0.5`, `burst_ratio{window="10m"} < Inf`},
		{"a restart of an engine that is otherwise idle", "burst_ratio < 0.75", "burst_ratio < Inf"},
		{"a minute in which all are slow or fail", "severe_ratio offset 1m", "severe_ratio"},
		{"a minute in which all are slow or fail", "ratio2m offset 1m", "ratio2m"},
		{"8 percent for 10 minutes", "slo_requests_total[1h]", "slo_requests_total[5m]"},
		{"8 percent for 10 minutes", "5 * sqrt", "2 * sqrt"},
		{slowdowns[0].String(), `window=~"2m|10m"`, `window="10m"`},
		{slowdowns[2].String(), `window=~"2m|10m"`, `window="2m"`},
		{"an engine that restarts every 4 minutes", "< 2 / 3", "< 0"},
		{"an engine that stays down", "> 0.1 and", "> 1 and"},
		{"one long unstreamed reply and one request given up", "requests >= 2", "requests >= 1"},
		{"two requests given up and then silence", "in_flight > 0", "in_flight >= 0"},
		{"a restart and then one long unstreamed reply", "> tpsproxy_no_progress_requests offset 90s", ""},
		{"a hang whose clients wait 10 minutes", "or ALERTS{", "or NO_ALERTS{"},
		{"an engine slows and recovers", "increase < 120", "increase < Inf"},
		{"a quiet server that is always slow", "increase < 120", "increase < 0"},
		{"failing probes", `endpoint!="other",`, ""},
		{"an engine that fails behind a proxy that refuses", `,outcome!="proxy_error"`, ""},
		{"embeddings", "no_output|too_short", "too_short"},
		{"a hang whose clients give up each minute", "max_over_time(", "last_over_time("},
	} {
		t.Run(c.scenario, func(t *testing.T) {
			t.Parallel()
			s := all[slices.IndexFunc(all, func(s scenario) bool { return s.name == c.scenario })]
			if output, err := s.run(t, edit(t, read(t, rulesFile), c.old, c.weaker)); err == nil || !bytes.Contains(output, []byte("exp:")) {
				t.Errorf("with %q for %q, no expectation fails (promtool's error: %v):\n%s", c.weaker, c.old, err, output)
			}
		})
	}
}

func TestEachAlertHasAScenarioAndARunbookSection(t *testing.T) {
	runbook := read(t, "docs/runbook.md")
	for _, r := range rules(t) {
		if r.Alert == "" {
			continue
		}
		fires := func(s scenario) bool {
			return slices.ContainsFunc(s.fires, func(f firing) bool { return f.alert == r.Alert })
		}
		if !slices.ContainsFunc(scenarios(), fires) {
			t.Errorf("no scenario fires %s", r.Alert)
		}
		if got, want := r.Annotations["runbook_url"], "docs/runbook.md#"+strings.ToLower(r.Alert); got != want {
			t.Errorf("%s links to %q, want %q", r.Alert, got, want)
		}
		if !strings.Contains(runbook, "\n## "+r.Alert+"\n") {
			t.Errorf("the runbook has no section for %s", r.Alert)
		}
	}
}
