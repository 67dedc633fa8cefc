package meter_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func eachRead(reads []read, change func(string) string) []read {
	for i := range reads {
		reads[i].data = change(reads[i].data)
	}
	return reads
}

// byteByByte splits every read, and keeps its time.
func byteByByte(reads []read) (split []read) {
	for _, r := range reads {
		for i := range len(r.data) {
			split = append(split, read{at: r.at, data: r.data[i : i+1]})
		}
	}
	return split
}

// sorted rewrites an event's JSON with its keys in order, over several data lines.
func sorted(events string) (out string) {
	for event := range strings.SplitSeq(strings.TrimSpace(events), "\n\n") {
		var fields map[string]json.RawMessage
		if json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &fields) == nil {
			indented, _ := json.MarshalIndent(fields, "data: ", "\t")
			event = "data: " + string(indented)
		}
		out += event + "\n\n"
	}
	return out
}

func TestFraming(t *testing.T) {
	const want = "output_tokens=21 input_tokens=10 events=21 ttft_s=1 output_tps=20 outcome=ok streamed=true model=m"
	trials := map[string]trial{}
	for name, change := range map[string]func(string) string{
		"LF":                   strings.Clone,
		"CRLF":                 strings.NewReplacer("\n", "\r\n").Replace,
		"CR":                   strings.NewReplacer("\n", "\r").Replace,
		"no space":             strings.NewReplacer("data: ", "data:").Replace,
		"no blank lines":       strings.NewReplacer("\n\n", "\n").Replace,
		"other fields":         strings.NewReplacer("data: ", ": data: {\"error\":{}}\nid: 7\nretry: 1\nevent: message\ndatax: [\ndata: ").Replace,
		"data that is no JSON": strings.NewReplacer("data: ", "data: ping\n\ndata\n\ndata: {\"cut\n\ndata: ").Replace,
		"escaped keys":         strings.NewReplacer(`"usage"`, `"\u0075sage"`, `"content"`, `"c\u006Fntent"`).Replace,
		"several data lines":   sorted,
		"several CRLF lines":   func(s string) string { return strings.ReplaceAll(sorted(s), "\n", "\r\n") },
	} {
		trials[name] = trial{script{reads: eachRead(steady(21, 1, 2), change)}, want}
		trials[name+", byte by byte"] = trial{script{reads: byteByByte(eachRead(steady(21, 1, 2), change))}, want}
	}
	marked := func() []read { return append([]read{{data: "\uFEFF"}}, steady(21, 1, 2)...) }
	trials["a byte-order mark"] = trial{script{reads: byteByByte(marked())}, want}
	trials["the wrong content type"] = trial{script{contentType: "text/plain", reads: marked()}, want}
	trials["NDJSON called JSON"] = trial{
		script{path: "/api/generate", contentType: jsonType, reads: closing(repeat(21, 1, 2, `{"model":"m","response":"a"}`+"\r\n"),
			"not JSON\n", `{"done":true,"prompt_eval_count":10,"eval_count":21}`)},
		want,
	}
	try(t, trials)
}

func TestAReplyThatCannotBeReadIsCounted(t *testing.T) {
	for name, s := range map[string]script{
		"an unknown encoding": {encoding: "lz4", reads: steady(21, 1, 2)},
		"broken gzip":         {encoding: "gzip", reads: steady(21, 1, 2)},
		"broken zstd":         {encoding: "zstd", reads: steady(21, 1, 2)},
		"too many choices":    {body: `{"n":2000}`, reads: []read{{at: 1, data: chunk(choice(1e9, `"content":"a"`, ""))}}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(meter.Config{})
			expect(t, b.play(s), "no_rate=unmeasured outcome=ok output_tokens=- output_tps=- ttft_s=- slo_ttft=-")
			if len(b.errors) != 1 {
				t.Errorf("errors are %v, want one", b.errors)
			}
		})
	}
}

