// Package analysis works out figures from records: percentiles, throughput, usage, the
// curve by concurrency, capacity, targets, and the comparison of two runs. The report, the
// live page and the sweep all use it, so that they agree. It renders nothing.
//
// A [Sample] is a record's numbers, and a [Dataset] collects them.
// Percentiles are exact, and a figure that the samples cannot give is nil.
// docs/report.md has the methods.
package analysis

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A Sample is one request in 80 bytes. A number that is unknown is NaN. Times
// are in seconds, and the fields mean what those of [meter.Record] do.
type Sample struct {
	start int64 // Unix microseconds

	Duration, TTFT, Load, MaxGap    float32
	OutputTPS, DecodeTPS, PromptTPS float32
	Input, Cached, Output           float32
	Concurrency                     float32
	targets                         ownTargets

	// Series numbers the instance, upstream, model, labels and fingerprint within a [Dataset].
	Series uint32

	// These describe the record's slowed_by. Only a [Dataset] sets culpritSource.
	culpritInput  float32
	culpritSource uint16

	outcome, noRate, promptSource uint8
	slowCause, waitCause          uint8
	flags                         Flag
}

// ownTargets are the [Targets] that the proxy judged a request by.
type ownTargets struct{ TPS, TTFT, Gap float32 }

// A Flag is one yes-or-no fact about a request.
type Flag uint8

// The flags.
const (
	Streamed       Flag = 1 << iota
	Estimated           // the output count is an estimate
	EstimatedInput      // the input count is an estimate
	EngineTimed         // the speed is by the engine's clock
	Retry               // it repeats an earlier attempt
	InputOnly           // see [meter.Record.InputOnly]
	hasStart
	abandonedBeforeOutput // a stream that was given up or failed before any output
)

// Unrecognised stands for an outcome, a reason or a cause that this version lacks.
const Unrecognised = "other"

// A sample holds an index into each of these. The last takes any other value.
var (
	outcomes = []meter.Outcome{
		meter.OutcomeOK, meter.OutcomeClientAbort, meter.OutcomeShutdown,
		meter.OutcomeClientError, meter.OutcomeUpstreamError, meter.OutcomeTruncated, meter.OutcomeProxyError, Unrecognised,
	}
	noRates = []meter.NoRate{
		"", meter.NoRateUnmeasured, meter.NoRateNoOutput, meter.NoRateNotStreamed, meter.NoRateTooShort,
		meter.NoRateBurst, meter.NoRateHiddenTokens, meter.NoRateSlowClient, meter.NoRateProxyPaused, Unrecognised,
	}
	promptSources = []meter.PromptRateSource{
		meter.PromptRateEngine, meter.PromptRateTTFT, meter.PromptRateApparent, Unrecognised,
	}
	slowCauses = slices.Concat([]string{""}, slo.SlowCauses, []string{Unrecognised})
	waitCauses = slices.Concat([]string{""}, slo.WaitCauses, []string{Unrecognised})
)

func index[T comparable](known []T, v T) uint8 {
	if i := slices.Index(known, v); i >= 0 {
		return uint8(i)
	}
	return uint8(len(known) - 1)
}

// SampleOf returns a record's sample. A record with no outcome is taken at its status,
// and a DurationSeconds of NaN is unknown.
func SampleOf(r *meter.Record) Sample {
	outcome := cmp.Or(r.Outcome, outcomeOf(r.Status))
	s := Sample{
		start: r.Time.UnixMicro(), Duration: float32(r.DurationSeconds), TTFT: number(r.TTFTSeconds), Load: number(r.LoadSeconds),
		OutputTPS: number(r.OutputTPS), DecodeTPS: number(r.DecodeTPS), PromptTPS: number(r.PromptTPS),
		Input: number(r.InputTokens), Cached: number(r.CachedTokens), Output: number(r.OutputTokens),
		Concurrency: number(r.Concurrency), MaxGap: number(r.MaxGapSeconds), culpritInput: unknown,
		targets:   ownTargets{float32(r.TargetTPS), float32(r.TargetTTFTSeconds), float32(r.TargetGapSeconds)},
		slowCause: index(slowCauses, string(r.SlowCause)), waitCause: index(waitCauses, string(r.WaitCause)),
		outcome: index(outcomes, outcome), noRate: index(noRates, r.NoRate),
		promptSource: index(promptSources, r.PromptRateSource),
	}
	if r.SlowedBy != nil {
		s.culpritInput = number(r.SlowedBy.InputTokens)
	}
	set := func(f Flag, has bool) {
		if has {
			s.flags |= f
		}
	}
	set(Streamed, r.Streamed)
	set(Estimated, r.TokenSource == meter.TokensEstimated)
	set(EstimatedInput, r.InputTokenSource == meter.TokensEstimated)
	set(EngineTimed, r.RateSource == meter.RateEngine)
	set(Retry, r.Retry != nil && *r.Retry > 0)
	set(InputOnly, r.InputOnly())
	set(hasStart, !r.Time.IsZero())
	// A record does not say that a stream was asked for. After an error status, only
	// a missed slo_ttft shows it.
	set(abandonedBeforeOutput, r.TTFTSeconds == nil && (r.TTFTVerdict == meter.Missed || r.Streamed && slo.Abandoned(outcome, r.NoRate)))
	return s
}

