package meter_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A share is the causes that may be found, of which the first must be at least a part.
// Unknown may always be.
type share struct {
	causes []meter.Cause
	least  float64
}

func mostly(causes ...meter.Cause) share { return share{causes, 0.8} }
func only(causes ...meter.Cause) share   { return share{causes, 0} }

func (s share) check(t *testing.T, kind string, found map[meter.Cause]int) {
	t.Helper()
	misses, wrong := 0, 0
	for cause, n := range found {
		if misses += n; cause != meter.CauseUnknown && !slices.Contains(s.causes, cause) {
			wrong += n
		}
	}
	t.Log(kind, found)
	if wrong > 0 && 20*wrong >= misses || s.least > 0 && (misses < 10 || float64(found[s.causes[0]]) < s.least*float64(misses)) {
		t.Errorf("the %s causes are %v, want %v", kind, found, s)
	}
}

// These are sizes and rates that the engines of "make accuracy" are too slow to reach. Each
// incident begins at 20 s, and a step takes about 20 ms before it.
func TestCausesOnABusyEngine(t *testing.T) {
	if testing.Short() {
		t.Skip("it plays many minutes of traffic")
	}
	const (
		prefill, concurrency, longContext, paused = meter.CausePrefill, meter.CauseConcurrency, meter.CauseContext, meter.CausePaused
		queue, prompt, engine                     = meter.CauseQueue, meter.CausePrompt, meter.CauseEngine
	)
	chat := job{tenant: "chat", prompt: 400, output: 120}
	usual := func() []*job { return arrivals(0, 60, 3, chat) }
	batch := func(perSecond float64, like job) []*job {
		like.tenant = "batch"
		return arrivals(20, 60, perSecond, like)
	}
	// users keep so many requests running on an engine whose steps take so long.
	users := func(from, to float64, n int, step float64) (jobs []*job) {
		for start := from; start < to; start += step * float64(chat.output) / float64(n) {
			j := chat
			j.at = start
			jobs = append(jobs, &j)
		}
		return jobs
	}
	for name, c := range map[string]struct {
		engine     batchingEngine
		jobs       [][]*job
		gap        time.Duration
		slow, wait share
	}{
		"long prompts in chunks": {
			batchingEngine{chunk: 1024}, [][]*job{usual(), batch(0.3, job{prompt: 20_000, output: 20})}, 0, mostly(prefill), only(queue, prompt),
		},
		"long prompts in one step": {
			batchingEngine{chunk: 1 << 20}, [][]*job{usual(), batch(0.3, job{prompt: 20_000, output: 20})}, time.Second, mostly(prefill), only(queue, prompt),
		},
		"long unstreamed prompts": {
			batchingEngine{}, [][]*job{usual(), batch(0.3, job{prompt: 20_000, output: 300, unstreamed: true})}, 0, mostly(prefill), only(queue),
		},
		"a flood of ordinary prompts": {
			batchingEngine{}, [][]*job{usual(), batch(14, job{prompt: 400, output: 1, unstreamed: true})}, 0, mostly(prefill), only(queue),
		},
		"long prompts that were cached until now": {
			batchingEngine{}, [][]*job{
				usual(), arrivals(0, 20, 1, job{tenant: "batch", prompt: 20_000, cached: 19_900, output: 20}), batch(0.3, job{prompt: 20_000, output: 20}),
			}, 0, mostly(prefill), only(queue, prompt),
		},
		"long prompts that are cached, and a slow engine": {
			batchingEngine{slowdown: after(20, 3)},
			[][]*job{users(0, 20, 8, 0.02), users(21, 80, 8, 0.06), arrivals(0, 80, 0.3, job{tenant: "batch", prompt: 4000, cached: 3990, output: 5})},
			0, only(engine), only(engine),
		},
		"many users": {
			batchingEngine{}, [][]*job{arrivals(0, 20, 3, chat), arrivals(20, 40, 5, job{tenant: "chat", prompt: 100, output: 600})}, 0, mostly(concurrency), only(queue),
		},
		"long contexts": {
			batchingEngine{}, [][]*job{users(0, 20, 4, 0.02), func() []*job {
				jobs := users(24, 80, 4, 0.06)
				for _, j := range jobs {
					j.prompt, j.cached = 50_000, 49_900
				}
				return jobs
			}()}, 0, mostly(longContext), only(),
		},
		"many choices": {
			batchingEngine{}, [][]*job{usual(), batch(0.4, job{prompt: 400, output: 200, choices: 16})}, 0, mostly(concurrency), only(),
		},
		"long prompts beside many choices": {
			batchingEngine{chunk: 8192}, [][]*job{arrivals(0, 60, 0.7, chat), arrivals(0, 60, 0.3, job{prompt: 401, output: 120, choices: 8}), batch(0.3, job{prompt: 20_000, output: 20})},
			0, share{[]meter.Cause{prefill, concurrency}, 0.5}, only(queue, prompt),
		},
		"long prompts on one of two replicas": {
			batchingEngine{chunk: 8192}, [][]*job{usual(), batch(0.3, job{prompt: 20_000, output: 20}), arrivals(0, 60, 3, job{prompt: 401, output: 120, replica: 1})},
			0, only(prefill), only(queue, prompt),
		},
		"long prompts among unstreamed requests": {
			batchingEngine{}, [][]*job{arrivals(0, 60, 1, chat), arrivals(0, 60, 1.5, job{prompt: 1500, output: 120, unstreamed: true}), batch(0.2, job{prompt: 20_000, output: 20})},
			0, mostly(prefill), only(queue, prompt),
		},
		"a slow engine with a queue of unstreamed requests": {
			batchingEngine{slots: 8, slowdown: after(20, 3)}, [][]*job{arrivals(0, 60, 0.7, chat), arrivals(0, 60, 1.8, job{prompt: 401, output: 120, unstreamed: true})},
			0, only(engine), only(queue),
		},
		"too few slots": {batchingEngine{slots: 8}, [][]*job{arrivals(0, 20, 2, chat), arrivals(20, 40, 6, chat)}, 0, only(), mostly(queue)},
		"a slow engine at the same load": {
			batchingEngine{slowdown: after(20, 3)}, [][]*job{users(0, 20, 8, 0.02), users(21, 80, 8, 0.06)}, 0, mostly(engine), only(engine),
		},
		"a slow engine on which requests pile up": {batchingEngine{slowdown: after(20, 2.5)}, [][]*job{usual()}, 0, only(engine), only(engine, queue)},
		"a slow engine with a queue": {
			batchingEngine{slots: 8, slowdown: after(20, 3)}, [][]*job{usual()}, 0, mostly(engine), mostly(queue),
		},
		"hangs, and the crowd after each": {
			batchingEngine{slowdown: hangs(300, 20, 35, 50)}, [][]*job{usual()}, time.Second, share{[]meter.Cause{engine, concurrency}, 0.3}, only(engine, queue),
		},
		"a hang that clients give up on": {
			batchingEngine{slowdown: hangs(3000, 20)}, [][]*job{arrivals(0, 60, 3, job{tenant: "chat", prompt: 400, output: 120, patience: 10})},
			0, only(engine), mostly(engine),
		},
		"preempted requests that are read again": {
			batchingEngine{chunk: 1 << 20, preempted: func(j *job, now float64) bool { return j.tenant == "batch" && j.made > 20 && now < j.at+8 }},
			[][]*job{usual(), batch(0.1, job{prompt: 20_000, output: 100})}, time.Second, only(paused, prefill), only(queue, prompt),
		},
		"preemption": {
			batchingEngine{preempted: func(j *job, now float64) bool { return j.at > 20 && j.id%4 == 0 && j.made > 20 && now < j.at+6 }},
			[][]*job{usual()}, time.Second, mostly(paused), only(),
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := c.engine.run(meter.Targets{OutputTPS: 25, TTFT: time.Second, Gap: c.gap}, c.jobs...)
			slow, wait := map[meter.Cause]int{}, map[meter.Cause]int{}
			jobs := map[string]*job{}
			for _, j := range slices.Concat(c.jobs...) {
				jobs[fmt.Sprint("request-", j.id)] = j
			}
			for _, r := range b.records {
				if (r.SlowCause != "") != (r.SpeedVerdict == meter.Missed || r.GapVerdict == meter.Missed) ||
					(r.WaitCause != "") != (r.TTFTVerdict == meter.Missed) || (r.SlowedBy != nil) != (r.SlowCause == prefill) {
					t.Fatalf("the causes do not follow the verdicts: %+v", r)
				}
				if r.SlowedBy != nil {
					lostTo := jobs[r.RequestID].lostTo
					if culprit := jobs[r.SlowedBy.RequestID]; 2*lostTo[culprit.id] < slices.Max(slices.Collect(maps.Values(lostTo))) {
						r.SlowCause = "prefill of a minor prompt"
					}
				}
				if r.SlowCause == concurrency && *r.FrozenSeconds > r.DurationSeconds/2 {
					r.SlowCause = "concurrency, though frozen"
				}
				slow[r.SlowCause]++
				wait[r.WaitCause]++
			}
			delete(slow, "")
			delete(wait, "")
			c.slow.check(t, "slow", slow)
			c.wait.check(t, "wait", wait)
			if len(slow)+len(wait) == 0 || len(b.errors) > 0 {
				t.Errorf("nothing missed, or there were errors: %v", b.errors)
			}
		})
	}
}

