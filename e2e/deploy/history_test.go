package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A tick is what happened at one proxy between two scrapes.
type tick struct {
	// Streams that ended, by their speed against the target of 10 tokens/s.
	fast, slow, medium int // at 45, 7 and 30 tokens/s
	late               int // of those, how many missed the TTFT target
	frozen             int // and how many missed the gap target
	// The misses by cause, and the seconds of interference by the labels of their tenant.
	slowCauses, waitCauses, gapCauses, interference counts
	// Other requests that ended.
	failed, throttled, failedProbes, throttledProbes int
	whole, timedByEngine, embeddings, unreadable     int
	refused, refusedProbes                           int // by the proxy itself
	failedOnEachOtherAPI, cut                        int

	tokens, meterErrors, droppedRecords, pausedSeconds int

	streamingNow, slowNow, stalledNow     int
	unstreamedNow, longestWait            int
	noProgressSeconds, noProgressRequests int

	// certificateExpiry counts from the scenario's start. Zero means a distant one.
	certificateExpiry time.Duration

	down, restarted bool
}

type counts map[string]int

// A history gives a proxy's ticks in order.
type history func(at time.Duration) tick

func always(k tick) history { return func(time.Duration) tick { return k } }

// during is k from start until end, and h otherwise.
func (h history) during(start, end time.Duration, k tick) history {
	return func(at time.Duration) tick {
		if at >= start && at < end {
			return k
		}
		return h(at)
	}
}

// samples returns a tick's increments of counters and values of gauges. An open
// brace is left for the labels that all series share.
func (k tick) samples() (counters, gauges map[string]int) {
	streams := k.fast + k.slow + k.medium
	counters = map[string]int{
		`slo_requests_total{objective="output_tps",result="met",tenant="a",`:    k.fast + k.medium + k.timedByEngine,
		`slo_requests_total{objective="output_tps",result="missed",tenant="a",`: k.slow / 2,
		`slo_requests_total{objective="output_tps",result="missed",tenant="b",`: k.slow - k.slow/2,
		`slo_requests_total{objective="ttft",result="met",`:                     streams - k.late,
		`slo_requests_total{objective="ttft",result="missed",`:                  k.late,
		`slo_requests_total{objective="gap",result="met",`:                      streams - k.frozen,
		`slo_requests_total{objective="gap",result="missed",`:                   k.frozen,

		`requests_total{endpoint="chat",outcome="ok",code="200",`:              streams + k.whole + k.timedByEngine + k.unreadable,
		`requests_total{endpoint="embeddings",outcome="ok",code="200",`:        k.embeddings,
		`requests_total{endpoint="chat",outcome="upstream_error",code="502",`:  k.failed,
		`requests_total{endpoint="chat",outcome="truncated",code="200",`:       k.cut,
		`requests_total{endpoint="chat",outcome="client_error",code="429",`:    k.throttled,
		`requests_total{endpoint="other",outcome="upstream_error",code="503",`: k.failedProbes,
		`requests_total{endpoint="other",outcome="client_error",code="429",`:   k.throttledProbes,
		`requests_total{endpoint="chat",outcome="proxy_error",code="503",`:     k.refused,
		`requests_total{endpoint="other",outcome="proxy_error",code="503",`:    k.refusedProbes,

		`no_rate_total{reason="not_streamed",`: k.whole + k.timedByEngine,
		`no_rate_total{reason="no_output",`:    k.embeddings + k.failed + k.throttled + k.refused,
		`no_rate_total{reason="unmeasured",`:   k.unreadable,

		`output_tokens_per_second_count{rate_source="observed",`: streams,
		`output_tokens_per_second_count{rate_source="engine",`:   k.timedByEngine,

		`output_tokens_total{`:   k.tokens,
		`goodput_tokens_total{`:  k.tokens / 2,
		`meter_errors_total{`:    k.meterErrors,
		`records_dropped_total{`: k.droppedRecords,
		`paused_seconds_total{`:  k.pausedSeconds,
	}
	for _, endpoint := range []string{meter.EndpointSGLang, meter.EndpointTGI, meter.EndpointGemini, meter.EndpointRerank, meter.EndpointTranscriptions} {
		counters[`requests_total{endpoint="`+endpoint+`",outcome="truncated",code="200",`] = k.failedOnEachOtherAPI
	}
	for objective, causes := range map[string]counts{"output_tps": k.slowCauses, "ttft": k.waitCauses, "gap": k.gapCauses} {
		for cause, n := range causes {
			counters[fmt.Sprintf("slo_misses_total{objective=%q,cause=%q,", objective, cause)] = n
		}
	}
	for labels, n := range k.interference {
		counters["prefill_interference_seconds_total{"+labels] = n
	}
	for histogram, buckets := range map[string]map[string]int{
		"output_tokens_per_second":      {"6": 0, "8": k.slow, "29": k.slow, "31": k.slow + k.medium, "44": k.slow + k.medium, "46": streams},
		"time_to_first_token_seconds":   {"1": streams - k.late, "3": streams - k.late, "5": streams},
		"time_per_output_token_seconds": {"0.02": 0, "0.04": streams - k.slow, "0.1": streams - k.slow, "0.2": streams},
	} {
		buckets["+Inf"] = streams
		for le, n := range buckets {
			counters[fmt.Sprintf("%s_bucket{le=%q,", histogram, le)] = n
		}
	}
	return counters, map[string]int{
		`requests_in_flight{state="streaming",`:  k.streamingNow,
		`requests_in_flight{state="slow",`:       k.slowNow,
		`requests_in_flight{state="stalled",`:    k.stalledNow,
		`requests_in_flight{state="unstreamed",`: k.unstreamedNow,
		`no_progress_seconds{`:                   k.noProgressSeconds,
		`no_progress_requests{`:                  k.noProgressRequests,
		`target_gap_seconds{`:                    3,
		`longest_wait_seconds{`:                  k.longestWait,
		`target_output_tokens_per_second{`:       10,
		`target_time_to_first_token_seconds{`:    2,
		`capacity_tokens_per_second{`:            1000,

		`tls_certificate_expiry_timestamp_seconds{`: int(cmp.Or(k.certificateExpiry, forever).Seconds()),
	}
}

