package live

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

func TestHealthyNeedsASignOfLife(t *testing.T) {
	f := newFixture(t)
	x := f.begin(0, true, "text/event-stream")
	f.now = 0.4
	f.requireStatus("soft", "No reply yet. No request has been served, and 1 is in flight.")
	f.finish(x, emit(x, "m", 0.5, 41, 20), 41)
	f.now = 3
	f.requireStatus("good", "Healthy. 1 request served in the last 30 s, and none is in flight.")
	f.now = 92.5
	f.requireStatus("soft", "Idle. No request has been served for 90 s")
}

func TestADeadEngineIsRedUntilItServesAgain(t *testing.T) {
	f := newFixture(t)
	for i := range 20 {
		f.stream("m", float64(3*i), 41, 20)(true)
	}
	f.fail(100, http.StatusBadGateway)
	f.now = 101
	f.requireStatus("warn", "Failing. The last request failed with status 502, 1 s ago.")
	for i := range 59 {
		f.fail(101+float64(i)/10, http.StatusBadGateway)
	}
	f.now = 110
	f.requireStatus("bad", "Down. The last 60 requests failed with status 502, the latest 3 s ago.")
	f.requireText("/", "Down · tpsproxy live", "How requests ended 60 failed 20 good")
	f.requireMarkup("/", `<b class="bad">60 failed</b>`, `<rect class="failed"`)
	if green := f.find("/", `(class="good")`); len(green) > 0 {
		t.Errorf("%d figures are green", len(green))
	}
	f.now = 7200 // no client has tried since
	f.requireStatus("bad", "Down. The last 60 requests")

	f.fail(7200, http.StatusBadGateway)
	f.stream("m", 7201, 41, 20)(true)
	f.stream("m", 7204, 41, 20)(true)
	f.now = 7207
	f.requireStatus("warn", "Failing. 1 of 3 requests to m failed in the last 30 s with status 502.")
	f.now = 7231
	f.requireStatus("good", "Healthy.")
	if rows := f.find("/?last=24h&sort=slowest", `(upstream error 502)`); len(rows) != maxRows {
		t.Errorf("%d of the worst rows are failures, want all", len(rows))
	}
}

func TestOneUpstreamDownIsNotHiddenByAnother(t *testing.T) {
	f := newFixture(t, "spare")
	f.add("m", 9, slowBy(meter.CauseEngine, nil))
	f.use(1)
	f.fail(5, http.StatusServiceUnavailable)
	f.fail(6, http.StatusServiceUnavailable)
	f.now = 10
	f.requireStatus("bad", "Down on spare. The last 2 requests failed with status 503")
	f.requireText("/?upstream=gpu&model=m", "Down on spare.", "Slow on gpu.")
}

func TestOneModelDownIsNotHiddenByAnother(t *testing.T) {
	f := newFixture(t)
	for i := range 300 {
		f.add("fine", float64(i))
		if i == 100 || i == 200 {
			f.add("broken", float64(i), failedWith(500))
		}
	}
	f.now = 300
	f.requireStatus("bad", "Down. The last 2 requests to broken failed with status 500, the latest 100 s ago.")
	f.add("broken", 300)
	f.requireStatus("good", "Healthy.")
}

func TestAModelThatFailedWithTheWholeEngineIsNotDownAfterIt(t *testing.T) {
	f := newFixture(t)
	f.add("rare", 1, failedWith(502))
	f.add("rare", 2, failedWith(502))
	f.add("m", 40)
	f.now = 40
	f.requireStatus("good", "Healthy.")
}

func TestAFewFaultsAmongManyRequestsAreHealthy(t *testing.T) {
	f := newFixture(t)
	f.add("m", 1, failedWith(500))
	f.add("m", 1, slowBy(meter.CauseEngine, nil))
	f.fail(1, http.StatusBadRequest)
	for range 20 {
		f.add("m", 2)
	}
	f.now = 3
	f.requireStatus("good", "Healthy.")
	f.requireMarkup("/", `1 request, 1 client error</small>`)
	for range 30 {
		f.fail(2.5, http.StatusTooManyRequests)
	}
	f.requireStatus("warn", "Refusing. 31 of 53 requests were refused in the last 30 s (30 of them with status 429).")
}

func TestStreamsThatWaitAreAWarningAndThenMisses(t *testing.T) {
	f := newFixture(t)
	f.stream("m", 0, 41, 20)(true)
	var waiting []*meter.Exchange
	for range 10 {
		waiting = append(waiting, f.ask(10, true))
	}
	f.now = 11
	f.requireStatus("good", "Healthy.")
	f.now = 27
	f.requireStatus("warn", "Waiting. 10 streams have waited up to 17 s for a first token. Nothing has come from the engine for 17 s.")
	f.requireMarkup("/", `<b class="warn">10</b><small>requests now</small><small>10 waiting over 2 s`, `class="words warn">waiting`)
	for _, x := range waiting {
		f.giveUp(x, 28)
	}
	f.now = 30
	f.requireStatus("bad", "No progress. The engine has given no token and no reply for 20 s. Clients gave up 10 requests, the latest 2 s ago.")
	f.requireText("/?sort=slowest", "P95 500 ms, 10 over 2 s", "10 missed a target", "no output client abort late: ", "over 18 s")
	f.stream("m", 31, 41, 20)(true)
	f.now = 35
	f.requireStatus("warn", "Late. 10 of 11 requests to m missed the TTFT target in the last 30 s.")
	f.now = 59
	f.requireStatus("good", "Healthy.")
}

