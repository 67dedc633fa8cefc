package engines

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

func TestVLLM(t *testing.T) {
	u := newPythonUser(t, startVLLM(t, "--enable-scale-out"))
	u.tryAnyModel(t)
	u.tryAskingForUsage(t) // from here on the proxy asks

	u.tryCalls(t)
	u.tryTokenRoute(t)
	u.tryChatBatch(t)
	u.tryScoringByGenerator(t, "/generative_scoring")

	t.Run("python/a tool call", func(t *testing.T) {
		items, r := u.checkCall(t, chatCall("What is the weather in Rio?", streamed+rig.ToolCall))
		named := slices.ContainsFunc(items, func(i item) bool { return strings.Contains(i.raw, `"name":"get_weather"`) })
		if !named {
			t.Errorf("the client did not see the name get_weather in %+v", items)
		}
		checkField(t, r, "finish_reason", r.FinishReason, "tool_calls")
		checkPresent(t, r, "output_tps", r.OutputTPS)
	})

	t.Run("python/the same stream as without the proxy", u.compareStreams)

	t.Run("python/an abort", func(t *testing.T) {
		before, chunks := u.engine.Metric(t, "generation_tokens_total"), 0
		for range chatCall(question, streamed+endless).items(t, u.proxy.URL) {
			if chunks++; chunks == 40 {
				break
			}
		}
		r := u.record(t)
		u.awaitIdle(t)
		made := u.engine.Metric(t, "generation_tokens_total") - before
		t.Logf("the engine made %d tokens of 1,500", made)
		checkField(t, r, "outcome", r.Outcome, meter.OutcomeClientAbort)
		if r.OutputTokens == nil || math.Abs(float64(made-*r.OutputTokens)) > .1*float64(made) {
			t.Errorf("want output_tokens within 10%% of the engine's %d; the record is %s", made, describe(r))
		}
	})

	t.Run("python/a mistake inside a 200", func(t *testing.T) {
		items := chatCall(question, streamed+`"logit_bias":{"99999999":1}`).all(t, u.proxy.URL)
		if !strings.Contains(items[0].Message, "logit_bias") {
			t.Errorf("the client got %s, want an error that names logit_bias", items[0].raw)
		}
		r := u.record(t)
		checkField(t, r, "status", r.Status, 200)
		checkField(t, r, "outcome", r.Outcome, meter.OutcomeClientError)
	})

	t.Run("invocations", func(t *testing.T) {
		for endpoint, body := range map[string]string{
			"chat":        `{"messages":[{"role":"user","content":"Hello"}],"max_tokens":8,"stream":true}`,
			"completions": `{"prompt":"Once upon a time","max_tokens":8}`,
		} {
			u.checkAgainstMetrics(t, endpoint, func() { u.post(t, "/invocations", body) })
		}
	})

	t.Run("a prefix cache hit", func(t *testing.T) {
		c, before := chatCall(strings.Join(rig.Passages(t, "english"), " "), counted+`"max_tokens":2`), u.engine.Metric(t, "prefix_cache_hits_total")
		_, miss := u.checkCall(t, c)
		_, hit := u.checkCall(t, c)
		hits := u.engine.Metric(t, "prefix_cache_hits_total") - before
		if hits == 0 {
			t.Fatalf("the engine counted no hits; the records are %s and %s", describe(miss), describe(hit))
		}
		if *miss.CachedTokens+*hit.CachedTokens != hits {
			t.Errorf("cached_tokens are %d and %d, want the engine's %d in all", *miss.CachedTokens, *hit.CachedTokens, hits)
		}
		checkField(t, hit, "the hit's prompt_rate_source", hit.PromptRateSource, miss.PromptRateSource)
	})

	t.Run("python/the engine is killed", func(t *testing.T) {
		var items []item
		for i := range chatCall(question, streamed+endless).items(t, u.proxy.URL) {
			if items = append(items, i); len(items) == 10 {
				rig.KillEngineCore(t, u.engine)
			}
		}
		r := u.record(t)
		if last := items[len(items)-1]; last.Exception == "" {
			t.Errorf("the client last got %s, want an exception", last.raw)
		}
		checkField(t, r, "status", r.Status, 200)
		checkField(t, r, "outcome", r.Outcome, meter.OutcomeUpstreamError)
		checkPresent(t, r, "output_tokens", r.OutputTokens)
	})
}

func (u pythonUser) awaitIdle(t *testing.T) {
	t.Helper()
	rig.Eventually(t, time.Minute, func() error {
		if n := u.engine.Metric(t, "num_requests_running"); n > 0 {
			return fmt.Errorf("%d requests are running", n)
		}
		return nil
	})
}

