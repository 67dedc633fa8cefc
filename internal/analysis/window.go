package analysis

import (
	"math"
	"time"
)

// A TokenSpan is tokens that came evenly over a span of time. A record does not say
// when each one came, so this is how they are shared between windows.
type TokenSpan struct {
	from, to int64
	tokens   float64
}

// NewTokenSpan returns a span. If from is to, the tokens came at that instant.
func NewTokenSpan(from, to time.Time, tokens float64) TokenSpan {
	return TokenSpan{from.UnixMicro(), max(from.UnixMicro(), to.UnixMicro()), tokens}
}

// A Window is the time from From up to To.
type Window struct{ From, To time.Time }

// Seconds is the window's length.
func (w Window) Seconds() float64 { return float64(w.To.UnixMicro()-w.From.UnixMicro()) / 1e6 }

// Tokens returns the part of a span that came in the window.
func (w Window) Tokens(span TokenSpan) float64 {
	return span.between(w.From.UnixMicro(), w.To.UnixMicro())
}

// Fraction returns the share of a request's time that lies in the window.
func (w Window) Fraction(s *Sample) float64 { return w.Tokens(TokenSpan{s.start, s.end(), 1}) }

func (span TokenSpan) between(from, to int64) float64 {
	if span.from == span.to {
		if from < span.to && span.to <= to {
			return span.tokens
		}
		return 0
	}
	return span.tokens * float64(max(min(span.to, to)-max(span.from, from), 0)) / float64(span.to-span.from)
}

// Span returns the window from the earliest start to the latest end. It is zero
// if no sample is timed.
func Span(samples []*Sample) Window {
	from, to := int64(math.MaxInt64), int64(math.MinInt64)
	for _, s := range samples {
		if s.Timed() {
			from, to = min(from, s.start), max(to, s.end())
		}
	}
	if from > to {
		return Window{}
	}
	return Window{time.UnixMicro(from).UTC(), time.UnixMicro(to).UTC()}
}

// Buckets is a window split into equal parts, for a chart over time.
type Buckets struct {
	from, width int64
	n           int
}

// Split returns n buckets of the window.
func (w Window) Split(n int) Buckets {
	from := w.From.UnixMicro()
	return Buckets{from, max((w.To.UnixMicro()-from+int64(n)-1)/int64(n), 1), n}
}

// Middle returns the time at the middle of a bucket.
func (b Buckets) Middle(i int) time.Time {
	return time.UnixMicro(b.from + int64(i)*b.width + b.width/2)
}

func (b Buckets) index(at int64) int { return int(min(max((at-b.from)/b.width, 0), int64(b.n-1))) }

// Percentiles returns percentiles for each bucket, of the requests that ended in it.
func (b Buckets) Percentiles(samples []*Sample, measure Measure) []*Percentiles {
	values := make([][]float32, b.n)
	for _, s := range samples {
		if v, end := measure(s), s.end(); Known(v) && s.Timed() && end >= b.from && end <= b.from+int64(b.n)*b.width {
			i := b.index(end)
			values[i] = append(values[i], v)
		}
	}
	percentiles := make([]*Percentiles, b.n)
	for i := range values {
		percentiles[i] = PercentilesOfValues(values[i])
	}
	return percentiles
}

// Aggregates returns the tokens a second in each bucket, from finished requests
// and from other spans.
func (b Buckets) Aggregates(samples []*Sample, others []TokenSpan) []float64 {
	rates := make([]float64, b.n)
	add := func(span TokenSpan) {
		for i := b.index(span.from - 1); i <= b.index(span.to); i++ {
			from := b.from + int64(i)*b.width
			rates[i] += span.between(from, from+b.width) * 1e6 / float64(b.width)
		}
	}
	for _, s := range samples {
		if s.Timed() {
			add(s.TokenSpan())
		}
	}
	for _, span := range others {
		add(span)
	}
	return rates
}
