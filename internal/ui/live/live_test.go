package live

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

// A fixture is a page on a real meter, at a time that the test sets.
type fixture struct {
	t     *testing.T
	meter *meter.Meter
	page  http.Handler
	now   float64
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, meter: meter.New(meter.Config{Upstream: "gpu"})}
	f.page = New([]Upstream{{f.meter, "http://127.0.0.1:8090", 500}}, func() time.Time { return at(f.now) })
	return f
}

func (f *fixture) begin(start float64, stream bool, contentType string) *meter.Exchange {
	x := f.meter.Begin(httptest.NewRequest(http.MethodPost, "/v1/chat/completions", nil), at(start))
	x.RequestBody(fmt.Appendf(nil, `{"stream":%t,"messages":[{"role":"user","content":"a secret prompt"}]}`, stream), 0)
	x.ReplyHeader(http.StatusOK, http.Header{"Content-Type": {contentType}}, at(start))
	return x
}

// stream sends tokens at a speed, from half a second after its start. It returns
// a function that finishes it, with or without a count.
func (f *fixture) stream(model string, start float64, tokens int, speed float64) func(counted bool) {
	x, last := f.begin(start, true, "text/event-stream"), start
	for i := range tokens {
		last = start + 0.5 + float64(i)/speed
		x.ReplyBody(fmt.Appendf(nil, `data: {"model":%q,"choices":[{"delta":{"content":"word"}}]}`+"\n\n", model), at(last))
	}
	return func(counted bool) {
		usage := ""
		if counted {
			usage = fmt.Sprintf(`,"usage":{"prompt_tokens":700,"completion_tokens":%d}`, tokens)
		}
		x.ReplyBody([]byte(`data: {"choices":[{"delta":{},"finish_reason":"stop"}]`+usage+"}\n\ndata: [DONE]\n\n"), at(last))
		x.End(nil, at(last))
		f.meter.Wait()
	}
}

func (f *fixture) whole(model string, start, end float64, tokens int) {
	x := f.begin(start, false, "application/json")
	x.ReplyBody(fmt.Appendf(nil, `{"model":%q,"choices":[{"message":{"content":"word"},"finish_reason":"stop"}],`+
		`"usage":{"prompt_tokens":700,"completion_tokens":%d}}`, model, tokens), at(end))
	x.End(nil, at(end))
	f.meter.Wait()
}

func (f *fixture) get(path string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	f.page.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply
}

var tags = regexp.MustCompile(`<[^>]*>`)

// requireText checks that a reader sees the phrases, in order.
func (f *fixture) requireText(path string, phrases ...string) string {
	f.t.Helper()
	text := strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(f.get(path).Body.String(), " "))), " ")
	rest, found := text, false
	for _, phrase := range phrases {
		if _, rest, found = strings.Cut(rest, phrase); !found {
			f.t.Fatalf("%s has no %q in its place:\n%s", path, phrase, text)
		}
	}
	return text
}

func TestBeforeAnyTrafficItOffersACommand(t *testing.T) {
	newFixture(t).requireText("/", "curl -N http://127.0.0.1:8090/v1/chat/completions")
}

func TestFiguresWorkedOutByHand(t *testing.T) {
	f := newFixture(t)
	f.stream("m", 0, 9, 4)(true)
	f.stream("m", 10, 41, 20)(false)
	f.stream("m", 23.5, 100, 99.0/2)(true) // from 24 to 26, so half is in the last 5 s
	f.whole("m", 1, 29, 200)
	f.stream("m", 9.5, 600, 30) // still running
	f.stream("m", 0, 10, 30)    // silent since
	f.now = 30

	text := f.requireText("/", "4 requests finished in the last 15 min", "m on gpu 4 requests, 1 estimated",
		"Throughput now 80.0 tokens/s, aggregate", // (50 + 200 + 150) / 5
		"Speed P50 20.0 tokens/s per request", "Speed P5 4.00 tokens/s per request under target 10",
		"TTFT P50 500 ms", "In flight 2 requests now 1 stalled", "capacity 500",
		"m 0 stalled 500 ms 10 30 s", "m 30.0 streaming 500 ms 600",
		"m not streamed ok – 700 200", "m 49.5 ok 500 ms 700 100", "m ≈20.0 ok", "m 4.00 ok")
	if strings.Contains(text, "secret") {
		t.Error("the prompt is on the page")
	}
	f.requireText("/live/view?sort=slowest", "m 0 stalled", "m 30.0 streaming", "m 4.00 ok", "m ≈20.0 ok", "m 49.5 ok", "m not streamed")
}

