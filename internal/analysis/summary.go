package analysis

import (
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Speeds is how fast requests ran, and how large they were. Each set of percentiles
// is over requests, and is named after a field of the record.
type Speeds struct {
	OutputTPS   *Percentiles `json:"output_tps"`
	DecodeTPS   *Percentiles `json:"decode_tps"`
	EndToEndTPS *Percentiles `json:"e2e_tps"`
	// PromptTPS has an entry for each source, as they must not be mixed.
	PromptTPS    []PromptSpeed `json:"prompt_tps"`
	TTFT         *Percentiles  `json:"ttft_s"`
	Duration     *Percentiles  `json:"duration_s"`
	InputTokens  *Percentiles  `json:"input_tokens"`
	OutputTokens *Percentiles  `json:"output_tokens"`
	ByInput      []InputClass  `json:"by_input"`
}

// PromptSpeed is the prompt speed of the requests that were timed in one way.
type PromptSpeed struct {
	Source meter.PromptRateSource `json:"source"`
	Percentiles
}

// An InputClass is the requests with prompts of about one size.
type InputClass struct {
	// From and UpTo bound the input tokens. The last class has no UpTo.
	From      int          `json:"from"`
	UpTo      int          `json:"up_to,omitempty"`
	Requests  int          `json:"requests"`
	OutputTPS *Percentiles `json:"output_tps"`
	TTFT      *Percentiles `json:"ttft_s"`
}

// SpeedsOf describes requests. An aborted or cut stream keeps its speed and its
// TTFT, but only ok replies say how long an answer is or takes.
func SpeedsOf(samples []*Sample) Speeds {
	served := Where(samples, func(s *Sample) bool { return s.Outcome() == meter.OutcomeOK })
	sp := Speeds{
		OutputTPS: PercentilesOf(samples, Speed), TTFT: PercentilesOf(samples, TTFT),
		DecodeTPS:    PercentilesOf(samples, func(s *Sample) float32 { return s.DecodeTPS }),
		InputTokens:  PercentilesOf(samples, func(s *Sample) float32 { return s.Input }),
		OutputTokens: PercentilesOf(served, func(s *Sample) float32 { return s.Output }),
		Duration:     PercentilesOf(served, func(s *Sample) float32 { return s.Duration }),
		EndToEndTPS:  PercentilesOf(served, endToEnd),
		PromptTPS:    []PromptSpeed{}, ByInput: byInput(samples),
	}
	for i, source := range promptSources {
		percentiles := PercentilesOf(samples, func(s *Sample) float32 {
			if int(s.promptSource) != i {
				return unknown
			}
			return s.PromptTPS
		})
		if percentiles != nil {
			sp.PromptTPS = append(sp.PromptTPS, PromptSpeed{source, *percentiles})
		}
	}
	return sp
}

func endToEnd(s *Sample) float32 {
	if micros(s.Duration) <= 0 {
		return unknown
	}
	return s.Output / s.Duration
}

func byInput(samples []*Sample) []InputClass {
	classes, from := []InputClass{}, 0
	for class, upTo := range slices.Concat(slo.InputBounds, []int{0}) {
		in := Where(samples, func(s *Sample) bool { return Known(s.Input) && slo.InputClass(int(s.Input)) == class })
		if len(in) > 0 {
			classes = append(classes, InputClass{from, upTo, len(in), PercentilesOf(in, Speed), PercentilesOf(in, TTFT)})
		}
		from = upTo + 1
	}
	return classes
}

// Counts sorts requests by how they ended, and by how they were measured.
type Counts struct {
	Requests  int                   `json:"requests"`
	Outcomes  map[meter.Outcome]int `json:"outcomes"`
	Failed    int                   `json:"failed"`
	Abandoned int                   `json:"abandoned"`
	Streamed  int                   `json:"streamed"`
	NoRate    map[meter.NoRate]int  `json:"no_rate"`
	// Estimated is the requests whose output count is an estimate, and EngineTimed
	// those whose speed is by the engine's clock.
	Estimated   int `json:"estimated"`
	EngineTimed int `json:"engine_timed"`
	// CachedShare is the part of the input that was cached, where that is known.
	CachedShare *float64 `json:"cached_share"`

	SpeedObjective Objective `json:"slo_output_tps"`
	TTFTObjective  Objective `json:"slo_ttft"`
	GapObjective   Objective `json:"slo_gap"`
	// Slow is the requests that missed any target, and Rest the others.
	Slow Retries `json:"slow"`
	Rest Retries `json:"rest"`
}

// IsFailure reports whether a request that ended so has failed, as [Sample.Failed] has it.
func IsFailure(o meter.Outcome) bool { return (&Sample{outcome: index(outcomes, o)}).Failed() }

// Unserved is how many requests failed or were abandoned.
func (c *Counts) Unserved() int { return c.Failed + c.Abandoned }

// Retries is a number of requests, and how many of them were retries.
type Retries struct {
	Requests int `json:"requests"`
	Retries  int `json:"retries"`
}

// CountsOf counts requests.
func CountsOf(samples []*Sample, t Targets) Counts {
	having := func(flag Flag) int { return Count(samples, func(s *Sample) bool { return s.Is(flag) }) }
	counts := Counts{
		Requests: len(samples), Outcomes: map[meter.Outcome]int{}, NoRate: map[meter.NoRate]int{},
		Failed: Count(samples, (*Sample).Failed), Abandoned: Count(samples, t.Abandoned), Streamed: having(Streamed),
		Estimated: having(Estimated), EngineTimed: having(EngineTimed),
		SpeedObjective: t.JudgeSpeed(samples), TTFTObjective: t.JudgeTTFT(samples), GapObjective: t.JudgeGap(samples),
	}
	var cached, input float64
	for _, s := range samples {
		counts.Outcomes[s.Outcome()]++
		if reason := s.NoRate(); reason != "" {
			counts.NoRate[reason]++
		}
		if Known(s.Cached) && Known(s.Input) {
			cached, input = cached+float64(s.Cached), input+float64(s.Input)
		}
		side := &counts.Rest
		if t.missed(s) {
			side = &counts.Slow
		}
		side.Requests++
		if s.Is(Retry) {
			side.Retries++
		}
	}
	counts.CachedShare = Ratio(cached, input)
	return counts
}

// Throughput is what all requests gave together, for each of Seconds.
type Throughput struct {
	Seconds      float64  `json:"seconds"`
	AggregateTPS *float64 `json:"aggregate_tps"`
	QPS          *float64 `json:"qps"`
	// GoodputTPS counts only ok replies that missed no target.
	GoodputTPS *float64 `json:"goodput_tps"`
	// TotalTPS adds the input, so it mostly reflects the size of the prompts.
	TotalTPS *float64 `json:"total_tps"`
}

type totals struct {
	seconds, requests, input, output, good float64
	anyInput, anyOutput                    bool
}

func (t *totals) add(s *Sample, part, output float64, good bool) {
	t.requests += part
	t.input += part * orZero(s.Input)
	t.output += output
	if good {
		t.good += output
	}
	t.anyInput, t.anyOutput = t.anyInput || Known(s.Input), t.anyOutput || Known(s.Output)
}

func (t *totals) rates() Throughput {
	rates := Throughput{Seconds: Round(t.seconds), QPS: Ratio(t.requests, t.seconds)}
	if t.anyOutput {
		rates.AggregateTPS, rates.GoodputTPS = Ratio(t.output, t.seconds), Ratio(t.good, t.seconds)
	}
	if t.anyInput {
		rates.TotalTPS = Ratio(t.input+t.output, t.seconds)
	}
	return rates
}

// ThroughputOf divides by the time from the earliest start to the latest end.
// It leaves out requests that are not timed.
func ThroughputOf(samples []*Sample, t Targets) Throughput {
	sum := totals{seconds: Span(samples).Seconds()}
	for _, s := range samples {
		if s.Timed() {
			sum.add(s, 1, orZero(s.Output), slo.Good(s.Outcome(), t.SpeedVerdict(s), t.ttftVerdict(s), t.gapVerdict(s)))
		}
	}
	return sum.rates()
}

// StepThroughput divides what was done in the steps by their length. A failed
// request adds nothing, and one that the test itself cut off may be goodput.
func StepThroughput(samples []*Sample, steps []Step, t Targets) Throughput {
	var sum totals
	for _, step := range steps {
		sum.seconds += step.Seconds()
		for _, s := range samples {
			if step.Overlaps(s) && !s.Failed() {
				sum.add(s, step.Fraction(s), step.Tokens(s.TokenSpan()), !t.missed(s))
			}
		}
	}
	return sum.rates()
}
