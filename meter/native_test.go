package meter_test

import (
	"bytes"
	"fmt"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestSGLang(t *testing.T)          { try(t, sglangTrials()) }
func TestTGI(t *testing.T)             { try(t, tgiTrials()) }
func TestGemini(t *testing.T)          { try(t, geminiTrials()) }
func TestVLLMsOwnRoutes(t *testing.T)  { try(t, vllmRouteTrials()) }
func TestRerankAndScores(t *testing.T) { try(t, rerankTrials()) }
func TestTranscriptions(t *testing.T)  { try(t, transcriptionTrials()) }

func sglangObject(text string, tokens int, finish, more string) string {
	return fmt.Sprintf(`{"text":"%s","output_ids":[1],"meta_info":{"id":"r7","finish_reason":%s,"prompt_tokens":5,"completion_tokens":%d,"cached_tokens":2,"reasoning_tokens":0}%s}`,
		text, finish, tokens, more)
}

// sglangStream has 21 events from 1 s to 2 s, each with step more tokens.
func sglangStream(step int, finish string, text func(i int) string, suffixes ...string) script {
	reads := spread(21, 1, 2, func(i int) (events string) {
		for _, more := range append(suffixes, "")[:max(len(suffixes), 1)] {
			events += data(sglangObject(text(i), step*(i+1), map[bool]string{true: finish, false: "null"}[i == 20], more))
		}
		return events
	})
	return script{path: "/generate", body: `{"text":"Name a colour.","stream":true}`, reads: reads}
}

const sglangStop = `{"type":"stop","matched":2}`

func soFar(i int) string { return strings.Repeat(" word", i+1) }

func sglangTrials() map[string]trial {
	const batch = `{"text":["a","b"],"stream":true}`
	thinking := func(i int) string {
		return ("<think>" + strings.Repeat(" aaaaaa", 8) + "      </think> " + strings.Repeat(" bbbbbb", 11))[:7*(i+1)]
	}
	whole := sglangObject("a b c", 3, sglangStop, "")
	return map[string]trial{
		"cumulative": {
			sglangStream(1, sglangStop, soFar),
			"endpoint=sglang model=unknown id=r7 output_tokens=21 token_source=server input_tokens=5 cached_tokens=2 ttft_s=1 output_tps=20 finish_reason=stop outcome=ok",
		},
		"three tokens to an event": {sglangStream(3, `{"type":"length"}`, soFar), "output_tokens=63 output_tps=60 events=21 finish_reason=length"},
		"abandoned":                {sglangStream(1, "null", soFar).abandoned(2), "outcome=client_abort output_tokens=21 token_source=server output_tps=20"},
		"aborted":                  {sglangStream(1, `{"type":"abort","message":"Aborted","status_code":null}`, soFar), "outcome=truncated finish_reason=abort"},
		"aborted by a failure":     {sglangStream(1, `{"type":"abort","status_code":503}`, soFar), "outcome=upstream_error"},
		"thinking":                 {sglangStream(1, sglangStop, thinking), "ttft_s=1 time_to_answer_s=1.55 reasoning_tokens=-"},
		"a batch":                  {sglangStream(1, sglangStop, soFar, `,"index":1`, `,"index":0`).asking(batch), "choices=2 output_tokens=42 input_tokens=10 output_tps=20"},
		"two choices": {
			sglangStream(1, sglangStop, soFar, `,"index":0`, `,"index":1`).asking(`{"input_ids":[1,2],"sampling_params":{"n":2},"stream":true}`),
			"choices=2 output_tokens=42 input_tokens=5 output_tps=20",
		},
		"a bad request": {reply(once(1, data(`{"error":{"message":"too long","code":400}}`), done)).to("/generate").asking(batch), "endpoint=sglang outcome=client_error"},
		"whole":         {wholeReply(1, whole).to("/generate").asking(`{"text":"a"}`), "streamed=false output_tokens=3 input_tokens=5 outcome=ok"},
		"a whole batch": {wholeReply(1, "["+whole+","+whole+"]").to("/generate").asking(`{"text":["a","b"]}`), "streamed=false output_tokens=6 input_tokens=10 choices=2"},
	}
}

func TestSGLangsTextIsTakenOnce(t *testing.T) {
	pieces := strings.Fields(strings.Repeat("the to then a world ", 5))
	for name, text := range map[string]func(int) string{
		"cumulative":  soFar,
		"incremental": func(i int) string { return " " + pieces[i] },
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, newBench(meter.Config{CommonTokenizer: true}).play(sglangStream(1, sglangStop, text)), "common_tokens=21 output_tokens=21")
		})
	}
}