type inputSeries struct {
	Series string `json:"series"`
	Values string `json:"values"`
}

// scrapes returns what Prometheus would have stored, in promtool's notation. The first
// scrape is at delay. A delay becomes the notation's interval, with blanks between the scrapes.
func (h history) scrapes(instance string, delay, step, length time.Duration) (all []inputSeries) {
	// The pod stands for the labels that service discovery adds.
	target := fmt.Sprintf(`job="tpsproxy",instance=%q,pod="pod-%[1]s"`, instance)
	join := func(values []string) string {
		if delay == 0 {
			return strings.Join(values, " ")
		}
		return "_ " + strings.Join(values, fmt.Sprintf(" _x%d ", step/delay-1))
	}
	totals, values := map[string]int{}, map[string][]string{}
	var up []string
	for at := delay; at <= length; at += step {
		k := h(at)
		if k.restarted {
			clear(totals)
		}
		counters, gauges := k.samples()
		for name, n := range counters {
			totals[name] += n
		}
		maps.Copy(totals, gauges)
		for name, n := range totals {
			value := strconv.Itoa(n)
			if k.down {
				value = "_"
			}
			values[name] = append(values[name], value)
		}
		up = append(up, map[bool]string{false: "1", true: "0"}[k.down])
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		labels := target
		switch metric, _, _ := strings.Cut(name, "{"); metric {
		case "meter_errors_total", "records_dropped_total", "paused_seconds_total", "tls_certificate_expiry_timestamp_seconds":
		case "capacity_tokens_per_second", "prefill_interference_seconds_total", "no_progress_seconds", "no_progress_requests":
			labels += `,upstream="vllm"`
		default:
			labels += `,upstream="vllm",model="m"`
		}
		all = append(all, inputSeries{"tpsproxy_" + name + labels + "}", join(values[name])})
	}
	return append(all, inputSeries{"up{" + target + "}", join(up)})
}
