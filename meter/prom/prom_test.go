package prom

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"

	"github.com/tpsproxy/tpsproxy/internal/common/overload"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A fixture is a collector of one meter, on a clock that the test moves.
type fixture struct {
	t testing.TB
	*Collector
	meter     *meter.Meter
	now       time.Time
	records   []*meter.Record
	targetGap time.Duration
}

func newFixture(t testing.TB, cfg Config) *fixture {
	f := &fixture{t: t, now: time.Unix(1_800_000_000, 0)}
	cfg.Now = func() time.Time { return f.now }
	var err error
	if f.Collector, err = New(cfg); err != nil {
		t.Fatal(err)
	}
	f.meter = meter.New(meter.Config{
		Upstream: "u", LabelHeaders: map[string]string{"tenant": "X-Tenant"},
		Targets: func(string) meter.Targets { return meter.Targets{Gap: f.targetGap} },
	})
	f.Watch(f.meter)
	f.meter.Observe(meter.Observer{Record: func(r *meter.Record) { f.records = append(f.records, r) }})
	return f
}

type call struct {
	path, model string
	status      int
	header      http.Header
}

func (f *fixture) begin(c call) *meter.Exchange {
	x := f.meter.Begin(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: cmp.Or(c.path, "/v1/chat/completions")}, Header: c.header}, f.now)
	x.RequestBody([]byte(`{"stream":true,"model":"`+cmp.Or(c.model, "m")+`"}`), 0)
	x.ReplyHeader(cmp.Or(c.status, 200), http.Header{"Content-Type": {"text/event-stream"}}, f.now)
	return x
}

func (f *fixture) emit(x *meter.Exchange, model string, tokens int, gap time.Duration) {
	for range tokens {
		f.now = f.now.Add(gap)
		x.ReplyBody([]byte(`data: {"id":"r1","model":"`+model+`","choices":[{"delta":{"content":"word"}}]}`+"\n\n"), f.now)
	}
}

func (f *fixture) finish(x *meter.Exchange, tokens int) {
	x.ReplyBody(fmt.Appendf(nil, `data: {"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":600,"completion_tokens":%d,`+
		`"prompt_tokens_details":{"cached_tokens":100}}}`+"\n\n", tokens), f.now)
	x.End(nil, f.now)
}

func (f *fixture) stream(c call, tokens int, gap time.Duration) {
	x := f.begin(c)
	f.emit(x, cmp.Or(c.model, "m"), tokens, gap)
	f.finish(x, tokens)
}

// find returns the series whose name and labels contain all the given texts.
func (f *fixture) find(name string, labels ...string) (found []*dto.Metric) {
	f.t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(f.Collector)
	families, err := registry.Gather()
	if err != nil {
		f.t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			lacks := func(want string) bool {
				return !slices.ContainsFunc(m.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName()+"="+l.GetValue() == want })
			}
			if (name == "" || family.GetName() == "tpsproxy_"+name) && !slices.ContainsFunc(labels, lacks) {
				found = append(found, m)
			}
		}
	}
	return found
}

// sum adds up values, or histograms' counts. It is NaN if there is no series.
func (f *fixture) sum(query string) (sum float64) {
	f.t.Helper()
	words := strings.Fields(query)
	found := f.find(words[0], words[1:]...)
	if len(found) == 0 {
		return math.NaN()
	}
	for _, m := range found {
		sum += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
	}
	return sum
}

func (f *fixture) expect(wants map[string]float64) {
	f.t.Helper()
	for query, want := range wants {
		if got := f.sum(query); !(math.Abs(got-want) < 1e-6) {
			f.t.Errorf("%s is %v, want %v", query, got, want)
		}
	}
}

func (f *fixture) classicSeries(labels ...string) (n int) {
	for _, m := range f.find("", labels...) {
		if n++; m.GetHistogram() != nil {
			n += len(m.GetHistogram().GetBucket()) + 2 // +Inf, and a sum beside the count
		}
	}
	return n
}

