package meter_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func checkWithin(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if !(math.Abs(got-want) <= share*want) {
		t.Errorf("%s is %.4g, want %.4g within %v%%", what, got, want, 100*share)
	}
}

// train plays the first three passages of a kind with their counts, and returns
// the tokens of the others.
func (b *bench) train(t *testing.T, e engine, random *rand.Rand, kind string) []string {
	t.Helper()
	all := passages(t, kind)
	for _, passage := range all[:3] {
		tokens := qwenTokens(t, passage)
		s, _ := e.generate(random, tokens)
		b.play(s.counted(10, len(tokens)))
	}
	return qwenTokens(t, strings.Join(all[3:], "\n"))
}

var engines = map[string]engine{
	"plain":                       {step: .1, stepTokens: 1, roleAt: 1},
	"silent on split characters":  {step: .1, stepTokens: 1, roleAt: 1, silent: true},
	"speculative":                 {step: .2, stepTokens: 4, roleAt: 1, silent: true},
	"mildly speculative":          {step: .2, stepTokens: 2, roleAt: 1, silent: true},
	"with a stop string":          {step: .1, stepTokens: 1, roleAt: 1, silent: true, stop: "Observation:"},
	"speculative, with a stop":    {step: .2, stepTokens: 4, roleAt: 1, silent: true, stop: "Observation:"},
	"with a long stream interval": {step: .4, stepTokens: 10, roleAt: 1},
}

// One model is trained on every kind of text, as its traffic would mix them.
func TestAFewCountedRepliesMakeLiveFiguresRight(t *testing.T) {
	for name, e := range engines {
		b, random, unseen := newBench(meter.Config{}), rand.New(rand.NewPCG(1, 2)), map[string][]string{}
		for _, kind := range textKinds {
			unseen[kind] = b.train(t, e, random, kind)
		}
		for _, kind := range textKinds {
			t.Run(name+"/"+kind, func(t *testing.T) {
				s, tps := e.generate(random, unseen[kind])
				before, x, end, truth := b.tokens, b.begin(s), s.reads[len(s.reads)-1].at, float64(len(unseen[kind]))
				feed(x, s.reads...)
				checkWithin(t, "the live count", float64(b.tokens-before), truth, .1)
				x.End(nil, at(end))
				checkWithin(t, "the estimate", float64(*b.last().OutputTokens), truth, .1)
				checkWithin(t, "the speed", value(b.last().OutputTPS), tps, .1)
			})
		}
	}
}

func TestAnUnfamiliarScriptIsTakenToHaveTheUsualTokensToAnEvent(t *testing.T) {
	for _, kind := range []string{"chinese", "russian", "hindi", "digits"} {
		t.Run(kind, func(t *testing.T) {
			b, e, random := newBench(meter.Config{}), engines["speculative"], rand.New(rand.NewPCG(1, 2))
			e.silent = false
			english := qwenTokens(t, strings.Join(passages(t, "english"), "\n"))
			for range 3 {
				s, _ := e.generate(random, english)
				b.play(s.counted(10, len(english)))
			}
			tokens := qwenTokens(t, strings.Join(passages(t, kind), "\n"))
			s, _ := e.generate(random, tokens)
			checkWithin(t, "the estimate", float64(*b.play(s).OutputTokens), float64(len(tokens)), .1)
		})
	}
}

func TestOneScriptDoesNotSpoilAnother(t *testing.T) {
	for _, kind := range textKinds {
		b, e, random := newBench(meter.Config{}), engines["speculative"], rand.New(rand.NewPCG(1, 2))
		b.train(t, e, random, kind)
		tokens := qwenTokens(t, strings.Join(passages(t, "english"), "\n"))
		s, _ := e.generate(random, tokens)
		feed(b.begin(s), s.reads...)
		checkWithin(t, "the live count after "+kind, float64(b.InFlight(at(99))[0].OutputTokens), float64(len(tokens)), .1)
	}
}

func TestWithNoHistoryAWordIsAToken(t *testing.T) {
	for _, kind := range textKinds {
		t.Run(kind, func(t *testing.T) {
			tokens := qwenTokens(t, strings.Join(passages(t, kind), "\n"))
			s, tps := engines["plain"].generate(rand.New(rand.NewPCG(1, 2)), tokens)
			r := newBench(meter.Config{}).play(s)
			checkWithin(t, "the estimate", float64(*r.OutputTokens), float64(len(tokens)), .01)
			expect(t, r, fmt.Sprintf("token_source=estimate output_tps~%v", tps))
		})
	}
}

func TestAStopStringDoesNotHideSpeculation(t *testing.T) {
	for _, kind := range []string{"english", "code"} {
		for _, stepTokens := range []int{1, 2, 3} {
			for _, held := range []string{"", "Observation:"} {
				tokens := qwenTokens(t, strings.Join(passages(t, kind), "\n"))
				s, _ := engine{step: .1, stepTokens: stepTokens, roleAt: 1, silent: true, stop: held}.generate(rand.New(rand.NewPCG(1, 2)), tokens)
				s.body = `{"stream":true,"stop":"Observation:"}`
				what := fmt.Sprintf("%s, %d to a step, holding %q: the estimate", kind, stepTokens, held)
				checkWithin(t, what, float64(*newBench(meter.Config{}).play(s).OutputTokens), float64(len(tokens)), .05)
			}
		}
	}
}

