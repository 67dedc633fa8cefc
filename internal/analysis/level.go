package analysis

import "github.com/tpsproxy/tpsproxy/internal/common/slo"

// A Level is one point of the throughput-latency curve.
type Level struct {
	Concurrency int `json:"concurrency"`
	// Lowest and Highest differ where neighbouring levels were joined.
	Lowest  int `json:"lowest"`
	Highest int `json:"highest"`
	// Rate is the arrivals a second of a load test's step that set them. Concurrency is
	// then the mean number in flight.
	Rate float64 `json:"rate,omitempty"`

	Requests int `json:"requests"`
	Failed   int `json:"failed"`
	// Seconds is the time spent at this level, and AggregateTPS one instance's
	// tokens a second in that time. Failed requests add no tokens.
	Seconds      float64 `json:"seconds"`
	AggregateTPS float64 `json:"aggregate_tps"`

	OutputTPS *Percentiles `json:"output_tps"`
	TTFT      *Percentiles `json:"ttft_s"`
	Speed     Objective    `json:"slo_output_tps"`
	Wait      Objective    `json:"slo_ttft"`
	Gap       Objective    `json:"slo_gap"`
	// Growing is set if requests arrived faster than they were served.
	Growing bool `json:"queue_growing"`
	// Sparse marks a level with too few requests to conclude anything from.
	Sparse bool `json:"sparse"`
}

// Failing reports whether over 5% of the level's requests failed.
func (l Level) Failing() bool { return !slo.WithinBudget(l.Failed, l.Requests) }

// Healthy reports whether the engine coped at this level: P5 met the target, and
// it was not failing. Only a healthy level can be the capacity.
func (l Level) Healthy() bool { return l.Speed.Met() && !l.Failing() }

// Good reports whether the level is healthy, kept the other targets too, and could have
// gone on. Only a good level can be the goodput capacity.
func (l Level) Good() bool {
	return l.Healthy() && !l.Wait.Breached() && !l.Gap.Breached() && !l.Growing
}
