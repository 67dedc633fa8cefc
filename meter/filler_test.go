package meter_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

var keepAlive = data(`{"id":"chatcmpl-wait","model":"keepalive",` + choice(0, `"role":"assistant","content":""`, "") + `}`)

func fillerTrials() map[string]trial {
	const want = "model=m id=chatcmpl-1 ttft_s=3.2 output_tps=30 output_tokens=31 events=31 outcome=ok"
	banner := func(names, member string) []read {
		return repeat(30, 0, 3, data(`{`+names+choice(0, `"`+member+`":" loading"`, "")+`}`))
	}
	engine := func(last ...string) []read { return closing(repeat(31, 3.2, 4.2, word), last...) }
	return map[string]trial{
		"a keep-alive":               {reply(once(0, keepAlive), engine(finish, usage(9, 31))), want},
		"several, and no count":      {reply(repeat(3, 0, 3, strings.Replace(keepAlive, `"role":"assistant",`, "", 1)), engine(finish)), want},
		"one under the model's name": {reply(once(0, strings.Replace(keepAlive, "keepalive", "m", 1)), engine(finish)), want},
		"in mid-stream":              {reply(repeat(16, 3.2, 3.7, word), once(3.71, keepAlive), closing(repeat(15, 3.7333, 4.2, word), finish)), want},
		"and nothing else":           {reply(once(0, keepAlive)).abandoned(5), "model=unknown id=- slo_ttft=missed"},
		"a role and nothing else":    {reply(once(0, role)).abandoned(5), "model=m id=chatcmpl-1"},
		"a banner":                   {reply(banner("", "reasoning_content"), engine(finish, usage(9, 31))), want + " time_to_answer_s=3.2 slo_ttft=missed"},
		"a banner, then a role":      {reply(banner("", "content"), once(3.19, role), engine(finish)), want},
		"a banner, a role and one event": {
			reply(banner("", "content"), once(3.2, role, chunk(choice(0, `"content":"Yes"`, `"stop"`)))), "ttft_s=3.2 output_tokens=1",
		},
		"a banner and one event":         {reply(banner("", "reasoning_content"), once(3.2, chunk(choice(0, `"content":"Yes"`, `"stop"`)))), "ttft_s=3.2 output_tokens=1"},
		"a banner, a role and a hang":    {reply(banner("", "content"), once(3.2, role)).abandoned(9), "ttft_s=- slo_ttft=missed output_tokens=-"},
		"a banner with the model's name": {reply(banner(`"model":"m",`, "reasoning_content"), engine(finish)), want},
		"a banner, then think tags": {
			reply(banner("", "content"), once(3.2, text("<think>")), once(3.5, text("a"), text("</think>")), once(3.7, word, finish)), "ttft_s=3.2 time_to_answer_s=3.7",
		},
		"not a reply that a footer follows": {
			reply(engine(data(`{"id":"footer","model":"gateway",`+choice(0, `"content":" word"`, "")+`}`), finish)), "model=m id=chatcmpl-1 ttft_s=3.2 output_tokens=32",
		},
		"a banner with its own names": {
			reply(banner(`"id":"wait","model":"loader",`, "content"), engine(finish)), want,
		},
		"a banner before Ollama": {
			ollamaChat(repeat(30, 0, 3, `{"message":{"thinking":" loading"}}`+"\n"), closing(repeat(31, 3.2, 4.2, ollamaLine("content", "a")), `{"done":true}`)),
			"model=m ttft_s=3.2 output_tps=30",
		},
		"not an id for each chunk": {
			reply(closing(spread(31, 3.2, 4.2, func(i int) string { return strings.Replace(word, "chatcmpl-1", fmt.Sprint("chatcmpl-", i+1), 1) }), finish)), want,
		},
		"not names that come only at the end": {
			reply(closing(repeat(31, 3.2, 4.2, data(`{`+choice(0, `"content":" word"`, "")+`}`)), finish)), want,
		},
		"nor at the end of the first choice": {
			reply(closing(repeat(11, 1, 2, data(`{"index":0,"content":"a"}`)), data(`{"index":0,"stop":true,"model":"m"}`)),
				closing(repeat(11, 2, 3, data(`{"index":1,"content":"a"}`)), data(`{"index":1,"stop":true,"model":"m"}`))).to("/completion"),
			"model=m ttft_s=1 events=22 choices=2",
		},
	}
}

