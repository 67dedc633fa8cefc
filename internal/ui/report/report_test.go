package report

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
	"github.com/tpsproxy/tpsproxy/meter"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func at(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }

func step(concurrency, from, to int) analysis.Step {
	return analysis.Step{Concurrency: concurrency, Window: analysis.Window{From: at(from), To: at(to)}}
}

// hold adds three rounds of 10 s, with so many streams at one speed.
func hold(records *analysis.Dataset, from, streams int, speed float64, changes ...func(*meter.Record)) *analysis.Dataset {
	for i := range 3 * streams {
		r := meter.Record{
			V: 1, Time: at(from + i/streams*10), Upstream: "gpu", Model: "m", Outcome: meter.OutcomeOK, Streamed: true,
			InputTokens: new(1000), OutputTokens: new(int(10 * speed)), TTFTSeconds: new(0.2), DurationSeconds: 10, OutputTPS: &speed,
			Concurrency: new(float64(streams)),
		}
		for _, change := range changes {
			change(&r)
		}
		records.Add(&r)
	}
	return records
}

// ramp has aggregates of 50, 160, 240 and 240.
func ramp(records *analysis.Dataset, changes ...func(*meter.Record)) *analysis.Dataset {
	hold(records, 0, 1, 50, changes...)
	hold(records, 100, 4, 40, changes...)
	hold(records, 200, 8, 30, changes...)
	return hold(records, 300, 16, 15, changes...)
}

func named(model string) func(*meter.Record) { return func(r *meter.Record) { r.Model = model } }

