package main

import (
	"context"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sweep"
	"github.com/tpsproxy/tpsproxy/internal/ui/live"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/meter/prom"
)

// A scriptedReply is 11 tokens, unless it has an error status or is cut after six.
type scriptedReply struct {
	wait, gap   time.Duration
	inputTokens int
	status      int
	cut         bool
}

const ms = time.Millisecond

// agreedTraffic has requests on each side of every shared rule.
var agreedTraffic = []scriptedReply{
	{wait: 500 * ms, gap: 25 * ms, inputTokens: 512},
	{wait: 500 * ms, gap: 50 * ms, inputTokens: 513},
	{wait: 2000 * ms, gap: 100 * ms, inputTokens: 512}, // just meets both default targets
	{wait: 500 * ms, gap: 200 * ms, inputTokens: 512},  // slow
	{wait: 3000 * ms, gap: 25 * ms, inputTokens: 512},  // late
	{wait: 4000 * ms, status: 503},                     // failed after the TTFT target, so missed it
	{wait: 1000 * ms, status: 503},                     // failed before it, so not judged
	{wait: 500 * ms, gap: 50 * ms, inputTokens: 513, cut: true},
}

func (s scriptedReply) serve(w lockstepWriter, model string) {
	if s.status != 0 {
		w.clock.advance(s.wait)
		w.WriteHeader(s.status)
		return
	}
	emit(w, "")
	for i, pause := 1, s.wait; i <= 11 && (!s.cut || i <= 6); i, pause = i+1, s.gap {
		w.clock.advance(pause)
		finish := map[bool]string{true: "length"}[i == 11]
		emit(w, fmt.Sprintf(`data: {"model":%q,"choices":[{"delta":{"content":" word"},"finish_reason":%q}],`+
			`"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`+"\n\n", model, finish, s.inputTokens, i))
	}
}

// addSlowClient shows the meter a request that a sweep cannot make: its client
// blocks, and the engine's own rate is 1 token a second. It overlaps the request
// that comes next, whose concurrency is then a little over 1.
func addSlowClient(m *meter.Meter, now time.Time) {
	at := func(d time.Duration) time.Time { return now.Add(d * ms) }
	x := m.Begin(httptest.NewRequest(http.MethodPost, chatPath, nil), now)
	x.RequestBody([]byte(chatBody), 0)
	x.ReplyHeader(http.StatusOK, nil, now)
	for i := range time.Duration(11) {
		x.ReplyBody([]byte(wordEvent), at(20*i))
		x.Delivered(at(20*i + 20))
	}
	x.ReplyBody([]byte(`data: {"choices":[{"finish_reason":"stop"}],"timings":{"predicted_n":11,"predicted_ms":10000,"prompt_n":512}}`+"\n\n"), at(220))
	x.End(nil, at(220))
}

