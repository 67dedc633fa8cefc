package meter_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestStatesInFlight(t *testing.T) {
	b := newBench(meter.Config{})
	check := func(when float64, want meter.State) meter.Snapshot {
		t.Helper()
		all := b.InFlight(at(when))
		if len(all) != 1 || all[0].State != want {
			t.Fatalf("at %v s: %+v, want %s", when, all, want)
		}
		return all[0]
	}
	x := b.begin(script{})
	feed(x, read{at: 1, data: role})
	check(20, meter.StateWaiting)
	feed(x, repeat(301, 20, 26, word)...)
	s := check(26, meter.StateStreaming)
	if s.OutputTokens != 301 || *s.RecentTPS < 49 || *s.RecentTPS > 51 {
		t.Errorf("got %d tokens at %v a second, want 301 at 49 to 51", s.OutputTokens, *s.RecentTPS)
	}
	if !s.FirstOutput.Equal(at(20)) {
		t.Errorf("the first output is at %v, want %v", s.FirstOutput, at(20))
	}
	feed(x, repeat(12, 26.5, 32, word)...)
	check(32, meter.StateSlow)
	feed(x, repeat(3, 35, 46, ": ping\n\n")...)
	check(46.9, meter.StateSlow)
	check(47, meter.StateStalled)
	feed(x, repeat(100, 50, 52, word)...)
	check(52, meter.StateStreaming)

	x.ReplyBody([]byte(word), at(52)) // and the client does not take it
	check(90, meter.StateStreaming)
	x.Delivered(at(90))
	check(91, meter.StateStreaming)
	check(105, meter.StateStalled)

	x.End(context.Canceled, at(105))
	x = b.begin(script{body: wholeChat, status: -1})
	check(1, meter.StateUnstreamed)
	x.End(nil, at(1))
	x = b.begin(script{path: "/api/chat", body: wholeChat, status: -1})
	check(1, meter.StateWaiting) // Ollama streams unless told not to
	x.End(nil, at(1))
	if all := b.InFlight(at(2)); len(all) != 0 {
		t.Errorf("in flight after its end: %+v", all)
	}
	b.Wait()
}

// The report sees only that the reply was a stream, so the meter must judge it too.
func TestAnAbandonedStreamMissesItsTTFTThoughItsRequestWasUnreadable(t *testing.T) {
	expect(t, newBench(meter.Config{}).play(script{body: "compressed", end: 3, cause: context.Canceled}), "streamed=true slo_ttft=missed")
}

func TestEventsOfManyTokensAreNotSlow(t *testing.T) {
	b := newBench(meter.Config{})
	feed(b.begin(script{}), repeat(31, 1, 7, text(strings.Repeat(" word", 4)))...)
	if s := b.InFlight(at(7))[0]; s.State != meter.StateStreaming {
		t.Errorf("20 tokens a second in 5 events is %s, want %s", s.State, meter.StateStreaming)
	}
}

func TestAClientCannotNameTheModel(t *testing.T) {
	b := newBench(meter.Config{})
	ask := func(name string) string { return fmt.Sprintf(`{"stream":true,"model":%q}`, name) }
	expect(t, b.play(script{body: ask("alias"), status: 500}), "model=unknown")
	for range 2 {
		expect(t, b.play(script{body: ask("alias"), reads: steady(5, 1, 2)}), "model=m")
	}
	for i := range 10_000 { // llama.cpp serves any name
		b.play(script{body: ask(fmt.Sprint("junk", i)), reads: steady(1, 1, 1)})
	}
	expect(t, b.play(script{body: ask("alias"), status: 500}), "model=m")
	expect(t, b.play(script{body: ask("never served"), status: 404}), "model=unknown")
}

func TestHeaders(t *testing.T) {
	b := newBench(meter.Config{Upstream: "u", Instance: "i", LabelHeaders: map[string]string{"tenant": "X-Tenant"}})
	t.Run("are recorded, and a label is cleaned", func(t *testing.T) {
		r := b.play(script{reads: steady(5, 1, 2), header: http.Header{
			"Traceparent":             {"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"},
			"X-Stainless-Retry-Count": {"2"},
			"X-Tenant":                {"a\xff" + strings.Repeat("世", 1000)},
		}})
		expect(t, r, "trace_id=4bf92f3577b34da6a3ce929d0e0e4736 retry=2 upstream=u instance=i v=1")
		tenant := r.Labels["tenant"]
		if len(tenant) > 128 {
			t.Errorf("the tenant has %d bytes, want at most 128", len(tenant))
		}
		if want := "a\uFFFD世"; !utf8.ValidString(tenant) || !strings.HasPrefix(tenant, want) {
			t.Errorf("the tenant is %q, want valid UTF-8 that starts with %q", tenant, want)
		}
	})
	t.Run("are left out if malformed or absent", func(t *testing.T) {
		expect(t, b.play(script{reads: steady(5, 1, 2), header: http.Header{
			"Traceparent": {"00-4bf92f3577b34da6<script>0e0e4736-00f067aa0ba902b7-01"}, "X-Stainless-Retry-Count": {"-1"},
		}}), "trace_id=- retry=- labels=-")
	})
}

