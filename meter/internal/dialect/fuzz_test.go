package dialect

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// transcript is everything that a reply yields when it comes in such pieces.
func transcript(d *Dialect, contentType string, body []byte, step int) (events []string, text string) {
	r := Reply{Sample: wire.Sample{Blocks: 2}}
	r.Open(d, &Request{complete: true}, http.Header{"Content-Type": {contentType}}, func(e *wire.Event) { events = append(events, fmt.Sprintf("%+v", *e)) })
	for piece := range slices.Chunk(body, step) {
		r.Write(piece)
	}
	text, _ = r.Sample.Text()
	return append(events, fmt.Sprint(r.ID, r.Model, r.Dialect.Endpoint, r.Streamed(), r.Whole(), r.Err())), text
}

func checkAnySplit(t *testing.T, d *Dialect, contentType string, body []byte, step uint8) {
	whole, wholeText := transcript(d, contentType, body, len(body)+1)
	split, splitText := transcript(d, contentType, body, int(step)+1)
	if !slices.Equal(whole, split) || wholeText != splitText || !utf8.ValidString(wholeText) {
		t.Fatalf("whole: %q %q\nin pieces: %q %q", whole, wholeText, split, splitText)
	}
}

func FuzzFraming(f *testing.F) {
	const event = `{"choices":[{"delta":{"content":"a"}}]}`
	for _, contentType := range []string{"text/event-stream", "application/x-ndjson", "application/json"} {
		f.Add(contentType, []byte("\uFEFF: c\r\nevent: error\rdata:"+event+"\n\ndata: {\ndata: }\n\nerror: x\ndata: [DONE]\n\n"), uint8(0))
		f.Add(contentType, []byte(event+"\nbad\n["+event+"]\n{\n \"error\": {}\n}"), uint8(2))
	}
	f.Fuzz(func(t *testing.T, contentType string, body []byte, step uint8) {
		checkAnySplit(t, chat, contentType, body, step)
	})
}

// A tree is JSON as encoding/json reads it, with keys told apart by case.
type tree json.RawMessage

func (n *tree) UnmarshalJSON(text []byte) error {
	*n = bytes.Clone(text)
	return nil
}

func as[T string | bool | float64 | []tree | map[string]tree](n tree) (v T, ok bool) {
	ok = json.Unmarshal(n, &v) == nil && string(n) != "null"
	return v, ok
}

func (n tree) at(path string) tree {
	for key := range strings.SplitSeq(path, ".") {
		members, _ := as[map[string]tree](n)
		n = members[key]
	}
	return n
}

// plain reports whether document is a short JSON object with no key twice.
func plain(document []byte) bool {
	root, ok := as[map[string]tree](document)
	var count func(tree) int
	count = func(n tree) (keys int) {
		members, _ := as[map[string]tree](n)
		elements, _ := as[[]tree](n)
		for _, member := range members {
			keys += 1 + count(member)
		}
		for _, element := range elements {
			keys += count(element)
		}
		return keys
	}
	var compact bytes.Buffer
	return ok && root != nil && len(document) < 1000 && json.Compact(&compact, document) == nil &&
		count(document) == bytes.Count(compact.Bytes(), []byte(`":`))
}

var inputSynonym = regexp.MustCompile(`input_tokens|prompt_tokens|prompt_eval_count|cache[d_]|\\u`)

// fuzzDialect checks that splitting changes nothing, and that the model and the
// input count are those that encoding/json finds.
func fuzzDialect(f *testing.F, d *Dialect, modelPath, inputPath string, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, document []byte, step uint8) {
		checkAnySplit(t, d, "application/json", document, step)
		if !plain(document) {
			return
		}
		var (
			r      Reply
			usage  wire.Usage
			failed bool
		)
		r.Open(d, new(Request), nil, func(e *wire.Event) { usage, failed = e.Usage, e.Failed })
		r.Write(document)
		if r.Close(true); !r.Whole() {
			t.Fatal("valid JSON was not read to its end")
		}
		root := tree(document)
		model, _ := as[string](root.at(modelPath))
		nested := cmp.Or(string(root.at("message.model")), string(root.at("response.model"))) != ""
		if r.Model != clip(model, maxNameBytes) && !nested && !failed && modelPath != "" {
			t.Errorf("model is %q, want %q", r.Model, model)
		}
		// Synonyms and cache counts may raise the input.
		others := len(inputSynonym.FindAll(document, -1)) > 1
		if n, ok := as[float64](root.at(inputPath)); ok && !others && n > 0 && n <= maxCount && n == float64(int(n)) && usage.Input != (wire.Count{N: int(n), Known: true}) {
			t.Errorf("input is %v, want %v", usage.Input, n)
		}
	})
}

func FuzzChat(f *testing.F) {
	fuzzDialect(f, chat, "model", "usage.prompt_tokens",
		`{"model":"m","choices":[{"index":1,"delta":{"content":"a\n","reasoning":"b","tool_calls":[{"function":{"name":"f","arguments":{"a":1}}}]},"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":2,"total_tokens":30}}`)
}

func FuzzCompletions(f *testing.F) {
	fuzzDialect(f, completionsOrLlamacpp, "model", "usage.prompt_tokens",
		`{"model":"m","choices":[{"text":"a","token_ids":[1]}],"usage":{"prompt_tokens":9},"timings":{"predicted_n":2,"prompt_n":1,"cache_n":8}}`)
}

