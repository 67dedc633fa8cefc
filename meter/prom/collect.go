package prom

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

const namespace = "tpsproxy"

var (
	states = []meter.State{
		meter.StateUnstreamed, meter.StateWaiting, meter.StateStreaming, meter.StateSlow, meter.StateStalled,
	}
	noRateReasons = []meter.NoRate{
		meter.NoRateUnmeasured, meter.NoRateNoOutput, meter.NoRateNotStreamed, meter.NoRateTooShort,
		meter.NoRateBurst, meter.NoRateHiddenTokens, meter.NoRateSlowClient, meter.NoRateProxyPaused,
	}
)

// descs describes the counters and gauges.
type descs struct {
	output, input, cached, reasoning, goodput, requests, slo *prometheus.Desc
	noRate, estimated, retries                               *prometheus.Desc
	aggregate, inFlight, longestWait, targetTPS, targetTTFT  *prometheus.Desc
	misses, targetGap, interference, noProgress, stuck       *prometheus.Desc
	capacity, errors                                         *prometheus.Desc
}

func newDescs(tenantLabels []string) descs {
	plain := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(namespace+"_"+name, help, labels, nil)
	}
	byModel := func(name, help string, labels ...string) *prometheus.Desc {
		return plain(name, help, append([]string{"upstream", "model"}, labels...)...)
	}
	byTenant := func(name, help string, labels ...string) *prometheus.Desc {
		return byModel(name, help, slices.Concat(tenantLabels, labels)...)
	}
	return descs{
		output:    byTenant("output_tokens_total", "Output tokens, counted as they flow. Its rate is aggregate TPS."),
		input:     byTenant("input_tokens_total", "Input tokens of finished requests, cached ones included."),
		cached:    byTenant("cached_input_tokens_total", "Input tokens that the server said came from its cache."),
		reasoning: byTenant("reasoning_tokens_total", "Output tokens that the server said were reasoning."),
		goodput:   byTenant("goodput_tokens_total", "Output tokens of ok replies that missed no objective."),
		requests:  byTenant("requests_total", "Finished requests.", "endpoint", "outcome", "code"),
		slo:       byTenant("slo_requests_total", "Finished requests, judged against each objective that applied.", "objective", "result"),

		misses:    byModel("slo_misses_total", "Finished requests that missed an objective, by why.", "objective", "cause"),
		noRate:    byModel("no_rate_total", "Finished requests whose speed could not be observed.", "reason"),
		estimated: byModel("estimated_requests_total", "Finished requests whose output tokens are an estimate."),
		retries:   byModel("client_retries_total", "Finished requests that their SDK marked as a retry."),

		aggregate:   byModel("aggregate_output_tokens_per_second", "Output tokens of all requests in the last 10 s, over 10 s."),
		inFlight:    byModel("requests_in_flight", "Generation and embedding requests that have not ended.", "state"),
		longestWait: byModel("longest_wait_seconds", "Age of the oldest stream that has no first token yet."),
		targetTPS:   byModel("target_output_tokens_per_second", "The speed that each request should reach."),
		targetTTFT:  byModel("target_time_to_first_token_seconds", "The time within which each stream should start."),
		targetGap:   byModel("target_gap_seconds", "The longest silence allowed inside a stream."),

		interference: plain("prefill_interference_seconds_total", "Stream-seconds that other requests lost while the prompts of these were read.",
			slices.Concat([]string{"upstream"}, tenantLabels)...),
		noProgress: plain("no_progress_seconds", "How long there has been work for the engine with no token and no success.", "upstream"),
		stuck:      plain("no_progress_requests", "Requests that failed or were given up since the last token or success.", "upstream"),

		capacity: plain("capacity_tokens_per_second", "The configured aggregate capacity of the upstream.", "upstream"),
		errors:   plain("meter_errors_total", "Measurements that were lost or degraded. The requests were not harmed."),
	}
}

// A scrape sends constant metrics.
type scrape chan<- prometheus.Metric

func (s scrape) counter(desc *prometheus.Desc, v int64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(v), labels...)
}

