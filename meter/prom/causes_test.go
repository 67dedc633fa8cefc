package prom

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestAFreezeIsCountedForItsCauseAndItsCulprit(t *testing.T) {
	const step = 20 * time.Millisecond
	f, chat := newFixture(t, Config{Labels: []string{"tenant"}}), call{header: http.Header{"X-Tenant": {"chat"}}}
	f.stream(chat, 20, step)
	if gap := len(f.find("", "objective=gap")) + len(f.find("target_gap_seconds")); gap > 0 {
		t.Errorf("there are %d series of the gap objective, which has no target", gap)
	}
	f.targetGap = time.Second
	const missed = "slo_misses_total model=m objective=gap cause=prefill"
	f.expect(map[string]float64{missed: 0, "prefill_interference_seconds_total tenant=chat": 0, "target_gap_seconds model=m": 1})

	victims := []*meter.Exchange{f.begin(chat), f.begin(chat)}
	flow := func(steps int) {
		for range steps {
			f.emit(victims[0], "m", 1, step)
			f.emit(victims[1], "m", 1, 0)
		}
	}
	flow(100)
	culprit := f.meter.Begin(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/v1/embeddings"}, Header: http.Header{"X-Tenant": {"batch"}}}, f.now)
	culprit.RequestBody([]byte(`{"model":"m","input":"`+strings.Repeat("word ", 40_000)+`"}`), 0)
	f.now = f.now.Add(3 * time.Second)
	flow(100)
	for _, x := range victims {
		f.finish(x, 200)
	}
	f.expect(map[string]float64{
		missed: 2, "slo_misses_total": 2, "slo_requests_total objective=gap result=missed tenant=chat": 2, "goodput_tokens_total": 20,
		"prefill_interference_seconds_total tenant=chat": 0,
	})
	if lost := f.sum("prefill_interference_seconds_total tenant=batch"); !(lost > 5.9 && lost <= 6) {
		t.Errorf("two streams that stood still for 3 s lost %v s to the batch", lost)
	}
}

func TestAHangShowsInTheGauges(t *testing.T) {
	f := newFixture(t, Config{})
	f.expect(map[string]float64{"no_progress_seconds": 0, "no_progress_requests": 0})
	f.stream(call{}, 5, time.Millisecond)
	for range 2 {
		x := f.begin(call{})
		f.now = f.now.Add(time.Minute)
		x.End(context.Canceled, f.now)
	}
	f.expect(map[string]float64{"no_progress_seconds upstream=u": 120, "no_progress_requests upstream=u": 2, "slo_misses_total objective=ttft cause=engine": 2})
	f.stream(call{}, 5, time.Millisecond)
	f.expect(map[string]float64{"no_progress_seconds": 0, "no_progress_requests": 0})
}