func TestTheCulpritIsNamedAsFarAsItIsKnown(t *testing.T) {
	for name, c := range map[string]struct {
		culprit job
		want    string
	}{
		"ended":         {job{output: 1}, "reply-3 request-3 30000 server"},
		"still flowing": {job{output: 500}, "reply-3 request-3 about 30000 estimate"},
		"unstreamed":    {job{output: 500, unstreamed: true}, " request-3 about 30000 estimate"},
		"given up":      {job{output: 500, patience: 2.5}, " request-3 about 30000 estimate"},
	} {
		t.Run(name, func(t *testing.T) {
			c.culprit.at, c.culprit.tenant, c.culprit.prompt = 10.5, "batch", 30_000
			b := batchingEngine{chunk: 1 << 20}.run(meter.Targets{OutputTPS: 25}, []*job{
				{at: 0, prompt: 400, output: 50}, {at: 10, tenant: "chat", prompt: 400, output: 60}, {at: 10.3, tenant: "other", prompt: 3000, output: 1}, &c.culprit,
			})
			victim := b.records[slices.IndexFunc(b.records, func(r *meter.Record) bool { return r.Labels["tenant"] == "chat" })]
			expect(t, victim, "slow_cause=prefill frozen_s~3.3")
			by := victim.SlowedBy
			tokens := fmt.Sprint(*by.InputTokens)
			if by.InputTokenSource == meter.TokensEstimated && *by.InputTokens > 27_000 && *by.InputTokens < 33_000 {
				tokens = "about 30000"
			}
			if got := strings.Join([]string{by.ID, by.RequestID, tokens, string(by.InputTokenSource)}, " "); got != c.want || by.Labels["tenant"] != "batch" {
				t.Errorf("slowed by %q of %v, want %q of batch", got, by.Labels, c.want)
			}
		})
	}
}