func (s scrape) gauge(desc *prometheus.Desc, v float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, v, labels...)
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	out, now := scrape(ch), c.cfg.Now()
	out.counter(c.descs.errors, c.errors.Load())

	c.mu.Lock()
	upstreams := slices.Clone(c.upstreams)
	c.mu.Unlock()
	for _, u := range upstreams {
		inFlight := u.meter.InFlight(now) // first, so that each of its models is listed
		noProgress := u.meter.NoProgress(now)
		c.mu.Lock()
		models, interference := maps.Clone(u.models), maps.Clone(u.interference)
		c.mu.Unlock()

		label := models[meter.UnknownModel].upstream
		if capacity, ok := c.cfg.CapacityTPS[u.meter.Upstream()]; ok {
			out.gauge(c.descs.capacity, capacity, label)
		}
		out.gauge(c.descs.noProgress, noProgress.For.Seconds(), label)
		out.gauge(c.descs.stuck, float64(noProgress.Requests), label)
		for key, seconds := range interference {
			out <- prometheus.MustNewConstMetric(c.descs.interference, prometheus.CounterValue, seconds, append([]string{label}, key[:len(c.cfg.Labels)]...)...)
		}
		byModel := map[string][]*meter.Snapshot{}
		for i := range inFlight {
			name := inFlight[i].Model
			if models[name] == nil {
				name = otherLabel
			}
			byModel[name] = append(byModel[name], &inFlight[i])
		}
		for name, m := range models {
			targets := u.meter.Targets(name)
			c.collectGauges(out, m, targets, byModel[name], now)
			c.collectCounters(out, m, targets.Gap > 0)
			if m.hasHistograms.Load() {
				for _, h := range m.histograms().all {
					out <- h
				}
			}
		}
	}
}

func (c *Collector) collectGauges(out scrape, m *modelSeries, targets meter.Targets, inFlight []*meter.Snapshot, now time.Time) {
	var longestWait time.Duration
	byState := make([]float64, len(states))
	for _, s := range inFlight {
		byState[slices.Index(states, s.State)]++
		if s.State == meter.StateWaiting {
			longestWait = max(longestWait, now.Sub(s.Start))
		}
	}
	for i, state := range states {
		out.gauge(c.descs.inFlight, byState[i], m.upstream, m.name, string(state))
	}
	out.gauge(c.descs.longestWait, longestWait.Seconds(), m.upstream, m.name)
	out.gauge(c.descs.aggregate, m.recent.rate(now), m.upstream, m.name)
	out.gauge(c.descs.targetTPS, targets.OutputTPS, m.upstream, m.name)
	out.gauge(c.descs.targetTTFT, targets.TTFT.Seconds(), m.upstream, m.name)
	if targets.Gap > 0 {
		out.gauge(c.descs.targetGap, targets.Gap.Seconds(), m.upstream, m.name)
	}
}

// A counterSnapshot is a copy of a tenant's counters, to be sent with no lock held.
type counterSnapshot struct {
	key    tenantKey
	output int64
	counters
	requests map[requestKind]int64
}

func (c *Collector) collectCounters(out scrape, m *modelSeries, judgesGap bool) {
	m.mu.Lock()
	noRate, misses, estimated, retries := maps.Clone(m.noRate), maps.Clone(m.misses), m.estimated, m.retries
	judgesGap = judgesGap || m.judgedGap
	snapshots := make([]counterSnapshot, 0, len(m.tenants))
	for key, t := range m.tenants {
		t.exportedOutput = max(t.exportedOutput, t.outputTokens.Load())
		snapshots = append(snapshots, counterSnapshot{key, t.exportedOutput, t.counters, maps.Clone(t.requests)})
	}
	m.mu.Unlock()

	d := &c.descs
	for _, reason := range noRateReasons {
		out.counter(d.noRate, noRate[reason], m.upstream, m.name, string(reason))
	}
	out.counter(d.estimated, estimated, m.upstream, m.name)
	out.counter(d.retries, retries, m.upstream, m.name)
	objectives := objectiveNames[:]
	if !judgesGap {
		objectives = objectiveNames[:gapObjective]
	}
	for objective, name := range objectives {
		causes := slo.SlowCauses
		if objective == ttftObjective {
			causes = slo.WaitCauses
		}
		for _, cause := range causes {
			out.counter(d.misses, misses[miss{objective, meter.Cause(cause)}], m.upstream, m.name, name, cause)
		}
	}
	for _, s := range snapshots {
		labels := append(make([]string, 0, 8), m.upstream, m.name)
		labels = append(labels, s.key[:len(c.cfg.Labels)]...)
		out.counter(d.output, s.output, labels...)
		out.counter(d.input, s.input, labels...)
		out.counter(d.cached, s.cached, labels...)
		out.counter(d.reasoning, s.reasoning, labels...)
		out.counter(d.goodput, s.goodput, labels...)
		for objective, name := range objectives {
			out.counter(d.slo, s.verdicts[objective].met, append(labels, name, string(meter.Met))...)
			out.counter(d.slo, s.verdicts[objective].missed, append(labels, name, string(meter.Missed))...)
		}
		for kind, n := range s.requests {
			out.counter(d.requests, n, append(labels, kind.endpoint, string(kind.outcome), code(kind.status))...)
		}
	}
}

func code(status int) string {
	switch status {
	case noStatus:
		return "none"
	case otherStatus:
		return otherLabel
	}
	return strconv.Itoa(status)
}