func mustReport(t *testing.T, records *analysis.Dataset, o analysis.Options) *Report {
	t.Helper()
	r, err := New(records, o)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func fromFiles(paths []string, stdin io.Reader, o analysis.Options, status *terminal.StatusLine) (*Report, error) {
	return (&Config{Files: paths, Stdin: stdin, Options: o}).build(status)
}

func written(t *testing.T, r *Report, f Format) string {
	t.Helper()
	var b strings.Builder
	if err := r.Write(&b, f); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

// requireWords ignores how the text is spaced and wrapped.
func requireWords(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

func aggregates(g *Group) (all []float64) {
	for _, l := range g.ByConcurrency {
		all = append(all, l.AggregateTPS)
	}
	return all
}

func TestEveryFormatGivesTheFiguresWorkedOutByHand(t *testing.T) {
	r := mustReport(t, ramp(new(analysis.Dataset)), analysis.Options{TargetTPS: 35, MemoryGBPerS: 2039, ModelGB: 140})
	r.Note = "one card"

	type spread struct{ P5, P50, P95, P99 float64 }
	var got struct {
		Groups []struct {
			Upstream, Model string
			Requests        int
			QPS             float64
			Aggregate       float64 `json:"aggregate_tps"`
			Ceiling         float64 `json:"ceiling_tps"`
			Capacity        float64 `json:"capacity_tps"`
			Speed           spread  `json:"output_tps"`
			TTFT            spread  `json:"ttft_s"`
			Curve           []struct {
				Concurrency int
				Aggregate   float64 `json:"aggregate_tps"`
				Speed       spread  `json:"output_tps"`
			} `json:"by_concurrency"`
		}
	}
	if err := json.Unmarshal([]byte(written(t, r, JSON)), &got); err != nil {
		t.Fatal(err)
	}
	// 87 requests and 20,700 tokens in 330 s.
	if g := got.Groups[0]; g.Upstream != "gpu" || g.Model != "m" || g.Requests != 87 || g.QPS != 0.263636 || g.Aggregate != 62.7273 ||
		g.Ceiling != 14.5643 || g.Capacity != 160 || g.Speed != (spread{15, 15, 40, 50}) || g.TTFT.P99 != 0.2 ||
		len(g.Curve) != 4 || g.Curve[2].Concurrency != 8 || g.Curve[2].Aggregate != 240 || g.Curve[2].Speed.P5 != 30 {
		t.Errorf("got %+v", g)
	}
	for _, f := range []Format{Text, HTML} {
		requireWords(t, written(t, r, f), "one card", "m on gpu", "62.7 output tokens/s", "19.1 output tokens/s in replies that met",
			"326 with input. Warning", "at concurrency 8, with 240 tokens/s", "160 tokens/s per instance, at concurrency 4",
			"14.6 tokens/s per stream", "P50 reached 103%", "over the ceiling", "72 of 87 (82.8%) missed 35 tokens/s")
	}
	requireWords(t, written(t, r, Text), "8 24 0 240 30.0 30.0 200 ms 200 ms missed")
	if n := strings.Count(written(t, r, HTML), "<svg"); n != 9 {
		t.Errorf("%d charts", n)
	}
}

func TestWhatIsUnknownIsNullAndSaysWhy(t *testing.T) {
	r, err := read(`{"output_tps":12}` + "\n" + `{"model":"e","endpoint":"embeddings","time":"2026-03-01T12:00:00Z","duration_s":2}`)
	if err != nil {
		t.Fatal(err)
	}
	if e, bare := r.Groups[0], r.Groups[1]; *e.QPS != 0.5 || e.AggregateTPS != nil || bare.OutputTPS.P50 != 12 || bare.QPS != nil {
		t.Errorf("got %s", written(t, r, JSON))
	}
	requireWords(t, written(t, r, JSON), `"capacity_tps": null`, `"ceiling_tps": null`, `"ttft_s": null`, `"by_concurrency": []`)
	requireWords(t, written(t, r, HTML), "not shown: no timed request gave output", "1 request with no time")
	requireWords(t, written(t, mustReport(t, hold(new(analysis.Dataset), 0, 4, 40), analysis.Options{}), Text), "Capacity not shown: it takes enough requests at two")
}

func TestInstancesAddUpButTheCurveIsOfOne(t *testing.T) {
	g := mustReport(t, ramp(ramp(new(analysis.Dataset)), func(r *meter.Record) { r.Instance = "second" }), analysis.Options{}).Groups[0]
	if g.Instances != 2 || *g.AggregateTPS != 125.455 {
		t.Errorf("%d instances with an aggregate of %v, want 2 with 125.455", g.Instances, *g.AggregateTPS)
	}
	if want := []float64{50, 160, 240, 240}; *g.CapacityTPS != 240 || !slices.Equal(aggregates(g), want) {
		t.Errorf("capacity %v on the curve %v, want 240 on %v", *g.CapacityTPS, aggregates(g), want)
	}
}

func TestWindows(t *testing.T) {
	records := ramp(new(analysis.Dataset))
	for name, c := range map[string]struct {
		options   analysis.Options
		requests  int
		aggregate float64
	}{
		"warm-up":         {analysis.Options{Warmup: 300 * time.Second}, 48, 240},
		"since and until": {analysis.Options{Since: at(100), Until: at(200)}, 12, 160},
		"warm-up after":   {analysis.Options{Since: at(50), Until: at(200), Warmup: 10 * time.Second}, 8, 160},
		"steps":           {analysis.Options{Steps: []analysis.Step{step(4, 110, 130), step(8, 210, 230)}}, 24, 200},
	} {
		r := mustReport(t, records, c.options)
		if g := r.Groups[0]; g.Requests != c.requests || r.LeftOut != 87-c.requests || *g.AggregateTPS != c.aggregate {
			t.Errorf("%s: %d requests, %d left out, aggregate %v", name, g.Requests, r.LeftOut, *g.AggregateTPS)
		}
	}
	if _, err := New(records, analysis.Options{Warmup: time.Hour}); !errors.Is(err, analysis.ErrNoRecords) || !strings.Contains(err.Error(), "12:05:30Z") {
		t.Errorf("an empty window: %v", err)
	}
	if _, err := New(records, analysis.Options{Steps: []analysis.Step{step(4, 1, 1)}}); err == nil {
		t.Error("a step of no length was accepted")
	}
}

func TestColdStartsAreSetApart(t *testing.T) {
	records := hold(new(analysis.Dataset), 0, 1, 5, func(r *meter.Record) { r.LoadSeconds, r.TTFTSeconds = new(0.3), new(9.0) })
	hold(records, 30, 1, 50, func(r *meter.Record) { r.LoadSeconds = new(0.005) })
	g := mustReport(t, records, analysis.Options{}).Groups[0]
	if g.Requests != 6 || g.ColdStarts.Requests != 3 || g.ColdStarts.TTFT.P50 != 9 || g.TTFT.P99 != 0.2 || aggregates(g)[0] != 50 {
		t.Errorf("%d requests, %d cold with TTFT %+v, the rest with %+v, curve %v", g.Requests, g.ColdStarts.Requests, g.ColdStarts.TTFT, g.TTFT, aggregates(g))
	}
	if g := mustReport(t, records, analysis.Options{ColdStart: time.Second}).Groups[0]; g.ColdStarts != nil {
		t.Errorf("under the threshold: %+v", g.ColdStarts)
	}
}

func TestNamesStayInert(t *testing.T) {
	const name = "<img src=x>\x1b[2J\u009b\u202e\r"
	records := ramp(new(analysis.Dataset), func(r *meter.Record) { r.Model, r.Upstream = name, name })
	r := mustReport(t, records, analysis.Options{})
	r.Note = name
	r.Compare(mustReport(t, hold(records, 0, 1, 5, named(name+"2")), analysis.Options{}), nil)
	for _, f := range []Format{Text, JSON, HTML} {
		if out := written(t, r, f); strings.ContainsAny(out, "\x1b\u009b\u202e\r") || f != Text && strings.Contains(out, "<img") {
			t.Errorf("as %s: %q", f, out)
		}
	}
	requireWords(t, written(t, r, Text), `<img src=x>\x1b[2J\u009b\u202e\r`)
	var back Report
	if err := json.Unmarshal([]byte(written(t, r, JSON)), &back); err != nil || back.Groups[0].Model != name {
		t.Errorf("JSON must keep the name exact: %v, %+v", err, back.Groups)
	}
}

func TestCompare(t *testing.T) {
	run := func(streams int, speed float64, changes ...func(*meter.Record)) *analysis.Dataset {
		return hold(new(analysis.Dataset), 0, streams, speed, changes...)
	}
	for name, c := range map[string]struct {
		current        *analysis.Dataset
		failure, words string
	}{
		"at the limit": {run(4, 45), "", "Speed P50, tokens/s 50.0 45.0 -10.0%"},
		"past it":      {run(4, 44), "output_tps.p50 of m went from 50.0 to 44.0", "regressed -12.0%"},
		"faster":       {run(4, 58), "", "+16.0%"},
		"later":        {run(4, 50, func(r *meter.Record) { r.TTFTSeconds = new(0.3) }), "ttft_s.p50", "200 ms 300 ms"},
		"failing":      {run(4, 50, func(r *meter.Record) { r.Outcome = meter.OutcomeTruncated }), "served_share", "100% 0%"},
		"no speed":     {run(4, 50, func(r *meter.Record) { r.OutputTPS = nil }), "output_tps.p50", "regressed"},
		"less load":    {run(1, 50), "", "concurrency differs (P50 1 against 4"},
		"long prompts": {run(4, 50, func(r *meter.Record) { r.InputTokens = new(4000) }), "", "prompt sizes differ"},
		"moved":        {run(4, 40, func(r *meter.Record) { r.Upstream = "new" }), "output_tps.p50", "the baseline is m on gpu"},
		"renamed":      {run(4, 40, named("q4")), "output_tps.p50 of q4", "q4 on gpu against the baseline"},
		"one more":     {hold(run(4, 50), 100, 1, 5, named("new")), "", "new on gpu is not in the baseline"},
		"no match":     {hold(run(4, 50, named("a")), 100, 1, 5, named("b")), "nothing could be compared", "m on gpu is only in the baseline"},
	} {
		t.Run(name, func(t *testing.T) {
			r, baseline := mustReport(t, c.current, analysis.Options{}), mustReport(t, run(4, 50), analysis.Options{})
			r.Compare(baseline, new(0.1))
			if err := r.Comparison.Err(); (err != nil) != (c.failure != "") || err != nil && !strings.Contains(err.Error(), c.failure) {
				t.Errorf("got %v, want %q", err, c.failure)
			}
			requireWords(t, written(t, r, Text), c.words)
			if r.Compare(baseline, nil); r.Comparison.Err() != nil {
				t.Errorf("with no limit: %v", r.Comparison.Err())
			}
		})
	}
}

func TestALevelWithManyFailuresIsNoCapacity(t *testing.T) {
	records := hold(hold(new(analysis.Dataset), 0, 1, 50), 100, 4, 40)
	n := 0
	hold(records, 200, 8, 30, func(r *meter.Record) {
		if n++; n%8 == 0 {
			r.Outcome = meter.OutcomeUpstreamError
		}
	})
	requireWords(t, written(t, mustReport(t, records, analysis.Options{}), Text), "8 24 3 210 30.0 30.0 200 ms 200 ms failing",
		"Capacity 160 tokens/s per instance, at concurrency 4; over 5% of requests failed at a higher concurrency")
}

func TestP5IsRedExactlyWhenTheObjectiveIsMissed(t *testing.T) {
	// P5 is given to six digits, at which it equals the target.
	r := mustReport(t, hold(new(analysis.Dataset), 0, 1, 9.999998), analysis.Options{})
	requireWords(t, written(t, r, HTML), `<dt>Speed P5</dt><dd><b class="bad">10.0</b>`, "3 of 3 (100%) missed 10 tokens/s")
}