func TestFinishedRequests(t *testing.T) {
	f := newFixture(t, Config{Labels: []string{"tenant"}, CapacityTPS: map[string]float64{"u": 900}})
	f.stream(call{header: http.Header{"X-Tenant": {"a"}}}, 50, 20*time.Millisecond)
	f.stream(call{header: http.Header{"X-Stainless-Retry-Count": {"1"}}}, 10, time.Second)
	f.begin(call{status: 429}).End(nil, f.now)
	f.begin(call{path: "/health"}).End(nil, f.now)
	gone := f.begin(call{})
	f.emit(gone, "m", 2, time.Millisecond)
	gone.End(context.Canceled, f.now)

	f.expect(map[string]float64{
		"output_tokens_total model=m upstream=u": 62, "output_tokens_total tenant=a": 50, "goodput_tokens_total": 50,
		"input_tokens_total": 1200, "cached_input_tokens_total": 200, "reasoning_tokens_total": 0,
		"requests_total endpoint=chat outcome=ok code=200": 2, "requests_total model=m outcome=client_error code=429": 1,
		"requests_total endpoint=other model=unknown": 1, "requests_total outcome=client_abort": 1,
		"slo_requests_total objective=output_tps result=met": 1, "slo_requests_total objective=output_tps result=missed": 1,
		"slo_requests_total objective=ttft result=met": 3, "client_retries_total": 1, "estimated_requests_total": 1,
		"no_rate_total reason=too_short": 1, "no_rate_total reason=no_output": 1,
		"output_tokens_per_second rate_source=observed": 2, "time_per_output_token_seconds": 2, "time_to_first_token_seconds": 3,
		"inter_token_latency_seconds": 49 + 9 + 1, "prompt_tokens_per_second prompt_rate_source=ttft": 2, "request_duration_seconds": 4,
		"output_tokens_per_second_by_input input_size=2048": 2, "output_tokens_per_second_by_concurrency concurrency=1": 2,
		"request_input_tokens": 2, "request_output_tokens": 3, "requests_in_flight": 0, "meter_errors_total": 0,
		"capacity_tokens_per_second upstream=u": 900, "target_output_tokens_per_second model=m": 10, "target_time_to_first_token_seconds model=m": 2,
	})
	t.Run("lint", func(t *testing.T) {
		if problems, err := testutil.CollectAndLint(f.Collector); len(problems) > 0 || err != nil {
			t.Errorf("the problems are %v, and the error %v", problems, err)
		}
	})
}

func TestRunningRequests(t *testing.T) {
	f := newFixture(t, Config{})
	running := f.begin(call{})
	f.emit(running, "m", 1, 0)
	f.begin(call{})
	f.emit(running, "m", 199, 25*time.Millisecond)
	f.expect(map[string]float64{
		"output_tokens_total model=m": 200, "aggregate_output_tokens_per_second model=m": 20, "longest_wait_seconds model=m": 4.975,
		"requests_in_flight model=m state=streaming": 1, "requests_in_flight model=m state=waiting": 1,
		// These are there at zero before the first request ends.
		"requests_total model=m outcome=ok": 0, "slo_requests_total model=m result=missed": 0, "output_tokens_per_second model=m": 0,
	})
	f.emit(running, "m", 800, 12500*time.Microsecond)
	if got := f.sum("aggregate_output_tokens_per_second"); !(math.Abs(got-80) <= .2) {
		t.Errorf("400 tokens every 5 s is an aggregate of %v, want 80", got)
	}
	f.now = f.now.Add(16 * time.Second)
	f.expect(map[string]float64{"aggregate_output_tokens_per_second": 0, "requests_in_flight state=stalled": 1})
}

func TestTenStreamsAt35(t *testing.T) {
	f := newFixture(t, Config{})
	var streams []*meter.Exchange
	for range 10 {
		streams = append(streams, f.begin(call{}))
	}
	for range 35 * 12 {
		f.now = f.now.Add(time.Second / 35)
		for _, x := range streams {
			f.emit(x, "m", 1, 0)
		}
	}
	if got := f.sum("aggregate_output_tokens_per_second"); !(math.Abs(got-350) <= 1.5) {
		t.Errorf("the aggregate is %v, want 350", got)
	}
}

