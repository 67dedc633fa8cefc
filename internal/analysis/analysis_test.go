package analysis

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/tpsproxy/tpsproxy/meter"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

// request is a stream that gives its tokens evenly from start to end.
func request(start, end float64, tokens int, changes ...func(*meter.Record)) *Sample {
	r := meter.Record{
		Time: at(start), DurationSeconds: end - start, Outcome: meter.OutcomeOK, Streamed: true,
		OutputTokens: &tokens, OutputTPS: new(float64(tokens) / (end - start)),
	}
	for _, change := range changes {
		change(&r)
	}
	return new(SampleOf(&r))
}

func ended(o meter.Outcome) func(*meter.Record) { return func(r *meter.Record) { r.Outcome = o } }
func waited(s float64) func(*meter.Record)      { return func(r *meter.Record) { r.TTFTSeconds = &s } }
func prompt(n int) func(*meter.Record)          { return func(r *meter.Record) { r.InputTokens = &n } }

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance*math.Abs(want)) {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestSampleIsCompact(t *testing.T) {
	if size := unsafe.Sizeof(Sample{}); size > 80 {
		t.Errorf("a sample takes %d bytes", size)
	}
}

func TestSpreadByHand(t *testing.T) {
	upTo := func(n int) (values []float32) {
		for v := n; v > 0; v-- {
			values = append(values, float32(v))
		}
		return values
	}
	for _, c := range []struct {
		values []float32
		want   *Percentiles
	}{
		{nil, nil},
		{[]float32{0.4}, &Percentiles{1, 0.4, 0.4, 0.4, 0.4, 0.4}},
		{[]float32{40, 20}, &Percentiles{2, 20, 30, 40, 40, 30}},
		{[]float32{9, 0, 3}, &Percentiles{3, 0, 3, 9, 9, 4}},
		{upTo(19), &Percentiles{19, 1, 10, 19, 19, 10}},
		{upTo(20), &Percentiles{20, 2, 10.5, 19, 20, 10.5}},
		{upTo(1000), &Percentiles{1000, 51, 500.5, 950, 990, 500.5}},
	} {
		if got := PercentilesOfValues(c.values); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%d values: got %+v, want %+v", len(c.values), got, c.want)
		}
	}
}

func TestSpreadAgreesWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 300 {
		values, distinct := make([]float32, 1+random.IntN(2000)), 1+random.IntN(1<<random.IntN(14))
		for i := range values {
			values[i] = float32(random.IntN(distinct))
		}
		sorted, n := slices.Sorted(slices.Values(values)), len(values)
		want := []float32{sorted[n*5/100], (sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[(n*95+99)/100-1], sorted[(n*99+99)/100-1]}
		s := PercentilesOfValues(values)
		if got := []float32{float32(s.P5), float32(s.P50), float32(s.P95), float32(s.P99)}; !slices.Equal(got, want) {
			t.Fatalf("%d values: got %v, want %v", n, got, want)
		}
	}
}

func TestP5IsUnderTargetExactlyWhenOverFivePercentMiss(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	met := 0
	for range 500 {
		var samples []*Sample
		misses := 0
		for range 1 + random.IntN(120) {
			tokens := 8 + random.IntN(40)
			if samples = append(samples, request(0, 1, tokens)); tokens < 10 {
				misses++
			}
		}
		want := float64(misses)/float64(len(samples)) <= 0.05
		if p5 := PercentilesOf(samples, Speed).P5; p5 >= 10 != want || (Targets{}).JudgeSpeed(samples).Met() != want {
			t.Fatalf("%d of %d missed, and P5 is %v", misses, len(samples), p5)
		}
		if want {
			met++
		}
	}
	if met < 100 || met > 400 {
		t.Errorf("%d of 500 met the target, so one side was hardly tried", met)
	}
}

func TestThroughputByHand(t *testing.T) {
	got := ThroughputOf([]*Sample{
		request(1, 3, 100, prompt(1000)),
		request(0, 4, 200, prompt(500)),
		request(2, 5, 15),              // 5 tokens a second
		request(1, 4, 45, waited(2.5)), // late
		request(1, 2, 40, ended(meter.OutcomeClientAbort)),
		request(0, 99, 9999, func(r *meter.Record) { r.Time = time.Time{} }),
	}, Targets{})
	want := Throughput{Seconds: 5, AggregateTPS: new(80.0), QPS: new(1.0), GoodputTPS: new(60.0), TotalTPS: new(380.0)}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v s, aggregate %v, QPS %v, goodput %v, total %v", got.Seconds, *got.AggregateTPS, *got.QPS, *got.GoodputTPS, *got.TotalTPS)
	}
}

