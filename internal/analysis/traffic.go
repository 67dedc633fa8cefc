package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// Traffic is what was asked of one model, on all upstreams and instances together.
type Traffic struct {
	Model string
	// Others counts the requests for other models, which are left out.
	Others int
	// Sizes has each request that was served, the least work first.
	Sizes []Size
	Mean  MeanSize
	// Peak is nil if there are too few requests to show one. See [MinPeakRequests].
	Peak *Peak
}

// A Size is the tokens of one request. Input includes Cached.
type Size struct{ Input, Cached, Output int32 }

// MaxTokens bounds the prompt and the reply of a [Size].
const MaxTokens = 10_000_000

// A MeanSize describes requests that were served.
type MeanSize struct {
	Requests     int     `json:"requests"`
	InputTokens  float64 `json:"mean_input_tokens"`
	OutputTokens float64 `json:"mean_output_tokens"`
	CachedShare  float64 `json:"cached_share"`
}

// A Peak is the minute in which most requests began, or all of the records if they are
// shorter. Requests that failed count too, since they were asked for.
type Peak struct {
	From    time.Time `json:"from"`
	Seconds float64   `json:"seconds"`
	// Rate is in requests a second.
	Rate  float64  `json:"rate"`
	Sizes MeanSize `json:"sizes"`
}

// A peak takes at least MinPeakRequests, which began over a second or more.
const (
	MinPeakRequests = 20
	peakLength      = time.Minute
)

// Traffic describes the requests that asked a model for output. If the records are
// of only one model, that is taken whatever its name.
func (ds *Dataset) Traffic(model string) (*Traffic, error) {
	all, names := ds.snapshot()
	all = Where(all, func(s *Sample) bool { return !s.Is(InputOnly) })
	served := map[string]bool{}
	for _, s := range all {
		if hasSize(s) {
			served[names[s.Series].model] = true
		}
	}
	models := slices.Sorted(maps.Keys(served))
	switch {
	case len(models) == 0:
		return nil, fmt.Errorf("%w: none is of a served request with input_tokens and output_tokens", ErrNoRecords)
	case len(models) == 1:
		model = models[0]
	case !served[model]:
		return nil, fmt.Errorf("the records are of %d models, such as %q, and none is %q: keep only the lines of one",
			len(models), models[:min(len(models), 5)], model)
	}
	// A request that failed before its model was known can only have been for the one model.
	asked := Where(all, func(s *Sample) bool {
		name := names[s.Series].model
		return name == model || name == meter.UnknownModel && len(models) == 1
	})
	t := &Traffic{Model: model, Others: len(all) - len(asked), Mean: meanSize(asked), Peak: peakOf(asked)}
	t.Sizes = make([]Size, 0, t.Mean.Requests)
	for _, s := range Where(asked, hasSize) {
		t.Sizes = append(t.Sizes, sizeOf(s))
	}
	slices.SortFunc(t.Sizes, func(a, b Size) int {
		return cmp.Or(cmp.Compare(a.work(), b.work()), cmp.Compare(a.Input, b.Input), cmp.Compare(a.Output, b.Output))
	})
	return t, nil
}

// work is only for putting sizes in order. It takes a token to cost ten times as much to write as to read.
func (s Size) work() int32 { return s.Input - s.Cached + 10*s.Output }

func hasSize(s *Sample) bool {
	return s.Outcome() == meter.OutcomeOK && s.Input >= 1 && s.Output >= 1 && max(s.Input, s.Output) <= MaxTokens
}

func sizeOf(s *Sample) Size {
	return Size{int32(s.Input), int32(min(orZero(s.Cached), float64(s.Input))), int32(s.Output)}
}

func meanSize(samples []*Sample) MeanSize {
	var n, input, cached, output float64
	for _, s := range samples {
		if hasSize(s) {
			size := sizeOf(s)
			n, input, cached, output = n+1, input+float64(size.Input), cached+float64(size.Cached), output+float64(size.Output)
		}
	}
	if n == 0 {
		return MeanSize{}
	}
	return MeanSize{int(n), Round(input / n), Round(output / n), Round(cached / input)}
}

func peakOf(samples []*Sample) *Peak {
	samples = slices.Clone(Where(samples, func(s *Sample) bool { return s.Is(hasStart) }))
	if len(samples) < MinPeakRequests {
		return nil
	}
	slices.SortFunc(samples, func(a, b *Sample) int { return cmp.Compare(a.start, b.start) })
	span := samples[len(samples)-1].Start().Sub(samples[0].Start())
	if span < time.Second {
		return nil
	}
	if span < peakLength { // n requests have n − 1 intervals between them
		return &Peak{samples[0].Start(), Round(span.Seconds()), Round(float64(len(samples)-1) / span.Seconds()), meanSize(samples)}
	}
	var busiest []*Sample
	for from, to := 0, 0; to < len(samples); to++ {
		for samples[to].start-samples[from].start >= peakLength.Microseconds() {
			from++
		}
		if to+1-from > len(busiest) {
			busiest = samples[from : to+1]
		}
	}
	return &Peak{busiest[0].Start(), peakLength.Seconds(), Round(float64(len(busiest)) / peakLength.Seconds()), meanSize(busiest)}
}