func TestTheOutputCounterNeverFallsAndSettles(t *testing.T) {
	for seed := range uint64(4) {
		f, random, last := newFixture(t, Config{}), rand.New(rand.NewPCG(seed, 0)), 0.0
		var open []*meter.Exchange
		for range 150 {
			switch i := random.IntN(len(open) + 1); {
			case i == len(open):
				open = append(open, f.begin(call{}))
			case random.IntN(3) > 0:
				f.emit(open[i], "m", random.IntN(20), time.Millisecond)
			case random.IntN(4) > 0:
				f.finish(open[i], random.IntN(30)) // often fewer than its events
				open = slices.Delete(open, i, i+1)
			default:
				open[i].End(context.Canceled, f.now)
				open = slices.Delete(open, i, i+1)
			}
			now := f.sum("output_tokens_total")
			if now < last {
				t.Fatalf("seed %d: the counter fell from %v to %v", seed, last, now)
			}
			last = now
		}
		for _, x := range open {
			f.finish(x, 1)
		}
		f.stream(call{}, 1000, 0) // enough to set any excess against
		total := 0.0
		for _, r := range f.records {
			total += float64(tokens(r.OutputTokens))
		}
		f.expect(map[string]float64{"output_tokens_total": total})
	}
}

func TestTheSeriesBudget(t *testing.T) {
	f := newFixture(t, Config{})
	f.targetGap = time.Second
	f.stream(call{}, 50, time.Millisecond)
	for _, path := range []string{"/chat/completions", "/v1/completions", "/responses", "/messages", "/embeddings", "/completion", "/api/chat"} {
		for status := 200; status < 600; status++ {
			for _, cause := range []error{nil, context.Canceled, http.ErrServerClosed, http.ErrAbortHandler, overload.Err} {
				f.begin(call{path: path, status: status}).End(cause, f.now)
			}
		}
	}
	if n := f.classicSeries("model=m"); n > 420 || n < 300 {
		t.Errorf("one model has %d series, want 300 to 420", n)
	}
	f.expect(map[string]float64{"requests_total": 1 + 7*400*5})
}

func TestTheFirstProxyErrorIsAnIncrease(t *testing.T) {
	f := newFixture(t, Config{Labels: []string{"tenant"}})
	f.stream(call{}, 5, 0) // from here on, the model's name is known
	header := http.Header{"X-Tenant": {"a"}}
	f.stream(call{header: header}, 5, 0)
	const refused = "requests_total outcome=proxy_error code=503 "
	unread, read, other := refused+"endpoint=chat tenant=a model=unknown", refused+"endpoint=chat tenant=a model=m", refused+"endpoint=other"
	f.expect(map[string]float64{unread: 0, read: 0, other: 0})

	f.begin(call{header: header, status: 503}).End(overload.Err, f.now)
	for _, r := range []*http.Request{
		{Method: http.MethodPost, URL: &url.URL{Path: "/v1/chat/completions"}, Header: header},
		{Method: http.MethodGet, URL: &url.URL{Path: "/"}},
	} {
		x := f.meter.Begin(r, f.now)
		x.ReplyHeader(503, nil, f.now)
		x.End(overload.Err, f.now)
	}
	f.expect(map[string]float64{unread: 1, read: 1, other: 1, "requests_total outcome=upstream_error": 0})
}