func tgiTrials() map[string]trial {
	const body = `{"inputs":"Name a colour.","parameters":{"details":true}}`
	token := func(i int, rest string) string {
		return fmt.Sprintf("data:{\"index\":%d,\"token\":{\"id\":51,\"text\":\" word\",\"special\":false},%s}\n\n", i+1, rest)
	}
	stream := func(path, body, last string) script {
		return reply(spread(20, 1, 1.95, func(i int) string { return token(i, `"generated_text":null,"details":null`) }), once(2, last)).to(path).asking(body)
	}
	last := func(details string) string { return token(20, `"generated_text":"`+soFar(20)+`","details":`+details) }
	whole := func(path, document string) script {
		s := wholeReply(1, document).to(path).asking(body)
		s.replyHeader = http.Header{"X-Prompt-Tokens": {"5"}, "X-Generated-Tokens": {"9"}, "X-Inference-Time": {"300"}}
		return s
	}
	const want = "endpoint=tgi output_tokens=21 token_source=server choices=1 ttft_s=1 output_tps=20 outcome=ok "
	return map[string]trial{
		"with details": {
			stream("/generate_stream", body, last(`{"finish_reason":"eos_token","generated_tokens":21,"input_length":5}`)),
			want + "input_tokens=5 input_token_source=server finish_reason=eos_token",
		},
		"without":       {stream("/generate_stream", body, last("null")), want + "input_token_source=estimate"},
		"at the root":   {stream("/", `{"inputs":"a","stream":true}`, last("null")), want},
		"on SageMaker":  {stream("/invocations", `{"inputs":"a","stream":true}`, last("null")), want},
		"cut":           {stream("/generate_stream", body, ""), "outcome=truncated"},
		"failing":       {stream("/generate_stream", body, data(`{"error":"out of memory","error_type":"generation"}`)), "outcome=upstream_error output_tokens=20"},
		"a bad request": {reply(once(1, data(`{"error":"too long","error_type":"validation"}`))).to("/generate_stream").asking(body), "outcome=client_error"},
		"given up":      {script{path: "/generate_stream", body: body, status: -1}.abandoned(3), "slo_ttft=missed"},
		"whole":         {whole("/generate", `{"generated_text":"Teal"}`), "endpoint=tgi input_tokens=5 output_tokens=9 token_source=server no_rate=not_streamed outcome=ok"},
		"in an array":   {whole("/", `[{"generated_text":"Teal"}]`), "endpoint=tgi output_tokens=9 streamed=false outcome=ok"},
		"with no count": {wholeReply(1, `{"generated_text":"one two"}`).to("/generate").asking(body), "output_tokens=2 token_source=estimate"},
	}
}