func TestFrozenTimeAndLoneCauses(t *testing.T) {
	before, toolCall := repeat(21, 0.1, 1.1, word), delta(`"tool_calls":[{"index":0,"function":{"name":"f","arguments":"{}"}}]`)
	ending := func(first float64) []read {
		return closing(repeat(20, first, first+0.95, word), finish, usage(10, 41), done)
	}
	try(t, map[string]trial{
		"steady":         {reply(steady(41, 0.4, 2.4)), "frozen_s=0 slow_cause=- wait_cause=- slowed_by=- slo_gap=- target_gap_s=-"},
		"steadily slow":  {reply(steady(11, 0.4, 10.4)), "frozen_s=0 slo_output_tps=missed slow_cause=unknown"},
		"a short hiccup": {reply(before, ending(1.3)), "frozen_s=0 max_gap_s=0.2"},
		"two freezes":    {reply(before, once(1.6, word), ending(2.6)), "frozen_s=1.5 max_gap_s=1"},
		"a long freeze":  {reply(before, ending(11.1)), "frozen_s=10 slow_cause=engine"},
		"a hang":         {reply(before).abandoned(31.1), "frozen_s=30 slow_cause=engine"},
		"a hang at once": {reply(once(0.1, word)).abandoned(30.1), "frozen_s=30"},
		"a held tool call": {
			reply(before, once(11.1, toolCall, finish, usage(10, 30), done)), "frozen_s=10 slo_output_tps=missed slow_cause=unknown",
		},
		"a blocked client": {reply(before, []read{{at: 1.15, data: word, blocked: 5}}, ending(6.2)), "frozen_s=0 slow_cause=-"},
		"a whole reply":    {wholeReply(30, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}`), "frozen_s=- slow_cause=- wait_cause=-"},

		"no first token": {script{}.abandoned(30), "slo_ttft=missed wait_cause=engine"},
		"hidden reasoning": {
			reply(closing(repeat(41, 20, 22, word), finish, usage(10, 841, `,"completion_tokens_details":{"reasoning_tokens":800}`), done)),
			"slo_ttft=missed wait_cause=unknown",
		},
		"an image": {
			reply(steady(41, 20, 22)).asking(`{"stream":true,"messages":[{"content":[{"type":"image_url","image_url":{"url":"x"}}]}]}`),
			"slo_ttft=missed wait_cause=unknown",
		},
		"a cold start": {
			script{path: "/api/generate", body: `{"model":"m","prompt":"Hello"}`, contentType: ndjsonType, reads: closing(
				repeat(20, 9, 10, `{"model":"m","response":" a","done":false}`+"\n"), `{"model":"m","done":true,"load_duration":8000000000,"eval_count":20}`+"\n")},
			"slo_ttft=missed wait_cause=cold_start",
		},
	})
}

func TestTheGapObjective(t *testing.T) {
	b := newBench(meter.Config{Targets: func(string) meter.Targets { return meter.Targets{Gap: 2 * time.Second} }})
	r := b.play(reply(repeat(500, 0.1, 5, word), closing(repeat(500, 15, 20, word), finish, usage(10, 1000), done)))
	expect(t, r, "slo_output_tps=met slo_ttft=met slo_gap=missed target_gap_s=2 max_gap_s=10 slow_cause=engine")
	if want := []meter.Freeze{{From: 5 * time.Second, To: 15 * time.Second}}; r.Good() || !slices.Equal(r.Freezes, want) {
		t.Errorf("goodput is %t and the freezes are %v, want false and %v", r.Good(), r.Freezes, want)
	}
	if r = b.play(reply(steady(41, 0.4, 2.4))); r.GapVerdict != meter.Met || !r.Good() {
		t.Errorf("a steady stream's gap is %q", r.GapVerdict)
	}
	expect(t, b.play(wholeReply(30, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}`)), "slo_gap=-")
}