func TestFiller(t *testing.T) { try(t, fillerTrials()) }

func TestFillerNamesNoSeriesAndNoTarget(t *testing.T) {
	b := newBench(meter.Config{Targets: func(model string) meter.Targets { return map[string]meter.Targets{"m": {OutputTPS: 50}}[model] }})
	var models []string
	b.Observe(meter.Observer{Flow: func(s meter.Source) meter.Flow {
		models = append(models, s.Model)
		return new(bench)
	}})
	expect(t, b.play(reply(once(0, keepAlive), steady(31, 1, 2))), "target_tps=50 slo_output_tps=missed")
	if want := []string{meter.UnknownModel, "m"}; !slices.Equal(models, want) {
		t.Errorf("tokens were counted for %q, want %q", models, want)
	}
}

func shapeTrials() map[string]trial {
	const (
		document = `{"model":"m","choices":[{"message":{"content":"text"},"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":200}}`
		whole    = "streamed=false no_rate=not_streamed ttft_s=- slo_ttft=- output_tokens=200 outcome=ok model=m"
		single   = "choices=1 output_tps=40 output_tokens=41 outcome=ok streamed=true"
	)
	indexed := func(index func(i int) int, last int) script {
		return reply(closing(spread(41, 1, 2, func(i int) string { return chunk(choice(index(i), `"content":" word"`, "")) }), chunk(choice(last, "", `"stop"`))))
	}
	repeated := func(format string) script {
		return reply(closing(spread(41, 1, 2, func(i int) string { return chunk(fmt.Sprintf(format, strings.Repeat(" word", i+1))) }),
			chunk(`"choices":[{"delta":{},"message":{"content":" word word"},"finish_reason":"stop"}]`)))
	}
	startingWith := func(line string) script {
		return script{contentType: jsonType, reads: eachRead(steady(41, 1, 2), strings.NewReplacer("data: ", line+"\ndata: ").Replace)}
	}
	return map[string]trial{
		"a document called a stream":   {reply(once(5, document)), whole},
		"and the client leaves":        {reply(once(5, document)).abandoned(5), whole},
		"after keep-alives":            {reply(repeat(4, 1, 4, ": ping\n\n"), once(5, document)), whole},
		"wrapped in one event":         {reply(once(5, data(document), done)).asking(wholeChat), whole},
		"called NDJSON":                {ollamaChat(once(5, `{"model":"m","message":{"content":"text"},"done":true,"eval_count":200}`)), whole},
		"with no finish":               {reply(once(5, strings.Replace(document, `"stop"`, "null", 1))), "streamed=false outcome=truncated"},
		"one line of a stream":         {ollamaChat(once(1, ollamaLine("content", "a"))).abandoned(9), "streamed=true ttft_s=1 outcome=client_abort"},
		"lines called a stream":        {reply(eachRead(steady(41, 1, 2), strings.NewReplacer("data: ", "").Replace)), single},
		"a stream that starts with id": {startingWith("id: 1"), single},
		"or with retry":                {startingWith("retry: 1000"), single},

		"an index that counts chunks": {indexed(func(i int) int { return i }, 41), single},
		"past the most choices":       {indexed(func(i int) int { return 1000 + i }, 0), single},
		"or counts blocks":            {indexed(func(i int) int { return i / 20 }, 2), single},
		"a message beside each delta": {repeated(`"choices":[{"delta":{"content":" word"},"message":{"content":" word%.0s"}}]`), single},
		"all the text so far, first":  {repeated(`"choices":[{"message":{"content":"%s"},"delta":{"content":" word"}}]`), single},
	}
}

func TestTheBodyDecidesTheShape(t *testing.T) { try(t, shapeTrials()) }