func geminiTrials() map[string]trial {
	const (
		body   = `{"contents":[{"role":"user","parts":[{"text":"Name a colour."}]}]}`
		path   = "/v1beta/models/asked:streamGenerateContent"
		answer = `{"text":" a b c d e"}`
		stop   = `,"finishReason":"STOP"`
	)
	object := func(part, finish string, candidates, thoughts int) string {
		return fmt.Sprintf(`{"candidates":[{"content":{"parts":[%s],"role":"model"}%s}],"usageMetadata":{"promptTokenCount":9,"cachedContentTokenCount":4,`+
			`"candidatesTokenCount":%d,"thoughtsTokenCount":%d,"toolUsePromptTokenCount":70,"totalTokenCount":%d},"modelVersion":"gem","responseId":"g1"}`,
			part, finish, candidates, thoughts, 79+candidates+thoughts)
	}
	objects := func(finish string, thoughts int, frame func(i int, object string) string) []read {
		return spread(11, 1, 2, func(i int) string {
			return frame(i, object(answer, map[bool]string{true: finish}[i == 10], 5*(i+1), thoughts))
		})
	}
	sse := func(_ int, object string) string { return "data: " + object + "\r\n\r\n" }
	array := func(i int, object string) string {
		return map[bool]string{true: "[", false: ",\r\n"}[i == 0] + strings.ReplaceAll(object, `,"`, ",\n  \"")
	}
	stream := func(contentType string, runs ...[]read) script {
		s := reply(runs...).to(path).asking(body)
		s.contentType = contentType
		return s
	}
	thoughts := spread(5, .5, .9, func(i int) string { return sse(i, object(`{"text":" a b c d e","thought":true}`, "", 0, 5*(i+1))) })
	summary := spread(5, .5, .9, func(i int) string {
		return sse(i, object(`{"thought":true,"text":" one two six ten red"}`, "", 0, 100*(i+1)))
	})
	const want = "endpoint=gemini model=gem id=g1 streamed=true input_tokens=9 cached_tokens=4 token_source=server finish_reason=STOP outcome=ok "
	whole := func(document string) script {
		return wholeReply(1, document).to("/v1/models/asked:generateContent").asking(body)
	}
	return map[string]trial{
		"as events":         {stream("", objects(stop, 0, sse)), want + "output_tokens=55 ttft_s=1 output_tps=50"},
		"as an array":       {stream(jsonType, closing(objects(stop, 0, array), "\n]")), want + "output_tokens=55 ttft_s=1 output_tps=50"},
		"hidden thinking":   {stream("", objects(stop, 300, sse)), want + "output_tokens=355 reasoning_tokens=300 output_tps=50"},
		"streamed thinking": {stream("", thoughts, objects(stop, 25, sse)), want + "output_tokens=80 ttft_s=0.5 time_to_answer_s=1 output_tps=50"},
		"only the thinking at first": {
			stream("", once(1, sse(0, `{"candidates":[{"content":{"parts":[`+answer+`]}}],"usageMetadata":{"thoughtsTokenCount":300}}`)), objects(stop, 300, sse)[1:]),
			"output_tokens=355 output_tps=50",
		},
		"only the thinking, ever": {
			stream("", closing(repeat(11, 1, 2, sse(0, `{"candidates":[{"content":{"parts":[`+answer+`]}}],"usageMetadata":{"thoughtsTokenCount":300}}`)),
				sse(0, `{"candidates":[{"finishReason":"STOP"}]}`))),
			"output_tokens=355 token_source=estimate output_tps=50",
		},
		"a summary of it":  {stream("", summary, objects(stop, 500, sse)), want + "output_tokens=555 ttft_s=0.5 output_tps~50"},
		"cut":              {stream("", objects("", 0, sse)), "outcome=truncated output_tps=50"},
		"abandoned":        {stream(jsonType, objects("", 0, array)).abandoned(2), "outcome=client_abort output_tokens=55 output_tps=50"},
		"given up":         {stream(jsonType).abandoned(3), "streamed=true slo_ttft=missed input_token_source=estimate"},
		"a bad tool call":  {stream("", objects(`,"finishReason":"MALFORMED_FUNCTION_CALL"`, 0, sse)), "outcome=upstream_error"},
		"a filter":         {stream("", objects(`,"finishReason":"SAFETY"`, 0, sse)), "outcome=ok finish_reason=SAFETY"},
		"an error":         {stream(jsonType, closing(objects("", 0, array), `,{"error":{"code":503}}]`)), "outcome=upstream_error"},
		"a blocked prompt": {stream("", once(3, data(`{"promptFeedback":{"blockReason":"SAFETY"}}`))), "outcome=client_error slo_ttft=-"},
		"two candidates": {
			stream("", spread(22, 1, 2, func(i int) string {
				return sse(i, object(answer, fmt.Sprintf(`,"index":%d`, i%2)+map[bool]string{true: stop}[i >= 20], 5*(i+1), 0))
			})),
			"choices=2 output_tokens=110 input_tokens=9 token_source=server",
		},
		"whole":         {whole(object(`{"functionCall":{"name":"f","args":{"a":1}}}`, stop, 7, 40)), "streamed=false output_tokens=47 reasoning_tokens=40 outcome=ok"},
		"with no model": {whole(`{"candidates":[{"content":{"parts":[{"text":"a"}]},"finishReason":"STOP"}]}`), "model=asked"},
		"not found":     {script{path: path, body: body, status: 404}, "model=unknown outcome=client_error"},
	}
}

