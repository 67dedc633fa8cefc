package analysis

import (
	"math"
	"math/bits"
	"slices"
)

// Percentiles describe how a number varies between requests.
//
// At most 5% of the requests are under P5, and at most 5% and 1% are over P95
// and P99. Each of the three is a value that occurred, so P5 is under a target
// exactly when over 5% miss it. P50 is the usual median.
type Percentiles struct {
	Count int     `json:"count"`
	P5    float64 `json:"p5"`
	P50   float64 `json:"p50"`
	P95   float64 `json:"p95"`
	P99   float64 `json:"p99"`
	Mean  float64 `json:"mean"`
}

// PercentilesOf returns nil if no sample has the measure.
func PercentilesOf(samples []*Sample, measure Measure) *Percentiles {
	values := make([]float32, 0, 128) // on the stack, which is enough for a small group or a rare measure
	for i, s := range samples {
		if v := measure(s); Known(v) {
			if len(values) == cap(values) {
				values = slices.Grow(values, len(samples)-i)
			}
			values = append(values, v)
		}
	}
	return PercentilesOfValues(values)
}

// PercentilesOfValues reorders the values, and returns nil if there are none.
func PercentilesOfValues(values []float32) *Percentiles {
	n, sum := len(values), 0.0
	if n == 0 {
		return nil
	}
	for _, v := range values {
		sum += float64(v)
	}
	place(values, 0, []int{n / 20, (n - 1) / 2, n / 2, n - 1 - n/20, n - 1 - n/100}, 2*bits.Len(uint(n)))
	at := func(rank int) float64 { return float64(values[rank]) }
	return &Percentiles{
		Count: n, Mean: Round(sum / float64(n)),
		P5: Round(at(n / 20)), P50: Round((at((n-1)/2) + at(n/2)) / 2),
		P95: Round(at(n - 1 - n/20)), P99: Round(at(n - 1 - n/100)),
	}
}

// place puts the values of some ranks where a sort would, in linear time. The ranks ascend, and
// values[0] has the rank first. If so many splits have not done it, the rest is sorted.
func place(values []float32, first int, ranks []int, splits int) {
	if len(ranks) == 0 {
		return
	}
	if len(values) <= 12 || splits == 0 {
		slices.Sort(values)
		return
	}
	a, b, c := values[len(values)/4], values[len(values)/2], values[len(values)/4*3]
	pivot, i, j := max(min(a, b), min(max(a, b), c)), 0, len(values)-1
	for i <= j {
		for values[i] < pivot {
			i++
		}
		for values[j] > pivot {
			j--
		}
		if i <= j {
			values[i], values[j] = values[j], values[i]
			i, j = i+1, j-1
		}
	}
	low, _ := slices.BinarySearch(ranks, first+j+1)
	high, _ := slices.BinarySearch(ranks, first+i)
	place(values[:j+1], first, ranks[:low], splits-1)
	place(values[i:], first+i, ranks[high:], splits-1)
}

// Round keeps six digits, which is all that a sample holds.
func Round(v float64) float64 {
	if v == 0 {
		return 0
	}
	shift := 5 - int(math.Floor(math.Log10(math.Abs(v))))
	if shift <= 0 {
		return math.Round(v)
	}
	return math.Round(v*math.Pow10(shift)) / math.Pow10(shift)
}

// Ratio returns a / b, or nil unless b is positive.
func Ratio[T int | float64](a, b T) *float64 {
	if b <= 0 {
		return nil
	}
	return new(Round(float64(a) / float64(b)))
}

// At returns P5, P50 or P95, or nil if p is nil.
func (p *Percentiles) At(percentile int) *float64 {
	if p == nil {
		return nil
	}
	return map[int]*float64{5: &p.P5, 50: &p.P50, 95: &p.P95}[percentile]
}