func TestJunkIsBounded(t *testing.T) {
	f := newFixture(t, Config{MaxModels: 5, Labels: []string{"tenant"}})
	known := call{header: http.Header{"X-Tenant": {"real"}}}
	f.stream(known, 5, 0)
	f.begin(call{status: 404, model: "?", header: http.Header{"X-Tenant": {"other"}}}).End(nil, f.now) // not a second "other"
	for i := range 10_000 {
		junk := fmt.Sprint(i, "\xff", strings.Repeat("世", i%200))
		header := http.Header{"X-Tenant": {junk}}
		f.stream(call{model: junk, header: header}, 1, 0) // a server that repeats any name
		f.begin(call{model: "?" + junk, status: 404, header: header}).End(nil, f.now)
		f.begin(call{path: "/" + junk, status: 404}).End(nil, f.now)
	}
	f.stream(known, 5, 0)
	f.expect(map[string]float64{"output_tokens_total model=m tenant=real": 10, "output_tokens_total model=other": 9996, "requests_total": 30_003})
	if models := len(f.find("longest_wait_seconds")); models != 5+2 {
		t.Errorf("%d models, want 5, other and unknown", models)
	}
	if series := f.classicSeries(); series > 4200 {
		t.Errorf("%d series, want at most 4200", series)
	}
	if tenants := len(f.find("output_tokens_total", "model=unknown")); tenants != 50+1 {
		t.Errorf("%d tenants, want 50 and none", tenants)
	}

	f.now = f.now.Add(2 * time.Hour)
	f.stream(known, 5, 0)
	f.now = f.now.Add(2 * time.Hour)
	f.stream(call{model: "new", header: http.Header{"X-Tenant": {"new"}}}, 7, 0)
	f.expect(map[string]float64{"output_tokens_total model=new tenant=new": 7, "output_tokens_total model=m tenant=real": 15})
	if models := len(f.find("longest_wait_seconds")); models != 2+2 {
		t.Errorf("%d models after the junk went idle, want 2, other and unknown", models)
	}
}

func TestAQuantileReadsWithinTenPercent(t *testing.T) {
	for _, bound := range []float64{5, 10, 20, 40, 50, 100} {
		if !slices.Contains(speedBounds, bound) {
			t.Errorf("no bound at %v", bound)
		}
	}
	// A quantile is read from inside the bucket that holds the true one.
	for i := sort.SearchFloat64s(speedBounds, 5); speedBounds[i] <= 500; i++ {
		if speedBounds[i]/speedBounds[i-1] > 1.1+1e-9 {
			t.Errorf("the bucket from %v to %v is too wide", speedBounds[i-1], speedBounds[i])
		}
	}
}

func TestNativeBucketsAreWithinThreePercent(t *testing.T) {
	f := newFixture(t, Config{})
	f.stream(call{}, 50, 20*time.Millisecond)
	schema := f.find("output_tokens_per_second", "rate_source=observed", "model=m")[0].GetHistogram().GetSchema()
	if factor := math.Pow(2, math.Pow(2, -float64(schema))); factor > 1.03 {
		t.Errorf("native buckets grow by %v, want at most 1.03", factor)
	}
}

func TestExemplars(t *testing.T) {
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	for id, want := range map[string]string{"r1": "id=r1 trace_id=" + trace, strings.Repeat("x", 200): "trace_id=" + trace} {
		f := newFixture(t, Config{})
		x := f.begin(call{header: http.Header{"Traceparent": {"00-" + trace + "-00f067aa0ba902b7-01"}}})
		x.ReplyBody([]byte(`data: {"id":"`+id+`","model":"m","choices":[{"delta":{"content":"word"}}]}`+"\n\n"), f.now)
		f.emit(x, "m", 9, 250*time.Millisecond)
		f.finish(x, 10)
		var got []string
		bucket := f.find("output_tokens_per_second", "rate_source=observed", "model=m")[0].GetHistogram().GetBucket()[sort.SearchFloat64s(speedBounds, 4)]
		for _, l := range bucket.GetExemplar().GetLabel() {
			got = append(got, l.GetName()+"="+l.GetValue())
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("the exemplar is %q, want %s", got, want)
		}
	}
}

func TestBadLabels(t *testing.T) {
	for want, labels := range map[string][]string{"at most 2": {"a", "b", "c"}, "built-in": {"model"}, "not a label": {"a-b"}, "twice": {"a", "a"}} {
		if _, err := New(Config{Labels: labels}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", labels, err, want)
		}
	}
}