func TestStreamsThatWaitAMinuteInSilenceAreAnOutage(t *testing.T) {
	f := newFixture(t)
	f.ask(0, true)
	f.ask(1, true)
	f.now = 61
	f.requireStatus("bad", "No progress. 2 streams have waited up to 61 s")
}

func TestAHangWithUnstreamedClientsThatRetry(t *testing.T) {
	f := newFixture(t)
	f.whole("m", 0, 5, 100)
	x := f.ask(10, false)
	f.now = 65
	f.requireStatus("soft", "No reply yet. Nothing has come for 55 s, with 1 unstreamed request in flight.")
	f.giveUp(x, 70)
	x = f.ask(70, false)
	f.now = 71
	f.requireStatus("warn", "Unanswered. 1 request to m had no reply when the client gave up")
	f.giveUp(x, 130)
	f.ask(130, false)
	f.now = 131
	f.requireStatus("bad", "No progress. The engine has given no token and no reply for 2.02 min. Clients gave up 2 requests, the latest 1 s ago, and 1 more is waiting.")
}

func TestStalledAndSlowStreams(t *testing.T) {
	f := newFixture(t)
	f.stream("m", 0, 41, 20)
	f.stream("m", 0, 41, 20)
	f.now = 9.5
	f.requireStatus("warn", "Slow. 2 streams in flight are under the target speed. Nothing has come from the engine for 7 s.")
	f.now = 19.5
	f.requireStatus("bad", "Stalled. 2 streams have been silent in mid-reply for up to 17 s.")
	f.stream("m", 17, 41, 20)
	f.requireStatus("warn", "Stalled. 2 streams") // the engine itself is moving
}

func TestTheGapTargetCounts(t *testing.T) {
	f := newFixture(t)
	x := f.begin(0, true, "text/event-stream")
	emit(x, "steady", 0.5, 101, 100)
	f.now = 3.5
	f.requireStatus("warn", "Stalled. 1 stream has been silent in mid-reply for 2 s.")
	f.finish(x, emit(x, "steady", 3.5, 101, 100), 202)
	f.now = 5
	f.requireStatus("warn", "Slow. 1 request to steady missed the gap target in the last 30 s.")
	f.requireText("/", "1 over the gap target", "1 missed a target", "ok gap: ")
}

func TestTheStatusGivesTheLeadingCauseAsTheRecordsDo(t *testing.T) {
	type changes = []func(*meter.Record)
	late := func(cause meter.Cause) func(*meter.Record) {
		return func(r *meter.Record) { r.TTFTSeconds, r.TTFTVerdict, r.WaitCause = new(2.5), meter.Missed, cause }
	}
	prefill := func(by *meter.Culprit) func(*meter.Record) { return slowBy(meter.CausePrefill, by) }
	const slow, waited = "Slow. 3 of 4 requests to m missed the speed target in the last 30 s. ", "Late. 3 of 4 requests to m missed the TTFT target in the last 30 s. "
	unknown, other := slowBy(meter.CauseUnknown, nil), &meter.Culprit{Serial: 9, Labels: map[string]string{"tenant": "search"}}
	for want, misses := range map[string]changes{
		slow + "They lost time while a prompt of about 1,800 tokens from tenant batch was being read.": {prefill(batch(1, 1790)), prefill(batch(1, 1812)), prefill(batch(1, 1812))},
		slow + "2 of them lost time while prompts of about 9,000 tokens from tenant batch were":        {prefill(batch(1, 8960)), prefill(batch(2, 9010)), prefill(other)},
		slow + "They lost time while other requests' prompts were being read.":                         {prefill(nil), prefill(nil), prefill(nil)},
		slow + "For 2 of them the cause is unknown.":                                                   {unknown, unknown, prefill(batch(1, 1800))},
		slow + "The cause is unknown.":                                                                 {unknown, unknown, slowBy("", nil)},
		slow + "2 of them ran steadily slow, with more requests at once":                               {slowBy(meter.CauseConcurrency, nil), slowBy(meter.CauseConcurrency, nil), unknown},
		waited + "2 of them waited behind other requests.":                                             {late(meter.CauseQueue), late(meter.CauseQueue), late(meter.CausePrompt)},
	} {
		f := newFixture(t)
		for _, change := range misses {
			f.add("m", 5, change)
		}
		f.add("m", 6)
		f.now = 10
		f.requireStatus("warn", want)
		f.now = 36
		f.requireStatus("good", "Healthy.")
	}
}

func TestLightTrafficIsNotHealthyBetweenMisses(t *testing.T) {
	f := newFixture(t)
	f.add("m", 5, slowBy(meter.CauseContext, nil))
	f.now = 55
	f.requireStatus("warn", "Slow. 1 request to m missed the speed target 50 s ago. It ran steadily slow, with more context")
}

func TestEveryCauseHasWords(t *testing.T) {
	for kind, c := range map[string]struct {
		causes []string
		words  map[meter.Cause]string
	}{"slow": {slo.SlowCauses, slowCauseWords}, "wait": {slo.WaitCauses, waitCauseWords}} {
		for _, cause := range c.causes {
			if sentence := causeSentence(1, 1, c.words[meter.Cause(cause)]); strings.Contains(sentence, "unknown") != (cause == "unknown") {
				t.Errorf("the %s cause %s reads %q", kind, cause, sentence)
			}
		}
	}
}
