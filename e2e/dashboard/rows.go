package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
)

const (
	speed = "output_tokens_per_second"
	// speedIs opens the description of each panel that shows a speed.
	speedIs = "Per request: output tokens after the first, over the seconds from the first token to the last. "

	tenant, hasTenant = "$tenant_label", `$tenant_label!=""`
	needsTenants      = "Needs TPSPROXY_LABEL_HEADERS"
)

func speedRow() row {
	capacity := "tpsproxy_capacity_tokens_per_second{" + upstreams + "}"
	output := "rate(tpsproxy_output_tokens_total{" + upstreams + "}[$__rate_interval])"
	outputWithCapacity := sum("", output+" and on (job, instance, upstream) "+capacity)
	return row{"Speed", []panel{{
		title: "P50 and P5 speed", unit: tokensPerSecond, width: 12, height: 9, look: lines(),
		description: speedIs + "P5 is the speed that 95% of requests beat. The target is dashed.",
		queries: []query{
			{legend: "P50 {{model}}", expr: quantile(0.5, "model", speed)},
			{legend: "P5 {{model}}", expr: quantile(0.05, "model", speed), exemplars: true},
			{legend: "target {{model}}", expr: target(speed)},
		},
	}, {
		title: "Distribution of speed", unit: count, width: 12, height: 9, look: heat(tokensPerSecond),
		description: speedIs + "Colour is the number of requests that ended at that speed.",
		queries: []query{{
			legend: "{{le}}", format: prometheus.PromQueryFormatHeatmap,
			expr: sum("le", "increase("+series(speed+"_bucket")+"[$__rate_interval])"),
		}},
	}, {
		title: "Aggregate TPS against capacity", unit: tokensPerSecond, width: 5, look: dial(),
		description: "Aggregate: output tokens of all requests and all models, per second on the clock. " +
			"If any upstream has a TPSPROXY_CAPACITY_TPS, only those count and the scale ends at their sum. Otherwise it ends at the peak of the time range.",
		queries: []query{
			{legend: "aggregate", expr: outputWithCapacity + " or " + sum("", output)},
			{legend: "capacity", expr: sum("", capacity)},
		},
	}, {
		title: "P5 over the time range", unit: tokensPerSecond, width: 4, look: figures(),
		description: speedIs + "95% of the requests that ended in the time range were faster than this.",
		queries:     []query{{legend: "{{model}}", expr: quantileOverRange(0.05, speed), instant: true}},
	}, {
		title: "Under target", unit: share, width: 4, look: redOver(0.05),
		description: speedIs + "The exact share of the time range's requests that missed the target. Over 5%, P5 is under it.",
		queries: []query{{legend: "{{model}}", instant: true, expr: ratio(
			sum("model", "increase("+series("slo_requests_total", `objective="output_tps"`, `result="missed"`)+"[$__range])"),
			sum("model", "increase("+series("slo_requests_total", `objective="output_tps"`)+"[$__range])"))}},
	}, {
		title: "Speed against input tokens", unit: tokensPerSecond, width: 11, look: scatter("input_size", "input tokens, up to"),
		description: speedIs + "A point is the mean of one model's requests in one interval and one class of input size, " +
			"drawn at the class's upper bound. Inputs over 32768 tokens are drawn at 131072.",
		queries: []query{{format: prometheus.PromQueryFormatTable, expr: fmt.Sprintf(
			`label_replace(%s, "input_size", "131072", "input_size", ".Inf")`, mean("model, input_size", speed+"_by_input"))}},
	}}}
}

func missesByCause(objective string) []query {
	return []query{{legend: "{{cause}}", expr: rate("cause", series("slo_misses_total", `objective="`+objective+`"`))}}
}

