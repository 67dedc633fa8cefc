package analysis

import (
	"math"

	"github.com/tpsproxy/tpsproxy/meter"
)

// Prices are for a million tokens. Input is for those that were not cached.
type Prices struct {
	Input  float64 `json:"in"`
	Cached float64 `json:"cached"`
	Output float64 `json:"out"`
}

// Usage is the tokens of requests, however they ended.
type Usage struct {
	// InputTotal includes CachedTotal. All three include estimates.
	InputTotal  int64 `json:"input_tokens_total"`
	CachedTotal int64 `json:"cached_tokens_total"`
	OutputTotal int64 `json:"output_tokens_total"`
	// EstimatedShare is the part of the input and output tokens that is estimated.
	EstimatedShare *float64 `json:"estimated_token_share"`
	// Uncounted is the requests that were ok or had output, yet lack a count, and so add too little.
	Uncounted int `json:"uncounted"`

	// Cost is set if there are prices, and EstimatedCostShare if it is over zero.
	Cost               *float64 `json:"cost,omitempty"`
	EstimatedCostShare *float64 `json:"estimated_cost_share,omitempty"`

	estimated tokens
}

type tokens struct{ input, cached, output int64 }

func (t tokens) plus(u tokens) tokens {
	return tokens{t.input + u.input, t.cached + u.cached, t.output + u.output}
}

func (u *Usage) tokens() tokens { return tokens{u.InputTotal, u.CachedTotal, u.OutputTotal} }

func (p *Prices) of(t tokens) float64 {
	return (float64(t.input-t.cached)*p.Input + float64(t.cached)*p.Cached + float64(t.output)*p.Output) / 1e6
}

// UsageOf adds up requests. Prices may be nil.
func UsageOf(samples []*Sample, prices *Prices) Usage {
	var all, estimated tokens
	uncounted := 0
	for _, s := range samples {
		input := tokens{input: int64(orZero(s.Input)), cached: int64(min(orZero(s.Cached), orZero(s.Input)))}
		output := tokens{output: int64(orZero(s.Output))}
		all = all.plus(input).plus(output)
		if s.Is(EstimatedInput) {
			estimated = estimated.plus(input)
		}
		if s.Is(Estimated) {
			estimated = estimated.plus(output)
		}
		if (s.Outcome() == meter.OutcomeOK || s.Output > 0) && (!Known(s.Input) || !Known(s.Output) && !s.Is(InputOnly)) {
			uncounted++
		}
	}
	return newUsage(all, estimated, uncounted, prices)
}

// Plus returns the usage of both together.
func (u *Usage) Plus(v *Usage, prices *Prices) Usage {
	return newUsage(u.tokens().plus(v.tokens()), u.estimated.plus(v.estimated), u.Uncounted+v.Uncounted, prices)
}

func newUsage(all, estimated tokens, uncounted int, prices *Prices) Usage {
	u := Usage{
		InputTotal: all.input, CachedTotal: all.cached, OutputTotal: all.output, Uncounted: uncounted, estimated: estimated,
		EstimatedShare: Ratio(float64(estimated.input+estimated.output), float64(all.input+all.output)),
	}
	if prices != nil {
		// Money keeps every digit but those that binary fractions add.
		u.Cost, u.EstimatedCostShare = new(math.Round(prices.of(all)*1e9)/1e9), Ratio(prices.of(estimated), prices.of(all))
	}
	return u
}
