package analysis

import (
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestTargetsAreSuggestedFromHealthyTrafficAlone(t *testing.T) {
	// In each 40 requests the speeds are 41 to 80 and the TTFTs 0.41 to 0.80 s, so P5 is 43 and P95 0.78 s.
	traffic := func(n int, spoil func(*meter.Record)) (samples []*Sample) {
		for i := range n {
			v := float64(41 + i%40)
			r := meter.Record{Time: at(float64(i)), DurationSeconds: 1, Streamed: true, OutputTPS: &v, TTFTSeconds: new(v / 100)}
			if i >= 280 {
				spoil(&r)
			}
			samples = append(samples, new(SampleOf(&r)))
		}
		return samples
	}
	for name, c := range map[string]struct {
		spoil   func(*meter.Record)
		healthy int
	}{
		"nothing wrong":       {func(*meter.Record) {}, 400},
		"a slow spell":        {func(r *meter.Record) { *r.OutputTPS /= 3 }, 280},
		"long waits":          {func(r *meter.Record) { *r.TTFTSeconds *= 10 }, 280},
		"an outage":           {func(r *meter.Record) { r.Outcome, *r.OutputTPS = meter.OutcomeTruncated, 30 }, 280},
		"others' long prompt": {func(r *meter.Record) { r.SlowCause, *r.OutputTPS = meter.CausePrefill, 30 }, 280},
	} {
		// 0.8 × 43 = 34.4, rounded down; 1.5 × 0.78 = 1.17, rounded up.
		if s := (Targets{}).suggest(traffic(400, c.spoil)); s.HealthyRequests != c.healthy || *s.TPS != 34 || *s.TTFTSeconds != 1.2 {
			t.Errorf("%s: %v and %v from %d requests, want 34 and 1.2 from %d", name, *s.TPS, *s.TTFTSeconds, s.HealthyRequests, c.healthy)
		}
	}
	if s := (Targets{TPS: 500}).suggest(traffic(280, nil)); *s.TPS != 34 {
		t.Errorf("under a target that all miss: %v", *s.TPS)
	}
	if s := (Targets{}).suggest(traffic(39, nil)); s.TPS != nil || s.TTFTSeconds != nil {
		t.Errorf("from 39 requests: %+v", s)
	}
}

func TestNoTargetsAreSuggestedFromAQueue(t *testing.T) {
	if s := onlyGroup(t, closedLoop(new(Dataset), 0, 30, 2, func(r *meter.Record) { r.Concurrency = new(30.0) }), Options{}).Suggested; s.TPS != nil || s.TTFTSeconds != nil {
		t.Errorf("got %+v", s)
	}
}