// One meter feeds all four, as it does in the proxy, while the sweep sends the traffic.
func TestTheMetricsTheReportTheLivePageAndTheSweepAgree(t *testing.T) {
	clock, m := newFakeClock(), meter.New(meter.Config{Upstream: "gpu"})
	metrics, registry := must(prom.New(prom.Config{Now: clock.Now})), prometheus.NewRegistry()
	metrics.Watch(m)
	registry.MustRegister(metrics)
	routes := http.NewServeMux()
	routes.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	routes.Handle("/", live.New([]live.Upstream{{Meter: m}}, clock.Now))
	admin := &instance{t: t, client: http.DefaultClient, admin: strings.TrimPrefix(engine(t, routes.ServeHTTP), "UPSTREAM=")}

	var requests atomic.Int32
	url := strings.TrimPrefix(engine(t, func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		n := int(requests.Add(1)) - 2
		if n < 0 { // the sweep's probe, which is not part of its result
			agreedTraffic[0].serve(lockstepWriter{w, clock, r}, "probe")
			return
		}
		if now, _ := clock.advance(0); n == 3 {
			addSlowClient(m, now)
		}
		agreedTraffic[n].serve(lockstepWriter{w, clock, r}, "m")
	}), "UPSTREAM=")

	// The traffic takes 16.25 s, so the step ends within its last request.
	var stdout strings.Builder
	records := filepath.Join(t.TempDir(), "records.jsonl")
	if err := sweep.Run(context.Background(), sweep.Config{
		Upstream: must(config.Values{"UPSTREAM": url}.Parse()).Upstream[0],
		Model:    "m", Concurrency: []int{1}, Duration: 16249 * ms, Prompts: []sweep.Prompt{[]byte("[]")}, OutputTokens: 11,
		Meter: m, Now: clock.Now, Records: records, Format: report.JSON, Stdout: &stdout, Stderr: io.Discard,
	}); err != nil {
		t.Fatal(err)
	}

	// The speeds are 40, 20, 10, 5, 40 and 20, and the TTFTs 0, 0.5 (four times), 2 and 3 s.
	speed, ttft := analysis.Objective{Judged: 6, Missed: 1}, analysis.Objective{Judged: 8, Missed: 2}
	for name, text := range map[string]string{"sweep": stdout.String(), "report": printed(t, "report", "-format", "json", records)} {
		t.Run(name, func(t *testing.T) {
			var r report.Report
			decodeJSON(t, text, &r)
			g := r.Groups[0]
			equal(t, "requests and failures", [2]int{g.Requests, g.Failed}, [2]int{9, 3})
			equal(t, "targets", [2]float64{g.TargetTPS, g.TargetTTFTSeconds}, [2]float64{10, 2})
			equal(t, "speed objective", g.SpeedObjective, speed)
			equal(t, "TTFT objective", g.TTFTObjective, ttft)
			equal(t, "speed", *g.OutputTPS, analysis.Percentiles{Count: 6, P5: 5, P50: 20, P95: 40, P99: 40, Mean: 22.5})
			equal(t, "TTFT P50 and P95", [2]float64{g.TTFT.P50, g.TTFT.P95}, [2]float64{0.5, 3})
			equal(t, "speeds up to 512 tokens and over", [2]int{g.ByInput[0].OutputTPS.Count, g.ByInput[1].OutputTPS.Count}, [2]int{4, 2})
			equal(t, "speed objective at concurrency 1", g.ByConcurrency[0].Speed, speed)
			equal(t, "goodput tokens", fmt.Sprintf("%.1f", *g.GoodputTPS*g.Seconds), "44.0")
		})
	}

	t.Run("metrics", func(t *testing.T) {
		for series, want := range map[string]int{
			`requests_total`: 9, `requests_total outcome="ok"`: 9 - 3, `goodput_tokens_total`: 44,
			`target_output_tokens_per_second`: 10, `target_time_to_first_token_seconds`: 2,
			`slo_requests_total "output_tps"`: speed.Judged, `slo_requests_total "output_tps" "missed"`: speed.Missed,
			`slo_requests_total "ttft"`: ttft.Judged, `slo_requests_total "ttft" "missed"`: ttft.Missed,
			`output_tokens_per_second_count`: 6, `output_tokens_per_second_sum`: 6 * 22.5,
			`output_tokens_per_second_by_input_count "512"`: 4, `output_tokens_per_second_by_input_count "2048"`: 2,
			`output_tokens_per_second_by_concurrency_count concurrency="1"`: 6,
		} {
			words := strings.Fields(series)
			equal(t, series, admin.metric(words[0], append(words[1:], `model="m"`)...), float64(want))
		}
	})

	t.Run("live page", func(t *testing.T) {
		_, page := admin.fetch(http.MethodGet, admin.admin+"/?model=m", nil)
		text := strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(page, " "))), " ")
		for _, want := range []string{
			"9 requests, 3 failed", "Speed P50 20.0", "Speed P5 5.00 tokens/s per request under target 10",
			"TTFT P50 500 ms per request P95 3 s, 2 over 2 s",
		} {
			if !strings.Contains(text, want) {
				t.Errorf("no %q in %s", want, text)
			}
		}
	})
}
