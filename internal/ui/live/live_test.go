package live

import (
	"fmt"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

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
		"Speed P50 ≈20.0 tokens/s per request", "Speed P5 ≈4.00 tokens/s per request under target 10",
		"TTFT P50 500 ms", "In flight 2 requests now 1 stalled", "capacity 500",
		"m – not streamed ok – 700 200", "m – 49.5 ok 500 ms 700 100", "m – ≈20.0 ok", "m – 4.00 ok slow: ",
		"m – 0 stalled 500 ms", "10 30 s", "m – 30.0 streaming 500 ms", "600 21 s")
	if strings.Contains(text, "secret") {
		t.Error("the prompt is on the page")
	}
	f.requireText("/live/view?sort=slowest", "4.00 ok", "≈20.0 ok", "49.5 ok", "not streamed", "0 stalled", "30.0 streaming")
}

func TestALiveFigureThatIsAGuessIsMarked(t *testing.T) {
	f := newFixture(t)
	f.stream("m", 0, 301, 30)
	f.now = 10.5
	f.requireText("/", "Throughput now ≈30.2 tokens/s", "≈30.2 streaming 500 ms", "≈301")
	f.stream("m", 0, 41, 20)(true) // the model shows that an event is a token
	f.requireText("/", "Throughput now 30.2 tokens/s", " 30.2 streaming 500 ms", " 301")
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
	if text := f.requireText("/?last=1h&model=early", "1 request to early finished", "Show all models"); strings.Contains(text, "late on") {
		t.Errorf("the other model is shown: %s", text)
	}
}

func TestColdStartsStayOutOfThePercentiles(t *testing.T) {
	f := newFixture(t)
	f.stream("m", 0, 41, 20)(true)
	cold := busyRecord(1)
	cold.LoadSeconds, cold.TTFTSeconds, cold.OutputTPS = new(8.0), new(9.0), new(3.0)
	f.ring.add(cold)
	f.now = 10
	f.requireText("/", "2 requests, 1 cold start", "Speed P5 20.0", "TTFT P50 500 ms per request P95 500 ms, 1 over 2 s")
}

func TestControlCharactersInNamesAreSpelledOut(t *testing.T) {
	f := newFixture(t)
	record := busyRecord(1)
	record.Model = "a\u202eb"
	f.ring.add(record)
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
		f.ring.add(r)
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
		"Recent requests 12 of 13", "m – unmeasured ok – – 100", "no output", "not streamed", "too short", "burst", "hidden tokens",
		"slow client", "3.00* ok", "21.0 upstream error 200 ms", "21.0 client abort",
		"slow 500 ms", "≈100 30 s", "measuring streaming", "no token yet waiting –", "– 0.5 s", "not streamed unstreamed –")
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
	const name = `"><img src=x>`
	f := newFixture(t, name)
	f.use(1)
	f.tenant = name
	f.stream(name, 0, 41, 20)(true)
	f.stream(name, 0, 41, 20)
	f.add(name, 2, slowBy(meter.CausePrefill, &meter.Culprit{ID: name, Labels: map[string]string{name: name}}), func(r *meter.Record) {
		r.ID, r.RequestID, r.Labels = name, name, map[string]string{name: name}
	})
	f.now = 3
	const query = "%22%3E%3Cimg+src%3Dx%3E"
	f.requireText("/live/view?model="+query, name+" on "+name)
	paths := append(f.find("/", `href="(\?request=[^"]*)"`), "?model="+query, "?model=x&upstream="+query, "?request="+query)
	for _, path := range paths {
		if body := f.get("/" + path).Body.String(); strings.Contains(body, "<img src=x") || !strings.Contains(body, "</html>") {
			t.Errorf("at %s a name became markup, or the page is cut short: %s", path, body)
		}
	}
}

func TestAFullRingShortensThePeriodOfItsOwnUpstreamOnly(t *testing.T) {
	f := newFixture(t, "quiet")
	if cap(f.ring.entries) != 0 {
		t.Errorf("room for %d requests before the first", cap(f.ring.entries))
	}
	const perSecond = ringSize / 2
	for i := range 10 * perSecond {
		f.add("m", float64(i+1)/perSecond)
	}
	if cap(f.ring.entries) != ringSize {
		t.Errorf("room for %d requests", cap(f.ring.entries))
	}
	f.use(1)
	f.stream("m", 0, 41, 20)(true)
	f.now = 10
	f.requireText("/", "8,193 requests finished in the last 15 min. For gpu, the page's memory goes back only 2 s",
		"m on gpu 8,192 requests", "m on quiet 1 request", "Speed P50 20.0")
	if text := f.requireText("/?upstream=quiet&model=m", "1 request to m on quiet finished"); strings.Contains(text, "goes back") {
		t.Errorf("the quiet upstream is said to have lost requests: %s", text)
	}
}

// The limits are those of docs/live-page.md.
func TestAFullRingStaysWithinItsMemory(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for name, c := range map[string]struct {
		change func(*meter.Record)
		mib    int
	}{
		"usual": {func(r *meter.Record) {
			r.Model, r.ID, r.Labels = strings.Repeat("m", 40), strings.Repeat("i", 40), map[string]string{"tenant": strings.Repeat("t", 12)}
		}, 4},
		"largest": {func(r *meter.Record) {
			labels := func() map[string]string {
				return map[string]string{"a": strings.Repeat("a", 128), "b": strings.Repeat("b", 128)}
			}
			r.Model, r.ID, r.RequestID, r.TraceID = strings.Repeat("m", 256), strings.Repeat("i", 256), strings.Repeat("r", 256), strings.Repeat("t", 32)
			r.Labels, r.Freezes = labels(), make([]meter.Freeze, 8)
			slowBy(meter.CausePrefill, &meter.Culprit{ID: strings.Repeat("c", 256), Labels: labels()})(r)
		}, 20},
	} {
		before := heap()
		f := newFixture(t)
		for range 2 * ringSize {
			f.add("m", 0, c.change)
		}
		if used := heap() - before; used > c.mib<<20 {
			t.Errorf("%s requests take %d KiB, want at most %d MiB", name, used>>10, c.mib)
		}
		runtime.KeepAlive(f)
	}
}

func TestABookmarkNamesItsModel(t *testing.T) {
	f := newFixture(t)
	f.requireText("/?model=llama", "llama · tpsproxy live", "Waiting for the first request to llama")
	f.add("m", 5)
	f.now = 10
	f.requireText("/?upstream=gpu&model=llama&last=1h", "llama on gpu · 1 h · tpsproxy live", "No request to llama on gpu in this period")
	if titles := f.find("/live/view?model=m", `id="title" value="([^"]*)"`); fmt.Sprint(titles) != "[m · tpsproxy live]" {
		t.Errorf("an update sets the title to %q", titles)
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
	f := newFixture(b)
	for i := range ringSize {
		f.ring.add(busyRecord(i))
	}
	f.now = ringSize/10 + 2
	for b.Loop() {
		f.get("/live/view")
	}
}