func FuzzResponses(f *testing.F) {
	fuzzDialect(f, responses, "model", "usage.input_tokens",
		`{"model":"m","status":"completed","output":[{"content":[{"text":"a"}]}],"usage":{"input_tokens":9}}`,
		`{"delta":"a","type":"response.reasoning_text.delta","item":{"name":"f"},"response":{"id":"r"}}`)
}

func FuzzMessages(f *testing.F) {
	fuzzDialect(f, messages, "model", "usage.input_tokens",
		`{"model":"m","content":[{"name":"f","input":{"a":[]}}],"stop_reason":"end_turn","usage":{"input_tokens":9}}`,
		`{"type":"message_start","message":{"usage":{"cache_read_input_tokens":3,"output_tokens":1}},"delta":{"text":"a"}}`)
}

func FuzzEmbeddings(f *testing.F) {
	fuzzDialect(f, embeddings, "model", "usage.prompt_tokens", `{"model":"m","data":[{"embedding":[0.1,-2e-3]}],"usage":{"prompt_tokens":9}}`)
}

func FuzzLlamacpp(f *testing.F) {
	fuzzDialect(f, llamacpp, "model", "tokens_evaluated",
		`{"index":0,"content":"a","stop":true,"model":"m","stop_type":"eos","tokens_evaluated":9,"timings":{"predicted_n":2,"predicted_ms":1.5}}`)
}

func FuzzOllama(f *testing.F) {
	fuzzDialect(f, ollama, "model", "prompt_eval_count",
		`{"model":"m","message":{"content":"a","thinking":"b"},"done":true,"prompt_eval_count":9,"eval_duration":20000000}`)
}

func FuzzVLLMTokens(f *testing.F) {
	fuzzDialect(f, vllmTokens, "model", "usage.prompt_tokens",
		`{"request_id":"r","model":"m","choices":[{"index":0,"token_ids":[5,6],"finish_reason":"stop"}],"usage":{"prompt_tokens":9}}`)
}

func FuzzRerank(f *testing.F) {
	fuzzDialect(f, rerank, "model", "usage.prompt_tokens",
		`{"model":"m","results":[{"document":{"text":"a"}}],"usage":{"prompt_tokens":9,"total_tokens":9}}`, `[{"meta_info":{"prompt_tokens":3}},{"score":1}]`)
}

func FuzzTranscriptions(f *testing.F) {
	fuzzDialect(f, transcriptions, "model", "usage.input_tokens",
		`{"type":"transcript.text.done","text":"a","usage":{"input_tokens":9,"output_tokens":1}}`, "1\n00:00:00,000 --> 00:00:01,000\na\n")
}

func FuzzSGLang(f *testing.F) {
	fuzzDialect(f, sglang, "", "meta_info.prompt_tokens",
		`{"text":"<think>a","meta_info":{"id":"r","finish_reason":{"type":"abort","status_code":400},"prompt_tokens":9,"completion_tokens":2},"index":1}`,
		`{"text":"a\nb","meta_info":{"completion_tokens":1}}{"text":"a\nb c","meta_info":{"completion_tokens":2}}{"text":"a d"}`)
}

func FuzzTGI(f *testing.F) {
	fuzzDialect(f, tgi, "", "details.input_length",
		`{"index":2,"token":{"id":7,"text":"a"},"generated_text":"ba","details":{"finish_reason":"length","generated_tokens":2,"input_length":9}}`)
}

func FuzzGemini(f *testing.F) {
	const event = `{"candidates":[{"content":{"parts":[{"text":"a","thought":true},{"functionCall":{"name":"f","args":{}}}]},"finishReason":"STOP"}],` +
		`"usageMetadata":{"promptTokenCount":9,"thoughtsTokenCount":2},"modelVersion":"m"}`
	fuzzDialect(f, geminiStream, "modelVersion", "usageMetadata.promptTokenCount", event, "["+event+",\n"+event+"]")
}

func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"messages":[{"content":"\"stream\":false"},{"content":[{"type":"text","text":"b"}]}],"model":"m","stream":true}`), uint8(0))
	f.Add([]byte(`{"prompt":["a",[1],2],"echo":true,"stream":null,"tools":[{}]}`), uint8(3))
	f.Fuzz(func(t *testing.T, body []byte, step uint8) {
		r := Request{Sample: wire.Sample{Blocks: 2}}
		r.Open(Route{Dialect: chat}, "", nil)
		for piece := range slices.Chunk(body, int(step)+1) {
			r.Write(piece)
		}
		if text, scale := r.Sample.Text(); !utf8.ValidString(text) || scale < 1 {
			t.Fatalf("the sample is %q, scaled by %v", text, scale)
		}
		if !plain(body) {
			return
		}
		model, _ := as[string](tree(body).at("model"))
		stream, _ := as[bool](tree(body).at("stream"))
		echo, _ := as[bool](tree(body).at("echo"))
		if !r.Complete() || r.Model != clip(model, maxNameBytes) || r.Stream != stream || r.Echo != echo {
			t.Errorf("got %v %q %v %v, want %q %v %v", r.Complete(), r.Model, r.Stream, r.Echo, model, stream, echo)
		}
	})
}
