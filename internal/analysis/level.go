package analysis

import (
	"math"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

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
	// Abandoned counts the requests for which [Targets.Abandoned] holds.
	Abandoned int `json:"abandoned"`
	// Seconds is the time spent at this level, and AggregateTPS one instance's
	// tokens a second in that time. Failed requests add no tokens.
	Seconds      float64 `json:"seconds"`
	AggregateTPS float64 `json:"aggregate_tps"`

	OutputTPS *Percentiles `json:"output_tps"`
	TTFT      *Percentiles `json:"ttft_s"`
	Speed     Objective    `json:"slo_output_tps"`
	Wait      Objective    `json:"slo_ttft"`
	Gap       Objective    `json:"slo_gap"`
	// Queued is set if most requests missed their TTFT by waiting behind others.
	Queued bool `json:"queued"`
	// Growing is set if requests arrived faster than they were served.
	Growing bool `json:"queue_growing"`
	// Hung is set if the engine left a load test's requests standing until it gave them up.
	Hung bool `json:"hung,omitempty"`
	// Sparse marks a level with too few requests to conclude anything from.
	Sparse bool `json:"sparse"`

	running      int  // the requests at once that were past their first token, if Queued is set
	peersFailing bool // see [peers]
	unsettled    bool // see [aheadOfACrowd]
}

// Failing reports whether over 5% of the level's requests, or of their peers, failed or were abandoned, or it hung.
func (l Level) Failing() bool {
	return l.Hung || l.peersFailing || !slo.WithinBudget(l.Failed+l.Abandoned, l.Requests)
}

// Healthy reports whether the engine coped at this level: P5 met the target, and
// it was not failing. Only a healthy level can be the capacity.
func (l Level) Healthy() bool { return l.Speed.Met() && !l.Failing() }

// Good reports whether the level is healthy, kept the other targets too, and could have
// gone on. Only a good level can be the goodput capacity.
func (l Level) Good() bool {
	return l.Healthy() && !l.Wait.Breached() && !l.Gap.Breached() && !l.Growing
}

// aheadOfACrowd reports whether requests were done in under half the time that so many at once
// take, by Little's law. Their concurrency is then that of later ones, which queued behind them.
func aheadOfACrowd(samples []*Sample, l Level) bool {
	var lasted, tokens float64
	for _, s := range samples {
		lasted, tokens = lasted+orZero(s.Duration), tokens+s.servedTokens()
	}
	return 2*l.AggregateTPS*lasted < float64(l.Concurrency)*tokens
}

// minWaiting is how many requests must be waiting for a first token at once, on average,
// to show a queue where no cause was recorded. One alone may be reading its own prompt.
const minWaiting = 1.5

// queueAmong reports whether most of the requests missed their TTFT by waiting behind
// others, and how many of the concurrency were not waiting.
func (t Targets) queueAmong(samples []*Sample, concurrency float64) (queued bool, running int) {
	var judged, behindOthers, unexplained int
	var waited, lasted float64
	for _, s := range samples {
		verdict := t.ttftVerdict(s)
		if verdict == slo.NotJudged {
			continue
		}
		judged++
		if Known(s.Duration) {
			waited, lasted = waited+float64(s.Wait()), lasted+float64(s.Duration)
		}
		if verdict == slo.Missed {
			switch waitMiss.recordedCause(s) {
			case meter.CauseQueue:
				behindOthers++
			case "", meter.CauseUnknown:
				unexplained++
			}
		}
	}
	if lasted == 0 {
		return false, 0
	}
	waiting := concurrency * waited / lasted
	if waiting >= minWaiting {
		behindOthers += unexplained
	}
	return 2*behindOthers > judged, max(int(math.Round(concurrency-waiting)), 1)
}