func TestNoContentReachesARecord(t *testing.T) {
	b := newBench(meter.Config{CommonTokenizer: true})
	r := b.play(script{
		body: `{"model":"secret","stream":true,"messages":[{"content":"secret"}]}`, header: http.Header{"Authorization": {"secret"}},
		reads: closing(repeat(9, 1, 2, text("secret")), data(`{"error":{"message":"secret"}}`)),
	})
	if line, _ := json.Marshal(r); strings.Contains(string(line)+fmt.Sprint(b.errors), "secret") {
		t.Errorf("content is in the record %s or the errors %v", line, b.errors)
	}
}

func TestEstimates(t *testing.T) {
	english, chinese := " The keeper counted ships, and wrote down when their bows appeared.", "看守人数着船只，记下船头出现的时间。"
	tokens := func(s string) int {
		n, _ := tokenizer.Count(s)
		return n
	}
	unusual := func(path, body string) script {
		return script{path: path, body: body, reads: closing(repeat(9, 1, 2, word), finish)}
	}
	escaped := strings.Trim(fmt.Sprintf("%+q", chinese), `"`)
	try(t, map[string]trial{
		"a long reply that changes language": {
			script{reads: closing(append(repeat(1000, 1, 30, text(english)), repeat(1000, 30, 60, text(chinese))...), finish)},
			fmt.Sprintf("output_tokens~%d", 1000*(tokens(english)+tokens(chinese))),
		},
		"a long prompt": {
			unusual("", `{"messages":[{"content":[{"type":"text","text":"`+strings.Repeat(english, 5000)+`"}]}]}`),
			fmt.Sprintf("input_tokens~%d input_token_source=estimate prompt_tps=-", 5000*tokens(english)),
		},
		"an escaped prompt": {unusual("", `{"messages":[{"content":"`+strings.Repeat(escaped, 5000)+`"}]}`), fmt.Sprintf("input_tokens~%d", 5000*tokens(chinese))},
		"a prompt given up before its first token": {
			script{body: `{"messages":[{"content":"` + strings.Repeat(english, 170) + `"}]}`, status: -1}.abandoned(9),
			fmt.Sprintf("input_tokens~%d input_token_source=estimate output_tokens=-", 170*tokens(english)),
		},
		"a prompt that was refused": {script{status: 400}, "input_tokens=-"},
		"a prompt with an image":    {unusual("", `{"messages":[{"content":[{"type":"text","text":"a"},{"type":"image_url"}]}]}`), "input_tokens=-"},
		"a prompt of token ids":     {unusual("", `{"prompt":[1,2,3]}`), "input_tokens=-"},
	})
}

func TestTheTokenizerIsOffTheRequestsPath(t *testing.T) {
	release := make(chan struct{})
	b := newBench(meter.Config{CountTokens: func(string) (int, error) {
		<-release
		return 30, nil
	}})
	b.play(script{reads: steady(9, 1, 2)}) // a count from the server needs none
	x := b.begin(script{})
	feed(x, closing(repeat(9, 1, 2, text(" three more words")), finish)...)
	x.End(nil, at(2))
	close(release)
	expect(t, b.last(), "output_tokens=30")
}

func TestATokenizerThatFailsCostsOnlyPrecision(t *testing.T) {
	b := newBench(meter.Config{CommonTokenizer: true, CountTokens: func(string) (int, error) { return 0, errors.New("no vocabulary") }})
	expect(t, b.play(script{reads: closing(repeat(10, 1, 2, text("12345678")), finish)}), "output_tokens=20 token_source=estimate common_tokens=-")
	if len(b.errors) == 0 {
		t.Error("the failure was not reported")
	}
}