func vllmRouteTrials() map[string]trial {
	const path, body = "/inference/v1/generate", `{"token_ids":[9,8,7],"sampling_params":{"max_tokens":99},"stream":true}`
	ids := func(finish string) string {
		return data(`{"request_id":"r7","choices":[{"index":0,"token_ids":[51,52],"finish_reason":` + finish + `}],"usage":null}`)
	}
	tokens := func(last ...string) script {
		return reply(repeat(10, 1, 1.9, ids("null")), once(2, last...)).to(path).asking(body)
	}
	return map[string]trial{
		"tokens": {
			tokens(ids(`"length"`), data(`{"request_id":"r7","choices":[],`+counts(3, 22)+`}`), done),
			"endpoint=completions id=r7 input_tokens=3 output_tokens=22 ttft_s=1 output_tps=20 outcome=ok",
		},
		"with no usage": {tokens(ids(`"stop"`), done), "output_tokens=22 token_source=server input_tokens=- output_tps=20"},
		"whole": {
			wholeReply(1, `{"request_id":"r7","model":"m","choices":[{"token_ids":[5,6],"finish_reason":"stop"}],`+counts(3, 2)+`}`).to(path).asking(body),
			"model=m output_tokens=2 outcome=ok",
		},
		"a batch": {
			wholeReply(1, `{"model":"m","choices":[{"index":0,"message":{"content":"a"},"finish_reason":"stop"},{"index":1,"message":{"content":"b"},"finish_reason":"length"}],`+
				counts(60, 18)+`}`).to("/v1/chat/completions/batch").asking(`{"messages":[[{"content":"a"}],[{"content":"b"}]]}`),
			"endpoint=chat choices=2 input_tokens=60 output_tokens=18 outcome=ok",
		},
	}
}

func rerankTrials() map[string]trial {
	scored := func(path, document, want string) trial {
		return trial{
			wholeReply(1, document).to(path).asking(`{"query":"colour","documents":["teal","anvil"]}`),
			want + " endpoint=rerank outcome=ok output_tokens=- output_tps=- e2e_tps=- concurrency=- no_rate=no_output slo_ttft=-",
		}
	}
	const results = `{"id":"x","model":"r","usage":{"prompt_tokens":14,"total_tokens":14},"results":[{"index":0,"document":{"text":"teal"}}]}`
	return map[string]trial{
		"rerank":         scored("/v1/rerank", results, "model=r input_tokens=14"),
		"on SageMaker":   scored("/invocations", results, "model=r input_tokens=14"),
		"a score":        scored("/score", `{"model":"r","data":[{"score":0.9}],`+counts(14, 2)+`}`, "input_tokens=14"),
		"only the total": scored("/v1/rerank", `{"usage":{"total_tokens":14}}`, "input_tokens=14"),
		"Cohere":         scored("/v2/rerank", `{"meta":{"tokens":{"input_tokens":14},"billed_units":{"search_units":1}}}`, "input_tokens=14"),
		"SGLang":         scored("/v1/rerank", `[{"score":1,"meta_info":{"prompt_tokens":6}},{"score":0,"meta_info":{"prompt_tokens":8}}]`, "input_tokens=14"),
		"a bare array":   scored("/rerank", `[{"index":0,"score":0.9}]`, "input_tokens=-"),
		"an empty one":   scored("/rerank", `[]`, "input_tokens=-"),
		"cut":            {wholeReply(1, results[:70]).to("/v1/rerank"), "outcome=truncated"},
	}
}

const boundary = "a-boundary"

// form is an upload whose fields come after a file that imitates them.
func form(fileBytes int, namesAndValues ...string) string {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	_ = w.SetBoundary(boundary)
	file, _ := w.CreateFormFile("file", "a.wav")
	fmt.Fprint(file, "Content-Disposition: form-data; name=\"stream\"\r\n\r\ntrue\r\n", strings.Repeat("\x00", fileBytes))
	for i := 0; i < len(namesAndValues); i += 2 {
		_ = w.WriteField(namesAndValues[i], namesAndValues[i+1])
	}
	_ = w.Close()
	return body.String()
}

func formHeader(body string) http.Header {
	if !strings.HasPrefix(body, "--") {
		return nil
	}
	return http.Header{"Content-Type": {"multipart/form-data; boundary=" + boundary}}
}

func upload(stream string, s script) script {
	s.path, s.body = "/v1/audio/transcriptions", form(100, "model", "whisper", "stream", stream)
	s.header = formHeader(s.body)
	return s
}