func TestALiveFigureThatIsAGuessIsMarked(t *testing.T) {
	f := newFixture(t)
	f.stream("m", 0, 301, 30)
	f.now = 10.5
	f.requireText("/", "Throughput now ≈30.2 tokens/s", "m ≈30.2 streaming 500 ms ≈301")
	f.stream("m", 0, 41, 20)(true) // the model shows that an event is a token
	f.requireText("/", "Throughput now 30.2 tokens/s", "m 30.2 streaming 500 ms 301")
	f.stream("m", 8, 21, 20)(false)
	f.requireText("/", "Throughput now ≈34.4 tokens/s")
}

func TestAPeriodAndAModelNarrowTheView(t *testing.T) {
	f := newFixture(t)
	f.stream("early", 0, 41, 20)(true)
	f.stream("late", 1000, 41, 20)(true)
	f.now = 1100
	f.requireText("/?last=1m", "No request in this period")
	f.requireText("/?last=nonsense", "1 request finished in the last 15 min", "late on gpu")
	f.requireText("/?last=1h", "2 requests finished", "early on gpu", "late on gpu")
	if text := f.requireText("/?last=1h&model=early", "1 request finished", "Show all models"); strings.Contains(text, "late on") {
		t.Errorf("the other model is shown: %s", text)
	}
}

func TestColdStartsStayOutOfThePercentiles(t *testing.T) {
	f := newFixture(t)
	f.stream("m", 0, 41, 20)(true)
	cold := busyRecord(1)
	cold.LoadSeconds, cold.TTFTSeconds, cold.OutputTPS = new(8.0), new(9.0), new(3.0)
	f.page.(*page).upstreams[0].ring.add(cold)
	f.now = 10
	f.requireText("/", "2 requests", "Speed P5 20.0", "TTFT P50 500 ms per request P95 500 ms, 1 over 2 s")
}

func TestControlCharactersInNamesAreSpelledOut(t *testing.T) {
	f := newFixture(t)
	record := busyRecord(1)
	record.Model = "a\u202eb"
	f.page.(*page).upstreams[0].ring.add(record)
	f.now = 10
	if text := f.requireText("/", `a\u202eb on gpu`); strings.Contains(text, "\u202e") {
		t.Errorf("the character is on the page: %q", text)
	}
}

// A mistake in the template shows only when its branch runs, and cuts the page short.
func TestEveryKindOfRowIsDrawn(t *testing.T) {
	f := newFixture(t)
	f.now = 30
	add := func(change func(*meter.Record)) {
		r := busyRecord(1)
		change(r)
		f.page.(*page).upstreams[0].ring.add(r)
	}
	reasons := []meter.NoRate{
		meter.NoRateUnmeasured, meter.NoRateNoOutput, meter.NoRateNotStreamed, meter.NoRateTooShort,
		meter.NoRateBurst, meter.NoRateHiddenTokens, meter.NoRateSlowClient,
	}
	for _, why := range reasons {
		add(func(r *meter.Record) { r.NoRate, r.OutputTPS, r.TTFTSeconds, r.InputTokens = why, nil, nil, nil })
	}
	add(func(r *meter.Record) {
		r.NoRate, r.RateSource, r.OutputTPS = meter.NoRateBurst, meter.RateEngine, new(3.0)
	})
	add(func(r *meter.Record) { r.Outcome = meter.OutcomeUpstreamError })
	for range 4 {
		add(func(r *meter.Record) { r.Outcome = meter.OutcomeClientAbort })
	}
	f.stream("m", 0, 100, 4)
	f.stream("m", 29.4, 1, 1)
	f.begin(29.5, true, "text/event-stream")
	f.begin(29.6, false, "application/json")

	f.requireText("/", "13 requests, 1 failed", "In flight 4 requests now 1 slow",
		"slow 500 ms ≈100 30 s", "m measuring streaming", "m no token yet waiting – – 0.5 s", "m not streamed unstreamed – –",
		"Recent requests 12 of 13", "m unmeasured ok – – 100", "m no output", "m not streamed", "m too short", "m burst", "m hidden tokens",
		"m slow client", "m 3.00* ok", "m 21.0 upstream error 200 ms", "m 21.0 client abort")
	body := f.get("/").Body.String()
	for _, want := range []string{
		`class="speed bad" title="The reply came at once`, `class="words bad">upstream error`, `class="words warn">client abort`,
		`class="words warn">slow`, "</html>",
	} {
		if !strings.Contains(body, want) {
			t.Errorf("no %s in %s", want, body)
		}
	}
	if strings.Contains(body, `title=""`) {
		t.Errorf("a reason has no hint: %s", body)
	}
}