func causeRow() row {
	const seeRunbook = " The runbook says what to change for each cause."
	return row{"Why requests missed", []panel{{
		title: "Misses by objective", unit: share, width: 6, look: lines(),
		description: "Aggregate: the share of requests that missed each target: speed (output_tps), first token (ttft) and longest silence (gap). The alerts allow 5%.",
		queries: []query{{legend: "{{objective}} {{model}}", expr: ratio(
			rate("model, objective", series("slo_requests_total", `result="missed"`)), rate("model, objective", series("slo_requests_total")))}},
	}, {
		title: "Slow requests by cause", unit: requestsPerSecond, width: 6, look: stacked(),
		description: "Aggregate: requests that ended under the target speed, per second on the clock." + seeRunbook,
		queries:     missesByCause("output_tps"),
	}, {
		title: "Late first tokens by cause", unit: requestsPerSecond, width: 6, look: stacked(),
		description: "Aggregate: streams that had started later than the target, per second on the clock, counted when they end." + seeRunbook,
		queries:     missesByCause("ttft"),
	}, {
		title: "Long gaps by cause", unit: requestsPerSecond, width: 6, look: stacked().NoValue("Needs TPSPROXY_TARGET_GAP"),
		description: "Aggregate: streams that had gone silent for longer than the target, per second on the clock, counted when they end." + seeRunbook,
		queries:     missesByCause("gap"),
	}, {
		title: "Interference caused, by tenant", unit: count, width: 8, look: stacked(),
		description: "Aggregate, for all models: the seconds that other streams lost while this tenant's prompts were read, per second on the clock. " +
			"At 2, its prompts hold up two streams all the time. A line with no name is the requests without the label.",
		queries: []query{{legend: "__auto", expr: rate(tenant, "tpsproxy_prefill_interference_seconds_total{"+upstreams+"}")}},
	}, {
		title: "Input by tenant", unit: tokensPerSecond, width: 8, look: stacked().NoValue(needsTenants),
		description: "Aggregate: each tenant's input tokens per second on the clock, cached ones included, counted when a request ends.",
		queries:     []query{{legend: "__auto", expr: rate(tenant, series("input_tokens_total", hasTenant))}},
	}, {
		title: "Time without progress", unit: seconds, width: 8, look: withRightAxis(lines(), "B", count),
		description: "Aggregate, for all models, at each scrape: the seconds for which an engine has had work and given no token and no successful reply. " +
			"On the right axis are the requests that failed or were given up in that time. A long unstreamed reply raises only the seconds.",
		queries: []query{
			{legend: "{{instance}} {{upstream}}", expr: "max by (instance, upstream) (tpsproxy_no_progress_seconds{" + upstreams + "})"},
			{legend: "requests lost {{instance}} {{upstream}}", expr: sum("instance, upstream", "tpsproxy_no_progress_requests{"+upstreams+"}")},
		},
	}}}
}

func percentiles(histogram string) []query {
	return []query{
		{legend: "P50 {{model}}", expr: quantile(0.5, "model", histogram)},
		{legend: "P95 {{model}}", expr: quantile(0.95, "model", histogram)},
		{legend: "P99 {{model}}", expr: quantile(0.99, "model", histogram)},
	}
}

func latencyRow() row {
	return row{"Latency and prompts", []panel{{
		title: "Time to first token", unit: seconds, width: 8, look: lines(),
		description: "Per request, streams only: seconds from its arrival to its first output token, queueing included. The target is dashed.",
		queries: append(percentiles("time_to_first_token_seconds"),
			query{legend: "target {{model}}", expr: target("time_to_first_token_seconds")}),
	}, {
		title: "Time per output token", unit: seconds, width: 8, look: lines(),
		description: "Per request: the seconds from the first token to the last, over the output tokens after the first. It is one over the speed.",
		queries:     percentiles("time_per_output_token_seconds"),
	}, {
		title: "Gaps between tokens", unit: seconds, width: 8, look: lines(),
		description: "Per gap, not per request: seconds between two events that carry output tokens. It shows pauses that a request's mean hides. " +
			"The target, if one is set, is dashed. It applies to each stream's longest gap, so streams can miss it while P99 is under it.",
		queries: append(percentiles("inter_token_latency_seconds"), query{legend: "target {{model}}", expr: target("gap_seconds")}),
	}, {
		title: "Mean prompt speed", unit: tokensPerSecond, width: 12, look: lines(),
		description: "Per request: uncached input tokens over the seconds of prefill. The sources do not compare: " +
			"engine is its own time, ttft includes queueing and reads low, and apparent counts cache hits and reads high.",
		queries: []query{{legend: "{{model}} ({{prompt_rate_source}})", expr: mean("model, prompt_rate_source", "prompt_tokens_per_second")}},
	}, {
		title: "Cache share", unit: share, width: 12, look: lines().Max(1),
		description: "Aggregate: cached input tokens over all input tokens, of the requests that ended in the interval. It is 0 if the engine does not report its cache.",
		queries: []query{{legend: "{{model}}", expr: ratio(
			rate("model", series("cached_input_tokens_total")), rate("model", series("input_tokens_total")))}},
	}}}
}