func transcriptionTrials() map[string]trial {
	piece := func(text, finish string) string {
		return data(`{"id":"t1","object":"transcription.chunk","model":"w","choices":[{"delta":{"content":"` + text + `"},"finish_reason":` + finish + `}]}`)
	}
	words := func(first, last float64, rest ...string) []read {
		return closing(repeat(11, first, last, piece(" word", "null")), rest...)
	}
	typed := func(each string, last ...string) script {
		return upload("true", reply(closing(repeat(11, 1, 2, data(each)), last...)))
	}
	text := func(contentType, body string) trial {
		return trial{upload("false", script{contentType: contentType, reads: once(1, body)}), "outcome=ok no_rate=not_streamed output_tokens=- streamed=false"}
	}
	const want = "endpoint=transcriptions ttft_s=1 output_tps=10 output_tokens=11 events=11 outcome=ok "
	all := `"text":"` + soFar(10) + `"`
	return map[string]trial{
		"vLLM":         {upload("true", reply(words(1, 2, piece("", `"stop"`), done))), want + "model=w token_source=estimate input_tokens=-"},
		"a long sound": {upload("true", reply(words(1, 2, piece("", `"stop"`)), words(2.1, 3.1, piece("", `"stop"`), done))), "output_tokens=22 output_tps=10 outcome=ok"},
		"OpenAI": {
			typed(`{"type":"transcript.text.delta","delta":" word"}`, data(`{"type":"transcript.text.segment",`+all+`}`),
				data(`{"type":"transcript.text.done",`+all+`,"usage":{"type":"tokens","input_tokens":30,"output_tokens":11,"total_tokens":41}}`)),
			want + "token_source=server input_tokens=30",
		},
		"by speaker": {typed(`{"type":"transcript.text.segment","text":" word"}`, data(`{"type":"transcript.text.done",`+all+`}`)), want},
		"Mistral":    {typed(`{"text":" word","type":"transcription.text.delta"}`, data(`{"type":"transcription.done",`+all+`}`)), want},
		"cut":        {typed(`{"type":"transcript.text.delta","delta":" word"}`), "outcome=truncated"},
		"whole": {
			upload("false", wholeReply(1, `{"text":"one two three","usage":{"type":"duration","seconds":4}}`)),
			"outcome=ok no_rate=not_streamed output_tokens=3 token_source=estimate input_tokens=-",
		},
		"silence":                   {upload("false", wholeReply(1, `{"text":""}`)), "outcome=ok no_rate=no_output"},
		"text":                      text("text/plain", "error: said the keeper\n"),
		"text in place of a stream": {upload("true", script{contentType: "text/plain", reads: once(1, "Hello")}), "outcome=ok streamed=false"},
		"empty text":                text("text/plain", "\n"),
		"srt":                       text("application/x-subrip", "1\n00:00:00,000 --> 00:00:01,000\n[Music]\n"),
		"vtt called JSON":           text(jsonType, "WEBVTT\n\n"),
		"given up":                  {upload("True", script{status: -1}).abandoned(3), "streamed=true slo_ttft=missed concurrency=1"},
		"whole, given up":           {upload("false", script{status: -1}).abandoned(3), "streamed=false slo_ttft=-"},
	}
}

func TestAFormIsReadAsItPasses(t *testing.T) {
	b, s := newBench(meter.Config{}), upload("true", reply(steady(5, 1, 2)))
	expect(t, b.play(s), "model=m")
	for name, c := range map[string]struct{ body, want string }{
		"a large file":   {form(20<<20, "stream", "true", "model", "whisper"), "model=m streamed=true"},
		"a large header": {form(0, strings.Repeat("n", 5<<20), "", "stream", "true"), "streamed=false"},
		"cut":            {strings.TrimSuffix(form(0, "stream", "true"), "--\r\n"), "streamed=false"},
	} {
		t.Run(name, func(t *testing.T) {
			s.body, s.status = c.body[:1], -1
			rest := []byte(c.body[1:])
			used := allocatedBy(func() {
				x := b.begin(s)
				for ; len(rest) > 0; rest = rest[min(len(rest), 1000):] {
					x.RequestBody(rest[:min(len(rest), 1000)], 0)
				}
				x.End(http.ErrServerClosed, at(1))
			})
			if expect(t, b.last(), c.want); used > 256<<10 {
				t.Errorf("allocated %d bytes, want at most 256 KiB", used)
			}
		})
	}
}