func TestRequestIDAndFingerprint(t *testing.T) {
	s := reply(once(0.1, chunk(`"system_fingerprint":null,`+choice(0, `"content":"a"`, ""))), once(0.2, chunk(`"system_fingerprint":"b7-x",`+choice(0, "", `"stop"`))))
	expect(t, newBench(meter.Config{}).play(s), "request_id=- system_fingerprint=b7-x")
	s.replyHeader = http.Header{"X-Request-Id": {"theirs"}}
	expect(t, newBench(meter.Config{}).play(s), "request_id=theirs")
	s.header = http.Header{"X-Request-Id": {strings.Repeat("a", 500)}}
	expect(t, newBench(meter.Config{}).play(s), "request_id="+strings.Repeat("a", 128))
}

func TestNoProgress(t *testing.T) {
	var b *bench
	begin := func(when float64, body string) *meter.Exchange {
		j := job{at: when, prompt: 5, unstreamed: body == wholeChat}
		j.begin(b)
		return j.x
	}
	want := func(when, seconds float64, requests int) {
		t.Helper()
		if got := b.NoProgress(at(when)); got.For != at(seconds).Sub(at(0)) || got.Requests != requests {
			t.Errorf("at %v s there has been no progress for %v and %d requests, want %v s and %d", when, got.For, got.Requests, seconds, requests)
		}
	}
	fresh := func() { b = newBench(meter.Config{}); want(0, 0, 0) }

	fresh() // a hang whose client gives up and retries, and then goes away
	x := begin(10, wholeChat)
	want(40, 30, 0)
	x.End(context.Canceled, at(70))
	want(71, 61, 1)
	begin(72, wholeChat).End(context.Canceled, at(132))
	b.play(script{path: "/health", body: "-", status: 200, end: 133}) // a probe is no success
	want(191, 181, 2)
	want(192, 0, 0)
	begin(200, wholeChat)
	want(205, 5, 0)

	fresh() // a dead engine, then a token, then a success
	long := begin(0, wholeChat)
	begin(1, wholeChat).End(errors.New("refused"), at(1))
	x = begin(2, streamedChat)
	want(10, 10, 1)
	feed(x, once(11, word)...)
	want(11, 0, 0)
	want(20, 9, 0)
	long.ReplyHeader(200, nil, at(21))
	feed(long, once(21, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}`)...)
	long.End(nil, at(21))
	want(22, 1, 0)
	x.ReplyBody([]byte(word), at(23)) // and its client does not take it
	want(100, 0, 0)
	begin(101, streamedChat) // that does not hold up another stream
	want(123, 100, 0)

	fresh() // a hung engine whose server still sends pings, and keeps a model loaded
	x = begin(0, streamedChat)
	for i := range 5 {
		feed(x, once(float64(15*i), "event: ping\ndata: 2026-01-01 00:00:00\n\n")...)
	}
	b.play(script{path: "/api/generate", body: `{"model":"m"}`, contentType: jsonType, reads: once(70, `{"model":"m","response":"","done":true,"done_reason":"load"}`)})
	want(80, 80, 0)

	fresh() // a bad request, a reply that its reader stops and a quick change of mind say nothing of the engine
	x = begin(0, wholeChat)
	x.ReplyHeader(400, nil, at(1))
	x.End(nil, at(1))
	x = begin(2, streamedChat)
	feed(x, once(3, word)...)
	x.End(context.Canceled, at(3.1))
	begin(4, streamedChat).End(context.Canceled, at(4.5))
	want(30, 0, 0)
}
