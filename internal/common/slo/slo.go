// Package slo holds the rules by which requests are judged against their targets
// and sorted into classes. The meter, the metrics, the report, the live page and
// the sweep all use these, so that they agree. Since the meter imports this
// package, meter.Outcome and meter.NoRate appear here as a record spells them.
package slo

import (
	"math"
	"slices"
	"time"
)

// The targets of a model that has none of its own.
const (
	DefaultTPS  = 10
	DefaultTTFT = 2 * time.Second
)

// DefaultStallAfter is the silence after which a stream is stalled, unless another is set.
const DefaultStallAfter = 15 * time.Second

// A Verdict is how a request did against one target, as a record spells it.
type Verdict string

// The verdicts.
const (
	NotJudged Verdict = ""
	Met       Verdict = "met"
	Missed    Verdict = "missed"
)

// SpeedCounts reports whether the speed of a record with this no_rate says
// anything of the engine. A slow client can hold the engine back, so even the
// engine's own rate is then left out of verdicts and percentiles.
func SpeedCounts[S ~string](noRate S) bool { return noRate != "slow_client" }

// Abandoned reports whether a record with this outcome and no_rate was given up,
// or failed through no fault of its own or the proxy's, before it had any output.
func Abandoned[O, N ~string](outcome O, noRate N) bool {
	return outcome != "ok" && outcome != "client_error" && outcome != "proxy_error" && noRate == "no_output"
}

// JudgeSpeed sets a speed, which is NaN if unknown, against its target.
func JudgeSpeed[F float32 | float64](tps, target F) Verdict {
	switch {
	case math.IsNaN(float64(tps)):
		return NotJudged
	case tps < target:
		return Missed
	}
	return Met
}

// JudgeTTFT sets a time to the first token, which is NaN if there was none,
// against its target. An abandoned stream has missed if it lasted past the target.
// If it ended sooner, it is not judged.
func JudgeTTFT[F float32 | float64](ttft F, abandonedStream bool, duration, target F) Verdict {
	switch {
	case ttft <= target:
		return Met
	case ttft > target, abandonedStream && duration > target:
		return Missed
	}
	return NotJudged
}

// JudgeGap sets a stream's longest silence, which is NaN if unknown, against its
// target. A target of zero is none.
func JudgeGap[F float32 | float64](gap, target F) Verdict {
	switch {
	case target == 0, math.IsNaN(float64(gap)):
		return NotJudged
	case gap > target:
		return Missed
	}
	return Met
}

// Good reports whether a request counts as goodput: it was served, and missed nothing.
func Good[O, V ~string](outcome O, verdicts ...V) bool {
	return outcome == "ok" && !slices.Contains(verdicts, V(Missed))
}

// The causes of a missed speed or gap, and of a missed TTFT, as a record spells them.
var (
	SlowCauses = []string{"prefill", "concurrency", "context", "paused", "engine", "unknown"}
	WaitCauses = []string{"queue", "prompt", "cold_start", "engine", "unknown"}
)

// WithinBudget reports whether at most 5% of the requests were bad. For speed,
// that is the same as P5 meeting the target.
func WithinBudget(bad, requests int) bool { return 20*bad <= requests }

// The upper bounds of the classes. One more class holds all that is above the
// last. They are values of metric labels, so they must not change.
var (
	InputBounds       = []int{512, 2048, 8192, 32768}
	ConcurrencyBounds = []int{1, 4, 16, 64}
)

// InputClass returns the index of a prompt's class.
func InputClass(tokens int) int { return class(InputBounds, tokens) }

// ConcurrencyLevel rounds a request's average concurrency. A client that sends its
// next request just before the last has closed averages 1.03, and is at level 1.
func ConcurrencyLevel(average float64) int { return max(int(math.Round(average)), 1) }

// ConcurrencyClass returns the index of the class of a request's level.
func ConcurrencyClass(average float64) int {
	return class(ConcurrencyBounds, ConcurrencyLevel(average))
}

func class(bounds []int, n int) int {
	i, _ := slices.BinarySearch(bounds, n)
	return i
}
