package prom

import (
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

// The classic bounds share a budget of 420 series for each model. Speed gets
// the most: from 5 to 500 no bound is over 1.1 times the last, which keeps
// any quantile within 10%.
var (
	speedBounds = []float64{
		1, 2.5, 4.6,
		5, 5.45, 5.95, 6.5, 7.1, 7.7, 8.4, 9.2,
		10, 11, 12, 13, 14.2, 15.5, 17, 18.5,
		20, 22, 24, 26, 28.5, 31, 34, 37,
		40, 43, 46.5,
		50, 55, 60, 65, 70, 77, 84, 92,
		100, 110, 120, 130, 142, 156, 170, 186, 204, 223, 244, 267, 292, 320, 350, 382, 418, 457,
		500, 750, 1000, 2000,
	}
	coarseSpeedBounds = []float64{5, 10, 20, 40, 100, 250}
	ttftBounds        = []float64{.005, .02, .05, .1, .15, .25, .35, .5, .75, 1, 1.5, 2, 3, 5, 10, 20, 40, 90, 240, 600}
	tpotBounds        = []float64{.002, .005, .0075, .01, .015, .02, .025, .035, .05, .075, .1, .15, .2, .35, .5, 1}
	gapBounds         = []float64{.002, .005, .01, .02, .035, .05, .1, .2, .5, 2, 10}
	durationBounds    = []float64{.1, .5, 2, 5, 10, 30, 60, 180, 600}
	promptSpeedBounds = []float64{50, 200, 800, 3200, 12800, 51200}
	inputBounds       = []float64{128, 512, 2048, 8192, 32768, 131072}
	outputBounds      = []float64{16, 64, 256, 1024, 4096, 16384}
)

// histograms are those of one upstream and model.
type histograms struct {
	speed                               map[meter.RateSource]prometheus.Histogram
	promptSpeed                         map[meter.PromptRateSource]prometheus.Histogram
	byInput, byConcurrency              []prometheus.Histogram
	ttft, tpot, gaps, duration, in, out prometheus.Histogram

	all []prometheus.Histogram
}

func newHistograms(upstream, model string) *histograms {
	h := &histograms{
		speed:       map[meter.RateSource]prometheus.Histogram{},
		promptSpeed: map[meter.PromptRateSource]prometheus.Histogram{},
	}
	add := func(name, help string, bounds []float64, label ...string) prometheus.Histogram {
		opts := prometheus.HistogramOpts{
			Namespace: namespace, Name: name, Help: help, Buckets: bounds,
			ConstLabels:                     prometheus.Labels{"upstream": upstream, "model": model},
			NativeHistogramBucketFactor:     1.1,
			NativeHistogramMaxBucketNumber:  512,
			NativeHistogramMinResetDuration: time.Hour,
		}
		if name == "output_tokens_per_second" {
			opts.NativeHistogramBucketFactor = 1.03
		}
		if len(label) == 2 {
			opts.ConstLabels[label[0]] = label[1]
		}
		h.all = append(h.all, prometheus.NewHistogram(opts))
		return h.all[len(h.all)-1]
	}

	for _, source := range []meter.RateSource{meter.RateObserved, meter.RateEngine} {
		h.speed[source] = add("output_tokens_per_second",
			"Per request: output tokens after the first, over the time from the first to the last.",
			speedBounds, "rate_source", string(source))
	}
	for _, source := range []meter.PromptRateSource{meter.PromptRateEngine, meter.PromptRateTTFT, meter.PromptRateApparent} {
		h.promptSpeed[source] = add("prompt_tokens_per_second",
			"Per request: uncached input tokens over the prefill time. Do not mix sources.",
			promptSpeedBounds, "prompt_rate_source", string(source))
	}
	for _, class := range classNames(slo.InputBounds) {
		h.byInput = append(h.byInput, add("output_tokens_per_second_by_input",
			"Per request: output speed, by the upper bound of its input tokens.",
			coarseSpeedBounds, "input_size", class))
	}
	for _, class := range classNames(slo.ConcurrencyBounds) {
		h.byConcurrency = append(h.byConcurrency, add("output_tokens_per_second_by_concurrency",
			"Per request: output speed, by the upper bound of the requests that ran with it, itself included.",
			coarseSpeedBounds, "concurrency", class))
	}
	h.ttft = add("time_to_first_token_seconds", "Per stream: from the request's arrival to its first output.", ttftBounds)
	h.tpot = add("time_per_output_token_seconds", "Per request: one over its output speed.", tpotBounds)
	h.gaps = add("inter_token_latency_seconds", "Each gap between output events of one choice.", gapBounds)
	h.duration = add("request_duration_seconds", "Per request: from its arrival to the end of its reply.", durationBounds)
	h.in = add("request_input_tokens", "Per request: input tokens, cached ones included.", inputBounds)
	h.out = add("request_output_tokens", "Per request: output tokens, reasoning included.", outputBounds)
	return h
}

func classNames(bounds []int) (names []string) {
	for _, bound := range bounds {
		names = append(names, strconv.Itoa(bound))
	}
	return append(names, "+Inf")
}

func (h *histograms) observe(r *meter.Record) {
	h.duration.Observe(r.DurationSeconds)
	if r.InputTokens != nil {
		h.in.Observe(float64(*r.InputTokens))
	}
	if r.OutputTokens != nil {
		h.out.Observe(float64(*r.OutputTokens))
	}
	if r.PromptTPS != nil {
		h.promptSpeed[r.PromptRateSource].Observe(*r.PromptTPS)
	}
	if r.TTFTSeconds != nil {
		observeWithExemplar(h.ttft, *r.TTFTSeconds, r)
	}
	if r.OutputTPS == nil || !slo.SpeedCounts(r.NoRate) {
		return
	}
	if r.TPOTSeconds != nil {
		observeWithExemplar(h.tpot, *r.TPOTSeconds, r)
	}
	observeWithExemplar(h.speed[r.RateSource], *r.OutputTPS, r)
	if r.InputTokens != nil {
		h.byInput[slo.InputClass(*r.InputTokens)].Observe(*r.OutputTPS)
	}
	if r.Concurrency != nil {
		h.byConcurrency[slo.ConcurrencyClass(*r.Concurrency)].Observe(*r.OutputTPS)
	}
}

// observeWithExemplar attaches the record's id and trace id. An id that
// does not fit is left out, since a cut one would find nothing.
func observeWithExemplar(h prometheus.Histogram, v float64, r *meter.Record) {
	exemplar, room := prometheus.Labels{}, prometheus.ExemplarMaxRunes
	for _, label := range [][2]string{{"trace_id", r.TraceID}, {"id", r.ID}} {
		if size := len(label[0]) + utf8.RuneCountInString(label[1]); label[1] != "" && size <= room {
			exemplar[label[0]] = label[1]
			room -= size
		}
	}
	if len(exemplar) == 0 {
		exemplar = nil // leaves the bucket's last exemplar in place
	}
	h.(prometheus.ExemplarObserver).ObserveWithExemplar(v, exemplar)
}