func TestCommonTokenizer(t *testing.T) {
	// This model needs two tokens for each of the common tokenizer's.
	s := script{reads: closing(repeat(51, 1, 2, word), finish, usage(5, 102))}
	expect(t, newBench(meter.Config{CommonTokenizer: true}).play(s), "output_tokens=102 output_tps=100 common_tokens=51 common_tps=50")
	expect(t, newBench(meter.Config{}).play(s), "common_tokens=- common_tps=-")
}

type panickingFlow struct{}

func (panickingFlow) Tokens(int, time.Time) {}
func (panickingFlow) Gap(time.Duration)     { panic("a bug") }

func TestAPanicCostsOneMeasurement(t *testing.T) {
	b := newBench(meter.Config{})
	b.Observe(meter.Observer{Flow: func(meter.Source) meter.Flow { return panickingFlow{} }})
	expect(t, b.play(script{reads: steady(21, 1, 2)}), "no_rate=unmeasured outcome=ok output_tps=-")
	expect(t, b.play(script{reads: steady(1, 1, 1)}), "no_rate=too_short")
	if len(b.errors) != 1 {
		t.Errorf("errors are %v, want one", b.errors)
	}
	if all := b.InFlight(at(3)); len(all) != 0 {
		t.Errorf("still in flight: %+v", all)
	}
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestHugeBodiesTakeBoundedMemory(t *testing.T) {
	const megabyte = 1 << 20
	for name, c := range map[string]struct {
		script
		head, filler, tail string
		megabytes          int
		want               string
	}{
		"an event line":  {script{}, `data: {"choices":[{"delta":{"content":"`, "a b ", `"}}]}` + "\n\n" + finish + usage(9, 7), 32, "output_tokens=7 events=1"},
		"a key":          {script{}, `data: {"`, "k", `":1}` + "\n\n" + finish + usage(9, 7), 8, "output_tokens=7"},
		"a model's name": {script{}, `data: {"model":"`, "世界ab", `"}` + "\n\n" + finish + usage(9, 7), 8, "output_tokens=7"},
		"embeddings":     {script{path: "/v1/embeddings", contentType: jsonType}, `{"data":[{"embedding":[`, "0.12345,", `0]}],"usage":{"prompt_tokens":9}}`, 50, "input_tokens=9"},
		"nesting":        {script{}, `data: {"choices":`, "[", strings.Repeat("]", megabyte) + "," + counts(9, 7) + "}\n\n" + finish, 1, "output_tokens=7"},
	} {
		t.Run(name, func(t *testing.T) {
			b, filler, tail := newBench(meter.Config{}), []byte(strings.Repeat(c.filler, megabyte/len(c.filler))), []byte(c.tail)
			used := allocatedBy(func() {
				x := b.begin(c.script)
				x.ReplyBody([]byte(c.head), at(1))
				for range c.megabytes {
					x.ReplyBody(filler, at(1))
				}
				x.ReplyBody(tail, at(1))
				x.End(nil, at(1))
			})
			expect(t, b.last(), c.want+" outcome=ok")
			if used > 64<<10 {
				t.Errorf("allocated %d bytes, want at most 64 KiB", used)
			}
			if model := b.last().Model; len(model) > 256 || !utf8.ValidString(model) {
				t.Errorf("the model is %.300q, of %d bytes; want valid UTF-8 of at most 256", model, len(model))
			}
		})
	}
}

func TestMemoryDoesNotGrowWithAStream(t *testing.T) {
	x, event := (&bench{Meter: meter.New(meter.Config{})}).begin(script{}), []byte(word)
	if used := allocatedBy(func() {
		for i := range 100_000 {
			x.ReplyBody(event, at(float64(i)/50))
		}
	}); used > 16<<10 {
		t.Errorf("100,000 events allocated %d bytes, want at most 16 KiB", used)
	}
}

func TestOnlyAStreamReadToItsEndIsUncounted(t *testing.T) {
	for name, c := range map[string]struct {
		script
		want bool
	}{
		"no usage":              {script{reads: closing(repeat(5, 1, 2, word), finish)}, true},
		"left after [DONE]":     {script{reads: closing(repeat(5, 1, 2, word), finish, done), cause: context.Canceled}, true},
		"left before the usage": {script{reads: closing(repeat(5, 1, 2, word), finish), cause: context.Canceled}, false},
		"counted":               {script{reads: steady(5, 1, 2)}, false},
	} {
		b, got := newBench(meter.Config{}), false
		b.Observe(meter.Observer{Uncounted: func(string) { got = true }})
		if b.play(c.script); got != c.want {
			t.Errorf("%s: uncounted is %v", name, got)
		}
	}
}
