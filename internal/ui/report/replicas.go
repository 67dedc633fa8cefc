package report

import (
	"fmt"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// Replicas is how many engines a sweep found that some traffic needs. Rates are in
// requests a second.
type Replicas struct {
	// Count is nil if it cannot be known, and Note then says why. Otherwise Note says
	// what went wrong at MissedRate.
	Count *int   `json:"count"`
	Note  string `json:"note,omitempty"`
	// TooFew is the most replicas that are known to miss, and Narrowly is set if another
	// run could well have found that they do not.
	TooFew   int  `json:"too_few"`
	Narrowly bool `json:"too_few_narrowly"`

	// Rate is Scale times that of the Peak.
	Scale float64       `json:"scale"`
	Peak  analysis.Peak `json:"peak"`
	Rate  float64       `json:"rate"`
	// One engine met the targets at every rate tried up to RatePerReplica, and not at MissedRate.
	RatePerReplica *float64 `json:"rate_per_replica"`
	MissedRate     *float64 `json:"missed_rate"`
	// MissedShare is the most requests that missed in any one way at RatePerReplica.
	MissedShare *float64 `json:"missed_share"`

	TargetTPS         float64  `json:"target_tps"`
	TargetTTFTSeconds float64  `json:"target_ttft_s"`
	TargetGapSeconds  *float64 `json:"target_gap_s"`
	// Sizes describes the records from which the requests were drawn.
	Sizes   analysis.MeanSize `json:"sizes"`
	Caveats []string          `json:"caveats"`
}

// Sentences returns the answer, and then what it rests on.
func (r *Replicas) Sentences() []string {
	if r.Count == nil {
		return append([]string{"No number of replicas can be given: " + r.Note + ".", r.traffic()}, r.Caveats...)
	}
	engine := fmt.Sprintf("One replica met the targets at %s requests/s", format.Plain(*r.RatePerReplica))
	if r.MissedRate != nil {
		engine += fmt.Sprintf("; at %s, %s", format.Plain(*r.MissedRate), r.Note)
	}
	return append([]string{
		r.answer(), r.traffic(), engine + ".",
		fmt.Sprintf("Sizes were drawn from %s: on average %s.", format.Counted(r.Sizes.Requests, "record"), DescribeSize(r.Sizes)),
		"It takes replicas like this one, Poisson arrivals and even balancing, and leaves none spare for a failure.",
	}, r.Caveats...)
}

func (r *Replicas) section() section {
	sentences := r.Sentences()
	s := section{Title: "Replicas", Lead: []sentence{{Text: sentences[0]}}, Caveats: r.Caveats}
	for _, ground := range sentences[1 : len(sentences)-len(r.Caveats)] {
		s.Lead = append(s.Lead, sentence{ground, "soft"})
	}
	return s
}

// closeCall is the share of misses from which another run could well have had over 5%.
const closeCall = 0.02

func (r *Replicas) answer() string {
	meet, which := "meet", "both"
	if *r.Count == 1 {
		meet = "meets"
	}
	targets := fmt.Sprintf("P5 speed %s tokens/s, P95 TTFT %s", format.Exact(r.TargetTPS), format.Seconds(r.TargetTTFTSeconds))
	if r.TargetGapSeconds != nil {
		which, targets = "all three", targets+", gap "+format.Seconds(*r.TargetGapSeconds)
	}
	answer := fmt.Sprintf("%s %s %s targets (%s)", format.Counted(*r.Count, "replica"), meet, which, targets)
	if r.TooFew > 0 && r.Narrowly {
		answer += fmt.Sprintf(", and %s only just missed", format.Count(r.TooFew))
	} else if r.TooFew > 0 {
		answer += fmt.Sprintf(", and %s would not", format.Count(r.TooFew))
	}
	if r.TooFew < *r.Count-1 {
		answer += fmt.Sprintf(". Whether %s would was not measured", format.Count(*r.Count-1))
	}
	if *r.MissedShare > closeCall {
		answer += fmt.Sprintf(". It is close: %s of requests missed, where 5%% may, so %s is the safe choice",
			format.Percent(*r.MissedShare), format.Count(*r.Count+1))
	}
	return answer + "."
}

func (r *Replicas) traffic() string {
	how := "their busiest minute"
	if r.Peak.Seconds < 60 {
		how = "all " + format.Seconds(r.Peak.Seconds) + " of them"
	}
	return fmt.Sprintf("The traffic is %s requests/s: %s times the records' peak of %s, over %s, from %s.",
		format.Plain(r.Rate), format.Exact(r.Scale), format.Plain(r.Peak.Rate), how, r.Peak.From.UTC().Format(time.RFC3339))
}

// DescribeSize puts the size of requests into words.
func DescribeSize(s analysis.MeanSize) string {
	return fmt.Sprintf("%s tokens of prompt, %s of them cached, and %s of reply",
		format.Plain(s.InputTokens), format.Percent(s.CachedShare), format.Plain(s.OutputTokens))
}