func TestNamesStayText(t *testing.T) {
	f := newFixture(t)
	f.stream(`"><img src=x>`, 0, 41, 20)(true)
	f.stream(`"><img src=x>`, 0, 41, 20)
	f.now = 3
	path := "/live/view?model=%22%3E%3Cimg+src%3Dx%3E"
	f.requireText(path, `"><img src=x> on gpu`)
	if body := f.get(path).Body.String(); strings.Contains(body, "<img") {
		t.Errorf("a name became markup: %s", body)
	}
}

func TestAFullRingShortensThePeriodAndKeepsTheRateTrue(t *testing.T) {
	f := newFixture(t)
	ring := &f.page.(*page).upstreams[0].ring
	if cap(ring.entries) != 0 {
		t.Errorf("room for %d requests before the first", cap(ring.entries))
	}
	const perSecond = ringSize / 2
	for i := range 10 * perSecond {
		ring.add(&meter.Record{Model: "m", Time: at(float64(i+1)/perSecond - 1), DurationSeconds: 1, OutputTokens: new(10)})
	}
	if cap(ring.entries) != ringSize {
		t.Errorf("room for %d requests", cap(ring.entries))
	}
	f.now = 10
	f.requireText("/", "8,192 requests finished in the last 2 s, which is as far back", "Throughput now 40,960")
	record := &meter.Record{Model: "m"}
	if n := testing.AllocsPerRun(100, func() { ring.add(record) }); n > 0 {
		t.Errorf("%v allocations for a request", n)
	}
}

func TestItServesAllThatItLinksToAndNothingElse(t *testing.T) {
	f := newFixture(t)
	index := f.get("/")
	if policy := index.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}
	links := regexp.MustCompile(`<(?:link|script|img)[^>]* (?:href|src)="([^"]*)"`).FindAllStringSubmatch(index.Body.String(), -1)
	if len(links) < 3 {
		t.Fatalf("found only %q", links)
	}
	for _, link := range links {
		if reply := f.get("/" + link[1]); reply.Code != http.StatusOK || reply.Body.Len() == 0 {
			t.Errorf("%s: %d, %d bytes", link[1], reply.Code, reply.Body.Len())
		}
	}
	for _, path := range []string{"/v1/models", "/live/", "/live/live.go"} {
		if code := f.get(path).Code; code != http.StatusNotFound {
			t.Errorf("%s: %d", path, code)
		}
	}
}

func busyRecord(i int) *meter.Record {
	return &meter.Record{
		Model: "m", Time: at(float64(i) / 10), DurationSeconds: 2, Outcome: meter.OutcomeOK, Streamed: true, TTFTSeconds: new(0.2),
		InputTokens: new(i), OutputTokens: new(100), OutputTPS: new(float64(20 + i%50)), Concurrency: new(float64(1 + i%30)),
	}
}

func BenchmarkRecord(b *testing.B) {
	var r ring
	record := busyRecord(1)
	for b.Loop() {
		r.add(record)
	}
}

func BenchmarkLookAtAFullRing(b *testing.B) {
	f := newFixture(nil)
	for i := range ringSize {
		f.page.(*page).upstreams[0].ring.add(busyRecord(i))
	}
	f.now = ringSize/10 + 2
	for b.Loop() {
		f.get("/live/view")
	}
}