func TestShortRepliesDoNotSpoilWhatIsLearned(t *testing.T) {
	for answer, tokens := range map[string]int{"Yes": 2, "The report was sent to the wrong office last week.": 12} {
		b := newBench(meter.Config{})
		for range 300 {
			b.play(wholeReply(1, `{"model":"m","choices":[{"message":{"content":"`+answer+`"},"finish_reason":"stop"}],`+counts(9, tokens)+`}`))
		}
		for event, want := range map[string]float64{word: 100, text(" one two three"): 300} {
			before, x := b.tokens, b.begin(script{})
			feed(x, repeat(100, 1, 2, event)...)
			checkWithin(t, "the live count after "+answer, float64(b.tokens-before), want, .15)
		}
	}
}

func TestEventsOfSeveralWordsAreTokenized(t *testing.T) {
	sentence := " She counted the ships that passed."
	try(t, map[string]trial{
		"all of them":     {script{reads: closing(repeat(10, 1, 2, text(sentence)), finish)}, "output_tokens=70"},
		"one among words": {script{reads: closing(repeat(30, 1, 2, word), text(strings.Repeat(" word", 20)), finish)}, "output_tokens=50"},
		"without spaces":  {script{reads: closing(repeat(10, 1, 2, text("服务变慢的时候先看看")), finish)}, "output_tokens=60"},
		"listed, so no need": {
			script{reads: closing(repeat(10, 1, 2, chunk(`"choices":[{"delta":{"content":"`+sentence+`"},"logprobs":{"content":[{},{},{}]}}]`)), finish)},
			"output_tokens=30 token_source=estimate",
		},
	})
}

func TestLiveSpeed(t *testing.T) {
	digits := text("2024")
	running := func(i int) string {
		return chunk(choice(0, `"content":" достопримечательность и"`, "") + "," + counts(9, i+1))
	}
	for name, c := range map[string]struct {
		target    float64
		history   []read
		reads     []read
		tps       float64
		state     meter.State
		estimated bool
	}{
		"Hindi":           {10, nil, repeat(65, 1, 9, text(" पुस्तकालय")), 8, meter.StateSlow, true},
		"Russian":         {10, nil, repeat(65, 1, 9, text(" оборудование")), 8, meter.StateSlow, true},
		"a running count": {10, nil, spread(65, 1, 9, running), 8, meter.StateSlow, false},
		"digits under speculation": {
			30, closing(repeat(30, 1, 3, digits), finish, usage(9, 120)), repeat(111, 1, 9, digits), 55, meter.StateStreaming, true,
		},
		"one word of four tokens": {
			30, closing(repeat(30, 1, 3, text(" GATTACA")), finish, usage(9, 120)), repeat(111, 1, 9, text(" CTAGGCT")), 55, meter.StateStreaming, true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(meter.Config{Targets: func(string) meter.Targets { return meter.Targets{OutputTPS: c.target} }})
			for range 3 {
				b.play(script{reads: c.history})
			}
			feed(b.begin(script{}), c.reads...)
			s := b.InFlight(at(9))[0]
			if checkWithin(t, "the speed", *s.RecentTPS, c.tps, .1); s.State != c.state || s.Estimated != c.estimated {
				t.Errorf("the state is %s and estimated is %v, want %s and %v", s.State, s.Estimated, c.state, c.estimated)
			}
		})
	}
}

func TestAVocabularyUnlikeThePriorIsLearned(t *testing.T) {
	b, event := newBench(meter.Config{}), text(" one two three")
	for range 3 {
		b.play(script{reads: closing(repeat(30, 1, 2, event), finish, usage(9, 150))})
	}
	checkWithin(t, "the estimate", float64(*b.play(script{reads: closing(repeat(100, 1, 2, event), finish)}).OutputTokens), 500, .1)
}

func TestARunningStreamGainsFromWhatIsLearned(t *testing.T) {
	b, digits := newBench(meter.Config{}), text("123")
	x := b.begin(script{})
	feed(x, read{at: 1, data: digits})
	b.play(script{reads: closing(repeat(50, 1, 2, digits), finish, usage(9, 150))})
	feed(x, repeat(100, 2, 4, digits)...)
	checkWithin(t, "the live count", float64(b.InFlight(at(4))[0].OutputTokens), 303, .05)
}

func TestWhatIsLearnedStaysWithItsModel(t *testing.T) {
	b, digits := newBench(meter.Config{}), text("123")
	b.play(script{reads: closing(repeat(50, 1, 2, digits), finish, usage(9, 150))})
	other := strings.ReplaceAll(digits, `"model":"m"`, `"model":"other"`)
	expect(t, b.play(script{reads: closing(repeat(50, 1, 2, other), finish)}), "model=other output_tokens=50")
}