func outcomeOf(status int) meter.Outcome {
	switch {
	case status >= 500:
		return meter.OutcomeUpstreamError
	case status >= 400:
		return meter.OutcomeClientError
	}
	return meter.OutcomeOK
}

var unknown = float32(math.NaN())

func number[T int | float64](p *T) float32 {
	if p == nil {
		return unknown
	}
	return float32(*p)
}

// Known reports whether one of a sample's numbers is known.
func Known(v float32) bool { return !math.IsNaN(float64(v)) }

func orZero(v float32) float64 {
	if !Known(v) {
		return 0
	}
	return float64(v)
}

// Is reports whether the request has the flag.
func (s *Sample) Is(f Flag) bool { return s.flags&f != 0 }

// Outcome is how the request ended.
func (s *Sample) Outcome() meter.Outcome { return outcomes[s.outcome] }

// NoRate is why no rate was observed, if none was.
func (s *Sample) NoRate() meter.NoRate { return noRates[s.noRate] }

// Failed reports whether the engine or the proxy refused the request or broke it off.
// One that its client or a shutdown ended has not failed.
func (s *Sample) Failed() bool {
	o := s.Outcome()
	return o != meter.OutcomeOK && o != meter.OutcomeClientAbort && o != meter.OutcomeShutdown
}

// DefaultColdStart is over the load time that Ollama reports for a loaded model.
const DefaultColdStart = 200 * time.Millisecond

// Cold reports whether the request waited at least so long for its model to load.
// Cold starts are left out of percentiles and curves.
func (s *Sample) Cold(threshold time.Duration) bool { return s.Load >= float32(threshold.Seconds()) }

// Timed reports whether Start and End are known.
func (s *Sample) Timed() bool { return s.Is(hasStart) && Known(s.Duration) }

// Start is when the request began, or zero if that is unknown.
func (s *Sample) Start() time.Time { return time.UnixMicro(s.start).UTC() }

// End is when the request ended.
func (s *Sample) End() time.Time { return time.UnixMicro(s.end()).UTC() }

func (s *Sample) end() int64 { return s.start + micros(s.Duration) }

func micros(seconds float32) int64 { return int64(math.Round(orZero(seconds) * 1e6)) }

// TokenSpan returns the request's output, which runs from its first token, or from
// its start if it was not streamed, to its end.
func (s *Sample) TokenSpan() TokenSpan {
	return TokenSpan{min(s.start+micros(s.TTFT), s.end()), s.end(), orZero(s.Output)}
}

// A Measure picks a number from a sample, or NaN.
type Measure func(*Sample) float32

// Speed is the generation speed of a request, unless its client held it back.
func Speed(s *Sample) float32 {
	if !slo.SpeedCounts(s.NoRate()) {
		return unknown
	}
	return s.OutputTPS
}

// TTFT is the time to a request's first token.
func TTFT(s *Sample) float32 { return s.TTFT }

// Where returns the samples that pass a test. If all do, it returns its argument.
func Where(samples []*Sample, keep func(*Sample) bool) []*Sample {
	n := Count(samples, keep)
	if n == len(samples) {
		return samples
	}
	kept := make([]*Sample, 0, n)
	for _, s := range samples {
		if keep(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

// Count returns how many samples pass a test.
func Count(samples []*Sample, passes func(*Sample) bool) (n int) {
	for _, s := range samples {
		if passes(s) {
			n++
		}
	}
	return n
}