func TestTargetsComeFromTheCallerThenTheRecordThenTheDefault(t *testing.T) {
	own := request(0, 1, 30, func(r *meter.Record) { r.TargetTPS, r.TargetTTFTSeconds, r.TargetGapSeconds = 50, 0.5, 3 })
	for _, c := range []struct{ got, want Targets }{
		{Targets{TPS: 25, Gap: 1}.For(own), Targets{TPS: 25, TTFT: 0.5, Gap: 1}},
		{Targets{}.For(own), Targets{TPS: 50, TTFT: 0.5, Gap: 3}},
		{Targets{}.For(request(0, 1, 30)), Targets{TPS: 10, TTFT: 2, Gap: 0}},
	} {
		if c.got != c.want {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
}

func TestTallyByHand(t *testing.T) {
	retry := func(r *meter.Record) { r.Retry = new(1) }
	gaveUp := func(r *meter.Record) {
		r.Outcome, r.OutputTPS, r.NoRate = meter.OutcomeClientAbort, nil, meter.NoRateNoOutput
	}
	got := CountsOf([]*Sample{
		request(0, 1, 5, retry, waited(0.1)),
		request(0, 1, 50, waited(0.1), prompt(400), func(r *meter.Record) { r.CachedTokens, r.Retry = new(100), new(0) }),
		request(0, 1, 2, prompt(9000), func(r *meter.Record) { r.NoRate, r.RateSource = meter.NoRateSlowClient, meter.RateEngine }),
		request(0, 3, 0, gaveUp), // past the target
		request(0, 1, 0, gaveUp),
		request(0, 1, 20, ended(meter.OutcomeTruncated), func(r *meter.Record) { r.TokenSource = meter.TokensEstimated }),
	}, Targets{})
	want := Counts{
		Requests: 6, Outcomes: map[meter.Outcome]int{"ok": 3, "client_abort": 2, "truncated": 1}, Failed: 1, Abandoned: 1, Streamed: 6,
		NoRate: map[meter.NoRate]int{"slow_client": 1, "no_output": 2}, Estimated: 1, EngineTimed: 1, CachedShare: new(0.25),
		SpeedObjective: Objective{3, 1}, TTFTObjective: Objective{3, 1}, Slow: Retries{2, 1}, Rest: Retries{4, 0},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAProxyErrorIsAFailureButNotTheEngines(t *testing.T) {
	samples := []*Sample{request(0, 9, 50), request(0, 9, 0, func(r *meter.Record) {
		r.Outcome, r.OutputTPS, r.NoRate = meter.OutcomeProxyError, nil, meter.NoRateNoOutput
	})}
	if got := CountsOf(samples, Targets{}); got.Failed != 1 || got.Outcomes["proxy_error"] != 1 || got.TTFTObjective != (Objective{}) {
		t.Errorf("got %+v, want one failure and no TTFT verdict", got)
	}
	var got []EngineTime
	AttributeEngineTime(samples, func(_ *Sample, share EngineTime) { got = append(got, share) })
	if want := []EngineTime{{Concurrency: 1, Seconds: 9}}; !reflect.DeepEqual(got, want) {
		t.Errorf("the engine's time is %+v, want %+v", got, want)
	}
}

func TestSpeedsKeepSourcesAndSizesApart(t *testing.T) {
	timed := func(source meter.PromptRateSource, rate float64) func(*meter.Record) {
		return func(r *meter.Record) { r.PromptTPS, r.PromptRateSource = &rate, source }
	}
	got := SpeedsOf([]*Sample{
		request(0, 1, 80, prompt(512), timed(meter.PromptRateEngine, 1000)),
		request(0, 1, 60, prompt(513), timed(meter.PromptRateEngine, 3000)),
		request(0, 1, 10, prompt(40000), timed(meter.PromptRateApparent, 90000), ended(meter.OutcomeClientAbort)),
	})
	if p := got.PromptTPS; len(p) != 2 || p[0].Source != "engine" || p[0].P50 != 2000 || p[1].Source != "apparent" || p[1].P50 != 90000 {
		t.Errorf("prompt speeds: %+v", p)
	}
	var classes [][2]float64
	for _, c := range got.ByInput {
		classes = append(classes, [2]float64{float64(c.From), c.OutputTPS.P50})
	}
	if want := [][2]float64{{0, 80}, {513, 60}, {32769, 10}}; !slices.Equal(classes, want) {
		t.Errorf("by input: %v, want %v", classes, want)
	}
	if got.OutputTPS.P5 != 10 || got.OutputTokens.P5 != 60 {
		t.Errorf("an aborted stream counts for speed but not for length: got %v and %v", got.OutputTPS.P5, got.OutputTokens.P5)
	}
}

func TestSlicesShareTokensProRata(t *testing.T) {
	cut := Window{at(0), at(4)}.Split(4)
	samples := []*Sample{request(0, 3.5, 100, waited(1)), request(-1, 0.5, 30), request(9, 10, 500)}
	if got, want := cut.Aggregates(samples, []TokenSpan{NewTokenSpan(at(3), at(3), 7)}), []float64{10, 40, 47, 20}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if s := cut.Percentiles(samples, Speed); s[0].P50 != 20 || s[1] != nil || s[2] != nil || s[3].Count != 1 {
		t.Errorf("spreads by the end of each request: %+v", s)
	}
}