func TestOddRepliesDoNotSpoilWhatIsLearned(t *testing.T) {
	for name, odd := range map[string]script{
		"hidden tokens":       {reads: closing(repeat(50, 1, 2, word), finish, usage(9, 5000))},
		"a few hidden tokens": {reads: closing(repeat(50, 1, 2, word), finish, usage(9, 110))},
		"hidden reasoning":    {reads: closing(repeat(50, 1, 2, word), finish, usage(9, 150, `,"reasoning_tokens":100`))},
		"zeros":               {reads: closing(repeat(50, 1, 2, word), finish, usage(0, 0))},
		"an error":            {reads: closing(repeat(50, 1, 2, word), data(`{"error":{}}`), usage(9, 100))},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(meter.Config{})
			for range 5 {
				b.play(script{reads: steady(50, 1, 2)})
			}
			b.play(odd)
			expect(t, b.play(script{reads: closing(repeat(100, 1, 2, word), finish)}), "output_tokens~100")
			checkWithin(t, "the input", float64(*b.last().InputTokens), 10, .1)
		})
	}
}

func TestANewVocabularyUnderTheSameNameIsLearned(t *testing.T) {
	b := newBench(meter.Config{})
	for i := range 110 {
		tokens := 50
		if i >= 100 {
			tokens = 150
		}
		b.play(script{reads: closing(repeat(50, 1, 2, text("123")), finish, usage(9, tokens))})
	}
	checkWithin(t, "the estimate", float64(*b.play(script{reads: closing(repeat(50, 1, 2, text("123")), finish)}).OutputTokens), 150, .1)
}

func TestCapturesAreEstimatedByTheirHistory(t *testing.T) {
	for name, want := range map[string]string{
		"vllm/chat_stream_spec_numbers":  "input_tokens~133 output_tokens~121 output_tps~60.4",
		"vllm/chat_stream_tool_required": "input_tokens~153 output_tokens~28 output_tps~40.1",
	} {
		t.Run(name, func(t *testing.T) {
			b, c := newBench(meter.Config{}), captureNamed(t, name)
			for range 3 {
				b.play(captureNamed(t, "vllm/chat_stream_usage").script())
				b.play(c.script().counted(*c.Truth.Input, *c.Truth.Output))
			}
			expect(t, b.play(c.script()), want+" token_source=estimate input_token_source=estimate")
		})
	}
}

func TestATemplatesTokensAreAddedToAnUnfamiliarPrompt(t *testing.T) {
	b, reads := newBench(meter.Config{}), closing(repeat(9, 1, 2, word), finish)
	request := func(prompt string) script {
		return script{body: `{"messages":[{"content":"` + prompt + `"}],"tools":[{"name":"f"}]}`, reads: reads}
	}
	unfamiliar := request(passages(t, "chinese")[0])
	bare := *b.play(unfamiliar).InputTokens
	short := *b.play(request("Hi")).InputTokens
	b.play(request("Hi").counted(short+100, 9))
	expect(t, b.play(unfamiliar), fmt.Sprintf("input_tokens~%d", bare+100))
}

func TestACacheMissThatIsLeftOut(t *testing.T) {
	const hit = `,"prompt_tokens_details":{"cached_tokens":80}`
	b := newBench(meter.Config{})
	reply := script{reads: closing(repeat(11, 1, 2, word), finish)}
	miss := reply.counted(100, 11)
	expect(t, b.play(miss), "cached_tokens=- prompt_rate_source=apparent")
	expect(t, b.play(reply.counted(100, 11, hit)), "cached_tokens=80 prompt_tps=20 prompt_rate_source=ttft")
	expect(t, b.play(miss), "cached_tokens=0 prompt_tps=100 prompt_rate_source=ttft")

	leftEarly := script{reads: repeat(11, 1, 2, chunk(choice(0, `"content":" a"`, "")+","+counts(100, 1))), cause: context.Canceled}
	expect(t, b.play(leftEarly), "input_tokens=100 cached_tokens=-")
	otherAPI := wholeReply(1, `{"model":"m","done":true,"prompt_eval_count":100}`).to("/api/chat")
	expect(t, b.play(otherAPI), "input_tokens=100 cached_tokens=-")

	for range 1000 {
		b.play(miss)
	}
	expect(t, b.play(miss), "cached_tokens=- prompt_rate_source=apparent")
}

func TestProfilesTakeBoundedMemory(t *testing.T) {
	b := &bench{Meter: meter.New(meter.Config{})}
	addModels := func(from int) {
		for i := from; i < from+2000; i++ {
			reads := slices.Clone(steady(5, 1, 2))
			reads[0].data = strings.ReplaceAll(word, `"model":"m"`, fmt.Sprintf(`"model":"m%d"`, i))
			x := b.begin(script{})
			feed(x, reads...)
			x.End(nil, at(2))
		}
	}
	addModels(0)
	before := liveHeap()
	if addModels(2000); liveHeap() > before+1<<20 {
		t.Errorf("2,000 more models took %d bytes, want at most 1 MiB", liveHeap()-before)
	}
	b.Wait()
}