func loadRow() row {
	return row{"Load", []panel{{
		title: "Mean speed by concurrency", unit: tokensPerSecond, width: 8, look: lines(),
		description: speedIs + "Grouped by how many requests ran at once on that upstream, this one included.",
		queries:     []query{{legend: "{{model}}, up to {{concurrency}}", expr: mean("model, concurrency", speed+"_by_concurrency")}},
	}, {
		title: "Requests in flight", unit: count, width: 8, look: stacked(),
		description: "Aggregate, at each scrape. A stream is waiting before its first token, slow when its output tokens of the last 5 seconds " +
			"are under the target, and stalled when it has gone silent.",
		queries: []query{{legend: "{{state}}", expr: sum("state", series("requests_in_flight"))}},
	}, {
		title: "Longest wait now", unit: seconds, width: 8, look: lines(),
		description: "Per request: the seconds that the oldest stream without a first token has waited. It climbs when an engine hangs.",
		queries:     []query{{legend: "{{instance}}", expr: "max by (instance) (" + series("longest_wait_seconds") + ")"}},
	}, {
		title: "P5 speed by instance", unit: tokensPerSecond, width: 12, look: lines(),
		description: speedIs + "One slow engine in a large fleet shows here and not in the fleet's P5.",
		queries:     []query{{legend: "{{instance}} {{model}}", expr: quantile(0.05, "instance, model", speed)}},
	}, {
		title: "Goodput", unit: tokensPerSecond, width: 12, look: lines(),
		description: "Aggregate: output tokens per second on the clock. Goodput counts only replies that succeeded and missed no target. " +
			"It is counted when a reply ends, so it can briefly pass the total.",
		queries: []query{
			{legend: "all {{model}}", expr: byRealModel(rate("model", series("output_tokens_total")))},
			{legend: "goodput {{model}}", expr: byRealModel(rate("model", series("goodput_tokens_total")))},
		},
	}}}
}

func outcomeRow() row {
	return row{"Outcomes and tenants", []panel{{
		title: "Outcomes and retries beside P5", unit: requestsPerSecond, width: 12, look: withRightAxis(lines(), "C", tokensPerSecond),
		description: "Aggregate: requests that ended per second on the clock, and those that their SDK marked as a retry. " +
			"On the right axis is P5 of speed. " + speedIs + "Aborts and retries that rise as P5 falls are clients timing out.",
		queries: []query{
			{legend: "{{outcome}}", expr: rate("outcome", series("requests_total", generation))},
			{legend: "retries", expr: rate("", series("client_retries_total"))},
			{legend: "P5 {{model}}", expr: quantile(0.05, "model", speed)},
		},
	}, {
		title: "Output by tenant", unit: tokensPerSecond, width: 6, look: stacked().NoValue(needsTenants),
		description: "Aggregate: each tenant's output tokens per second on the clock. It does not show whose prompts slow the others: Interference caused does.",
		queries:     []query{{legend: "__auto", expr: rate(tenant, series("output_tokens_total", hasTenant))}},
	}, {
		title: "Tenants affected", unit: share, width: 6, look: lines().NoValue(needsTenants),
		description: speedIs + "The share of each tenant's requests that missed the target. These are the tenants that suffer, which need not be those that cause it.",
		queries: []query{{legend: "__auto", expr: ratio(
			rate(tenant, series("slo_requests_total", hasTenant, `objective="output_tps"`, `result="missed"`)),
			rate(tenant, series("slo_requests_total", hasTenant, `objective="output_tps"`)))}},
	}}}
}