var (
	// perRequest differs between any two replies.
	perRequest = regexp.MustCompile(`"(id|created)":[^,]*,`)
	chunkText  = regexp.MustCompile(`"(?:content|text)":"((?:[^"\\]|\\.)*)"`)
	// fingerprint is the one change that docs/engines.md lists for vLLM.
	fingerprint = regexp.MustCompile(`,"system_fingerprint":"[^"]*"`)
)

// transcript is a stream's text, and then its chunks without their text. A run of
// like chunks stands once, since vLLM merges steps when its server lags.
func transcript(items []item) string {
	var text string
	var chunks []string
	for _, i := range items {
		if found := chunkText.FindStringSubmatch(i.raw); found != nil {
			text += found[1]
		}
		chunks = append(chunks, chunkText.ReplaceAllString(perRequest.ReplaceAllString(i.raw, ""), ""))
	}
	return text + "\n" + strings.Join(slices.Compact(chunks), "\n")
}

// compareStreams holds a stream that the proxy asked usage for to the direct one.
func (u pythonUser) compareStreams(t *testing.T) {
	for _, c := range []struct {
		call
		asked bool
	}{
		{chatCall(question, streamed+`"max_tokens":12`), true},
		{completionCall("Once upon a time", streamed+`"max_tokens":12`), true},
		{chatCall(question, streamed+`"max_tokens":12,"stream_options":{}`), false},
	} {
		direct, proxied := transcript(c.all(t, u.engine.URL)), transcript(c.all(t, u.proxy.URL))
		if c.asked {
			direct = fingerprint.ReplaceAllString(direct, "")
		}
		if direct != proxied {
			t.Errorf("directly:\n%s\nthrough the proxy:\n%s", direct, proxied)
		}
		if r := u.record(t); (r.TokenSource == meter.TokensFromServer) != c.asked {
			t.Errorf("want asked to be %v; the record is %s", c.asked, describe(r))
		}
	}
}

func TestVLLMWithSpeculation(t *testing.T) {
	u := newPythonUser(t, startVLLM(t, rig.Speculation))
	u.tryAskingForUsage(t)
	for _, kind := range []string{"digits", "english"} {
		t.Run(kind, func(t *testing.T) {
			passages := rig.Passages(t, kind)
			for _, passage := range passages[:3] {
				_, r := u.checkCall(t, completionCall(rig.Recital(passage), streamed+`"max_tokens":60`))
				if *r.Events > 30 {
					t.Errorf("%d events, want at most 30, for two tokens or more to each; the record is %s", *r.Events, describe(r))
				}
				checkField(t, r, "rate_source", r.RateSource, meter.RateObserved)
			}
			u.checkLiveCount(t, passages[3:])
		})
	}
}

// checkLiveCount runs four streams, and compares the proxy's counter with the
// engine's while none of them has had its count.
func (u pythonUser) checkLiveCount(t *testing.T, passages []string) {
	ours := func() float64 { return rig.Sum(t, u.proxy.Scrape(t), "tpsproxy_output_tokens_total") }
	theirs := func() float64 { return float64(u.engine.Metric(t, "generation_tokens_total")) }
	oursBefore, theirsBefore := ours(), theirs()

	var clients, underWay sync.WaitGroup
	compared := make(chan struct{})
	for i := range 4 {
		underWay.Add(1)
		clients.Go(func() {
			chunks, ready := 0, sync.OnceFunc(underWay.Done)
			defer ready()
			for range completionCall(rig.Recital(passages[i%len(passages)]), streamed+endless).items(t, u.proxy.URL) {
				if chunks++; chunks == 40 {
					ready()
					<-compared
					break
				}
			}
		})
	}
	underWay.Wait()
	// The engine goes on, so ours is set against a reading on either side of it.
	least, got, most := theirs()-theirsBefore, ours()-oursBefore, theirs()-theirsBefore
	close(compared)
	clients.Wait()
	t.Logf("the proxy has counted %v tokens, and the engine %v to %v", got, least, most)
	if want := 4 * 40 * 1.5; least < want {
		t.Errorf("the engine made %v tokens, want at least %v if it speculates", least, want)
	}
	if got < .9*least || got > 1.1*most {
		t.Errorf("the live count is %v, want %v to %v within 10%%", got, least, most)
	}
	u.sent += 4
	u.proxy.Records(t, u.sent)
	u.awaitIdle(t)
}
