package meter_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestCapturesWithHeldTokensGiveTheEnginesPace(t *testing.T) {
	for name, want := range map[string]string{
		"vllm/chat_stream_stop":          "output_tps=85.82 ttft_s=0.09346 prompt_tps=434.6",
		"vllm/chat_stream_tool_required": "output_tps=40.12 ttft_s=0.38348 prompt_tps=2546",
		"vllm/chat_stream_spec_numbers":  "output_tps=60.4 no_rate=-",
	} {
		t.Run(name, func(t *testing.T) {
			c := captureNamed(t, name)
			expect(t, newBench(meter.Config{}).play(c.script().counted(*c.Truth.Input, *c.Truth.Output)), want)
		})
	}
}

func TestAStopStringDoesNotInflateTheSpeed(t *testing.T) {
	const stop = "narrow steps, trimmed the wick"
	for name, e := range map[string]engine{
		"empty events":                  {stepTokens: 1, roleAt: 1, stop: stop},
		"empty events and no role":      {stepTokens: 1, roleAt: -1, stop: stop},
		"only the role":                 {stepTokens: 1, roleAt: 1, stop: stop, silent: true},
		"nothing":                       {stepTokens: 1, roleAt: -1, stop: stop, silent: true},
		"a role sent before the prompt": {stepTokens: 1, roleAt: 0, stop: stop, silent: true},
		"speculation":                   {stepTokens: 4, roleAt: 1, stop: stop, silent: true},
		"speculation and empty events":  {stepTokens: 4, roleAt: -1, stop: stop},
		"all of the text held":          {stepTokens: 1, roleAt: 1, stop: strings.Repeat(stop, 6), silent: true},
	} {
		t.Run(name, func(t *testing.T) {
			e.step = .02
			for i, passage := range passages(t, "english") {
				s, tps := e.generate(rand.New(rand.NewPCG(uint64(i), 0)), qwenTokens(t, passage)[:25])
				checkWithin(t, fmt.Sprint("the speed of passage ", i), value(newBench(meter.Config{}).play(s.counted(9, 25)).OutputTPS), tps, .1)
			}
		})
	}
}

// An intermediary sends the role a second early, and the engine holds nothing.
func TestAnEarlyRoleDoesNotDeflateTheSpeed(t *testing.T) {
	for _, kind := range textKinds {
		for _, stepTokens := range []int{1, 2, 4} {
			for _, body := range []string{streamedChat, `{"stream":true,"stop":["<|im_end|>"]}`} {
				tokens := qwenTokens(t, strings.Join(passages(t, kind), "\n"))[:100]
				s, tps := engine{step: .02, stepTokens: stepTokens, silent: true}.generate(rand.New(rand.NewPCG(1, 2)), tokens)
				s.body = body
				r := newBench(meter.Config{}).play(s.counted(9, 100))
				checkWithin(t, fmt.Sprintf("%s, %d to a step, for %s: the speed", kind, stepTokens, body), value(r.OutputTPS), tps, .1)
			}
		}
	}
}

func TestHeldTokensDoNotInflateALiveSpeed(t *testing.T) {
	b := newBench(meter.Config{})
	feed(b.begin(script{body: `{"stream":true,"stop":"Observation:"}`}), append(repeat(10, .5, .95, text("")), repeat(20, 1, 1.95, word)...)...)
	if s := b.InFlight(at(2))[0]; s.OutputTokens != 30 || *s.RecentTPS != 20 {
		t.Errorf("got %d tokens at %v a second, want 30 at 20", s.OutputTokens, *s.RecentTPS)
	}
}

func TestHeldTokens(t *testing.T) {
	roleAt := func(when float64) []read { return []read{{at: when, data: role}} }
	call := func(from, to float64, n int, arguments string) []read {
		return slices.Concat(
			[]read{{at: from, data: delta(`"tool_calls":[{"function":{"name":"f"}}]`)}},
			closing(repeat(n, from+(to-from)/float64(n), to, delta(`"tool_calls":[{"function":{"arguments":"`+arguments+`"}}]`)), finish),
		)
	}
	four := closing(repeat(26, 1, 2, text(" one two three four")), finish)
	try(t, map[string]trial{
		"a think marker": {
			script{reads: slices.Concat(roleAt(.9), closing(repeat(11, 1, 2, delta(`"reasoning":" hm"`)), finish))}.counted(9, 12),
			"output_tps=10 ttft_s=1 prompt_tps=10",
		},
		"reasoning that is left out, by the clock and by the count": {
			script{reads: slices.Concat(roleAt(1), closing(repeat(21, 9, 10, word), finish))}.counted(9, 181),
			"output_tps=20 decode_tps~21 ttft_s=9",
		},
		"reasoning that is left out, by the count alone": {
			script{reads: slices.Concat(roleAt(8.95), closing(repeat(21, 9, 10, word), finish))}.counted(9, 181), "no_rate=hidden_tokens",
		},
		"a running count": {
			script{reads: spread(25, .5, .98, func(i int) string {
				return chunk(choice(0, `"content":"`+strings.Repeat("a", min(i/8, 1))+`"`, "") + "," + counts(100, i+1))
			})},
			"output_tps=50 decode_tps=53.12 prompt_tps=200 ttft_s=0.66",
		},
		"a tool's head":                   {script{reads: slices.Concat(roleAt(.4), call(1, 1.6, 12, "ab"))}.counted(9, 25), "output_tps=20 ttft_s=1"},
		"a tool's head, after a wait":     {script{reads: slices.Concat(roleAt(0), call(3, 3.6, 12, "ab"))}.counted(9, 25), "output_tps=20"},
		"a tool's head, with no role":     {script{reads: call(1, 1.6, 12, "ab")}.counted(9, 25), "no_rate=hidden_tokens output_tps=-"},
		"a tool's head, in a long call":   {script{reads: call(1, 21, 400, "ab")}.counted(9, 413), "output_tps~20"},
		"a tool's head, with speculation": {script{reads: slices.Concat(roleAt(.7), call(1, 2, 10, "a b c d"))}.counted(9, 53), "output_tps=40"},
		"a whole tool call":               {script{reads: slices.Concat(roleAt(.4), call(1, 1, 1, "ab"))}.counted(9, 25), "no_rate=burst"},

		"not an early role, with speculation": {script{reads: slices.Concat(roleAt(0), four)}.counted(9, 104), "output_tps=100"},
		"not an early role, with a stop string too": {
			script{body: `{"stream":true,"stop":"User:"}`, reads: slices.Concat(roleAt(0), four)}.counted(9, 104), "output_tps=100",
		},
		"not an early role, with split characters": {
			script{reads: slices.Concat(roleAt(.8), closing(repeat(51, 1, 2, text("世")), finish))}.counted(9, 102), "output_tps=100",
		},
		"not an early role before a buffered reply": {
			script{body: `{"stream":true,"stop":"User:"}`, reads: append(roleAt(0), read{at: 5, data: text(strings.Repeat(" word", 99)) + finish})}.counted(9, 99),
			"no_rate=burst",
		},
		"not keep-alives": {script{reads: slices.Concat(repeat(60, 0, 59, text("")), steady(101, 60, 62))}, "output_tps=50 ttft_s=60"},
		"not keep-alives, uncounted": {
			script{reads: slices.Concat(repeat(60, 0, 59, text("")), closing(repeat(101, 60, 62, word), finish))}, "output_tps=50 output_tokens~101",
		},
	})
}