// resplit cuts a reply anew, at random places and with no regard to events.
func resplit(random *rand.Rand, reads []read) (split []read) {
	var whole strings.Builder
	for _, r := range reads {
		whole.WriteString(r.data)
	}
	longest := 1 << random.IntN(12)
	for rest := whole.String(); rest != ""; {
		n := min(1+random.IntN(longest), len(rest))
		split, rest = append(split, read{at: float64(len(split)+1) / 100, data: rest[:n]}), rest[n:]
	}
	return split
}

// writtenTrials are the replies that no capture has.
func writtenTrials() map[string]trial {
	all := map[string]trial{}
	for group, trials := range map[string]map[string]trial{
		"sglang": sglangTrials(), "tgi": tgiTrials(), "gemini": geminiTrials(), "vllm": vllmRouteTrials(), "rerank": rerankTrials(),
		"transcriptions": transcriptionTrials(), "tags": thinkTagTrials(), "filler": fillerTrials(), "shapes": shapeTrials(),
	} {
		for name, c := range trials {
			all[group+"/"+name] = c
		}
	}
	return all
}

func TestAnySplitGivesTheSameCounts(t *testing.T) {
	scripts := map[string]script{
		"escapes, estimated": {reads: closing(repeat(400, 1, 2, text(`caf\u00e9 \ud83d\ude80 \"世界\"\\\n`)), finish)},
	}
	for _, c := range captures(t) {
		scripts[c.name] = c.script()
	}
	for name, c := range writtenTrials() {
		scripts[name] = c.script
	}
	summary := func(s script) string {
		b := newBench(meter.Config{})
		r := b.play(s)
		return fmt.Sprintf("input=%d cached=%d output=%d reasoning=%d events=%d choices=%d source=%q outcome=%q finish=%q model=%q id=%q live=%d",
			value(r.InputTokens), value(r.CachedTokens), value(r.OutputTokens), value(r.ReasoningTokens), value(r.Events),
			r.Choices, r.TokenSource, r.Outcome, r.FinishReason, r.Model, r.ID, b.tokens)
	}
	for name, s := range scripts {
		want, reads := summary(s), s.reads
		for seed := range uint64(20) {
			s.reads = resplit(rand.New(rand.NewPCG(seed, 0)), reads)
			if got := summary(s); got != want {
				t.Errorf("%s, seed %d: got %s, want %s", name, seed, got, want)
			}
		}
	}
}

// FuzzExchange starts from every capture and written reply, so it reaches each dialect.
func FuzzExchange(f *testing.F) {
	for _, c := range captures(f) {
		var reply string
		for i, chunk := range c.Reply.Chunks {
			if i < 2 || i >= len(c.Reply.Chunks)-2 {
				reply += chunk.Data
			}
		}
		f.Add(c.Request.Path, c.script().contentType, c.Request.Body, reply[:min(len(reply), 4000)], uint64(1))
	}
	for _, c := range writtenTrials() {
		if n := len(c.reads); n > 0 {
			f.Add(c.path, c.contentType, c.body, c.reads[0].data+c.reads[n/2].data+c.reads[n-1].data, uint64(1))
		}
	}
	f.Fuzz(func(t *testing.T, path, contentType, body, reply string, seed uint64) {
		checkExchange(t, script{
			path: path, header: formHeader(body), body: body, contentType: contentType,
			reads: resplit(rand.New(rand.NewPCG(seed, 0)), once(0, reply)),
		})
	})
}

// checkExchange checks what must hold of any exchange.
func checkExchange(t *testing.T, s script) {
	b := newBench(meter.Config{CountTokens: func(text string) (int, error) { return len(text) / 3, nil }})
	r := b.play(s)
	for _, err := range b.errors {
		if strings.Contains(err.Error(), "panic") {
			t.Fatal(err)
		}
	}
	line, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	if bytes.Contains(line, []byte(`_s":-`)) || bytes.Contains(line, []byte(`_tokens":-`)) {
		t.Fatalf("a time or a count is negative: %s", line)
	}
	if b.tokens != value(r.OutputTokens) {
		t.Fatalf("the live count settled at %d, and the record is %s", b.tokens, line)
	}
	if r.Endpoint != "other" && r.OutputTPS == nil && r.NoRate == "" {
		t.Fatalf("the record has neither output_tps nor no_rate: %s", line)
	}
}
