package analysis

import (
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func addAsked(ds *Dataset, model string, start float64, input, cached, output int, changes ...func(*meter.Record)) {
	r := meter.Record{Time: at(start), DurationSeconds: 1, Model: model, Outcome: meter.OutcomeOK, InputTokens: &input, CachedTokens: &cached, OutputTokens: &output}
	for _, change := range changes {
		change(&r)
	}
	ds.Add(&r)
}

func TestTrafficByHand(t *testing.T) {
	var ds Dataset
	for i := range 90 { // a burst from 150 s to 195 s, across two minutes of the clock and two instances
		addAsked(&ds, "m", 150+float64(i)/2, 100, 0, 10, func(r *meter.Record) { r.Instance = []string{"a", "b"}[i%2] })
	}
	for i := range 10 {
		addAsked(&ds, "m", 1000*float64(i), 1100, 1000, 110)
		addAsked(&ds, "", 160, 7, 0, 7, ended(meter.OutcomeUpstreamError))
		addAsked(&ds, "embedder", 160, 7, 0, 0, func(r *meter.Record) { r.Endpoint = meter.EndpointEmbeddings })
	}
	got, err := ds.Traffic("another name")
	if err != nil {
		t.Fatal(err)
	}
	if want := (Peak{at(150), 60, 1.66667, MeanSize{90, 100, 10, 0}}); *got.Peak != want {
		t.Errorf("the peak is %+v, want %+v", *got.Peak, want)
	}
	if want := (MeanSize{100, 200, 20, .5}); got.Mean != want || got.Others != 0 {
		t.Errorf("the mean is %+v with %d others, want %+v", got.Mean, got.Others, want)
	}
	if sizes := slices.Compact(got.Sizes); !slices.Equal(sizes, []Size{{100, 0, 10}, {1100, 1000, 110}}) {
		t.Errorf("the sizes are %v", sizes)
	}

	for i := range 21 {
		addAsked(&ds, "brief", float64(i)/2, 5, 9, 5)
	}
	if got, _ = ds.Traffic("brief"); got.Peak.Rate != 2 || got.Peak.Seconds != 10 || got.Others != 110 || got.Mean.CachedShare != 1 {
		t.Errorf("the traffic is %+v, with a peak of %+v", got, got.Peak)
	}
	addAsked(&ds, "rare", 0, 5, 0, 5)
	if got, _ = ds.Traffic("rare"); got.Peak != nil {
		t.Errorf("one request has a peak of %+v", got.Peak)
	}
	if _, err = ds.Traffic("another name"); err == nil || !strings.Contains(err.Error(), `3 models, such as ["brief" "m" "rare"]`) {
		t.Errorf("the error is %v", err)
	}
}