func trustRow() row {
	requests := rate("", series("requests_total", generation))
	return row{"How far to trust these figures", []panel{{
		title: "Requests with no observed speed", unit: share, width: 6, look: stacked(),
		description: "Aggregate: the share of requests whose output tokens could not be timed as they arrived, by reason. " +
			"no_output includes failures and embeddings. They are not in P5, unless the engine timed them.",
		queries: []query{{legend: "{{reason}}", expr: rate("reason", series("no_rate_total")) + " / scalar(" + requests + " > 0) >= 0"}},
	}, {
		title: "Estimated counts and engine times", unit: share, width: 6, look: lines(),
		description: "Aggregate: the share of requests whose output tokens are an estimate, and the share whose speed is over the engine's own decode seconds.",
		queries: []query{
			{legend: "tokens estimated", expr: ratio(rate("", series("estimated_requests_total")), requests)},
			{legend: "timed by the engine", expr: ratio(rate("", series(speed+"_count", `rate_source="engine"`)), requests)},
		},
	}, {
		title: "Lost measurements", unit: "suffix:/s", width: 6, look: lines(),
		description: "Aggregate, for all upstreams and models: faults of the meter, and records that could not be written, per second. No tokens were kept from a client.",
		queries: []query{
			{legend: "meter errors", expr: rate("", "tpsproxy_meter_errors_total{"+proxies+"}")},
			{legend: "records dropped", expr: rate("", "tpsproxy_records_dropped_total{"+proxies+"}")},
		},
	}, {
		title: "Time paused", unit: share, width: 6, look: lines(),
		description: "Aggregate, for all upstreams and models: the share of the seconds on the clock in which a proxy's own process was held up, " +
			"as by a CPU limit. Its clients get their tokens late, and some requests have no speed.",
		queries: []query{{legend: "{{instance}}", expr: rate("instance", "tpsproxy_paused_seconds_total{"+proxies+"}")}},
	}}}
}

func engineRow() row {
	const engines = `{job=~"$engine_job"}`
	return row{"The engines' own metrics, where they are scraped", []panel{{
		title: "Aggregate TPS by each count", unit: tokensPerSecond, width: 8, look: lines(),
		description: "Aggregate: output tokens per second on the clock. An engine that reads higher has clients that go around the proxy. " +
			"Only the Engine job variable narrows the engines' lines.",
		queries: []query{
			{legend: "tpsproxy", expr: rate("", series("output_tokens_total"))},
			{legend: "vLLM", expr: rate("", "vllm:generation_tokens_total"+engines)},
			{legend: "llama.cpp", expr: rate("", "llamacpp:tokens_predicted_total"+engines)},
			{legend: "TGI", expr: rate("", "tgi_request_generated_tokens_sum"+engines)},
		},
	}, {
		title: "Queued requests", unit: count, width: 8, look: lines(),
		description: "Aggregate, at each scrape: the engine's queue, beside our streams that have no first token yet. Ours includes prefill and leaves out unstreamed requests.",
		queries: []query{
			{legend: "tpsproxy", expr: sum("", series("requests_in_flight", `state="waiting"`))},
			{legend: "vLLM", expr: sum("", "vllm:num_requests_waiting"+engines)},
			{legend: "llama.cpp", expr: sum("", "llamacpp:requests_deferred"+engines)},
			{legend: "TGI", expr: sum("", "tgi_queue_size"+engines)},
		},
	}, {
		title: "Running requests", unit: count, width: 8, look: lines(),
		description: "Aggregate, at each scrape: the engine's batch, beside our streams that have had a token and our unstreamed requests.",
		queries: []query{
			{legend: "tpsproxy", expr: sum("", series("requests_in_flight", `state!="waiting"`))},
			{legend: "vLLM", expr: sum("", "vllm:num_requests_running"+engines)},
			{legend: "llama.cpp", expr: sum("", "llamacpp:requests_processing"+engines)},
			{legend: "TGI", expr: sum("", "tgi_batch_current_size"+engines)},
		},
	}}}
}
