package meter_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/tokenize"
)

func TestMain(m *testing.M) {
	// tiktoken-go's regular expressions may keep a clock running.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/dlclark/regexp2.runClock"))
}

var epoch = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// at returns the moment so many seconds into a test.
func at(seconds float64) time.Time { return epoch.Add(time.Duration(math.Round(seconds * 1e9))) }

var tokenizer, _ = tokenize.New("o200k_base")

// A bench is a meter with everything that it reports.
type bench struct {
	*meter.Meter
	mu      sync.Mutex
	records []*meter.Record
	errors  []error
	tokens  int
	gaps    []time.Duration
}

func newBench(cfg meter.Config) *bench {
	if cfg.CountTokens == nil {
		cfg.CountTokens = tokenizer.Count
	}
	b := &bench{Meter: meter.New(cfg)}
	keep := func(r *meter.Record) { b.locked(func() { b.records = append(b.records, r) }) }
	b.Observe(meter.Observer{
		Record: keep, Other: keep,
		Flow:  func(meter.Source) meter.Flow { return b },
		Error: func(err error) { b.locked(func() { b.errors = append(b.errors, err) }) },
	})
	return b
}

func (b *bench) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *bench) Tokens(n int, _ time.Time) { b.locked(func() { b.tokens += n }) }
func (b *bench) Gap(gap time.Duration)     { b.locked(func() { b.gaps = append(b.gaps, gap) }) }

// A read is a piece of a reply, and how long the client then took to accept it.
type read struct {
	at      float64
	data    string
	blocked float64
}

// A script is an exchange. Its zero fields describe a streamed chat that ends
// with its last read.
type script struct {
	path, body  string
	header      http.Header
	status      int // -1 for no reply at all
	contentType string
	encoding    string
	replyHeader http.Header
	reads       []read
	end         float64
	cause       error
}

const (
	streamedChat = `{"model":"m","stream":true,"messages":[{"role":"user","content":"Say hello to the world."}]}`
	wholeChat    = `{"model":"m","messages":[{"role":"user","content":"Say hello to the world."}]}`
	jsonType     = "application/json"
	ndjsonType   = "application/x-ndjson"
)

// begin plays a script up to its reply's headers.
func (b *bench) begin(s script) *meter.Exchange {
	r := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: cmp.Or(s.path, "/v1/chat/completions")}, Header: s.header}
	x := b.Begin(r, at(0))
	x.RequestBody([]byte(cmp.Or(s.body, streamedChat)), 0)
	if s.status >= 0 {
		header := http.Header{"Content-Type": {cmp.Or(s.contentType, "text/event-stream; charset=utf-8")}, "Content-Encoding": {s.encoding}}
		maps.Copy(header, s.replyHeader)
		x.ReplyHeader(cmp.Or(s.status, 200), header, at(0))
	}
	return x
}

func feed(x *meter.Exchange, reads ...read) {
	for _, r := range reads {
		x.ReplyBody([]byte(r.data), at(r.at))
		x.Delivered(at(r.at + r.blocked))
	}
}

func (b *bench) play(s script) *meter.Record {
	x := b.begin(s)
	feed(x, s.reads...)
	if s.end == 0 && len(s.reads) > 0 {
		s.end = s.reads[len(s.reads)-1].at
	}
	x.End(s.cause, at(s.end))
	return b.last()
}

func (b *bench) last() *meter.Record {
	b.Wait()
	return b.records[len(b.records)-1]
}

// A trial is a script, and the fields that its record must have, as for expect.
type trial struct {
	script
	want string
}

func try(t *testing.T, trials map[string]trial) {
	t.Helper()
	for name, c := range trials {
		t.Run(name, func(t *testing.T) {
			b := newBench(meter.Config{})
			r := b.play(c.script)
			expect(t, r, c.want)
			if b.tokens != value(r.OutputTokens) {
				t.Errorf("the live count settled at %d, and the record has %d", b.tokens, value(r.OutputTokens))
			}
		})
	}
}

// expect checks a record's JSON against a list like "a=1.5 b=text c=- d~100".
// A dash is a field that is left out, = is within 0.1%, and ~ within 5%.
func expect(t *testing.T, r *meter.Record, want string) {
	t.Helper()
	line, err := json.Marshal(r)
	var got map[string]json.RawMessage
	if err = cmp.Or(err, json.Unmarshal(line, &got)); err != nil {
		t.Fatal(err)
	}
	for _, item := range strings.Fields(want) {
		cut := strings.IndexAny(item, "=~")
		name, wanted, tolerance := item[:cut], item[cut+1:], map[byte]float64{'=': .001, '~': .05}[item[cut]]
		have := cmp.Or(strings.Trim(string(got[name]), `"`), "-")
		a, errA := strconv.ParseFloat(have, 64)
		b, errB := strconv.ParseFloat(wanted, 64)
		if strings.HasSuffix(name, "_tokens") && item[cut] == '=' {
			tolerance = 0
		}
		if have != wanted && (errA != nil || errB != nil || math.Abs(a-b) > tolerance*b) {
			t.Errorf("%s is %s, want %s\n%s", name, have, wanted, line)
		}
	}
}

func value[T int | float64](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// Events in vLLM's chat format.

func chunk(fields string) string {
	return `data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"m",` + fields + "}\n\n"
}

func choice(index int, delta, finish string) string {
	return fmt.Sprintf(`"choices":[{"index":%d,"delta":{%s},"logprobs":null,"finish_reason":%s}]`, index, delta, cmp.Or(finish, "null"))
}

func counts(input, output int, more ...string) string {
	return fmt.Sprintf(`"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d%s}`, input, input+output, output, strings.Join(more, ""))
}

func delta(fields string) string { return chunk(choice(0, fields, "")) }
func text(s string) string       { return delta(`"content":"` + s + `"`) }

func usage(input, output int, more ...string) string {
	return chunk(`"choices":[],` + counts(input, output, more...))
}

var (
	role   = delta(`"role":"assistant","content":""`)
	word   = text(" word")
	finish = chunk(choice(0, `"content":""`, `"stop"`))
)

const done = "data: [DONE]\n\n"

// spread returns n reads, evenly from first to last.
func spread(n int, first, last float64, data func(i int) string) (reads []read) {
	for i := range n {
		reads = append(reads, read{at: first + (last-first)*float64(i)/float64(max(n-1, 1)), data: data(i)})
	}
	return reads
}

func repeat(n int, first, last float64, data string) []read {
	return spread(n, first, last, func(int) string { return data })
}

// closing adds to the last read.
func closing(reads []read, data ...string) []read {
	reads[len(reads)-1].data += strings.Join(data, "")
	return reads
}

// steady is a whole stream of n one-token events.
func steady(n int, first, last float64) []read {
	return closing(repeat(n, first, last, word), finish, usage(10, n), done)
}

func wholeReply(when float64, body string) script {
	return script{body: wholeChat, contentType: jsonType, reads: []read{{at: when, data: body}}}
}

func (s script) to(path string) script {
	s.path = path
	return s
}

func (s script) asking(body string) script {
	s.body = body
	return s
}

// abandoned has the client leave.
func (s script) abandoned(when float64) script {
	s.end, s.cause = when, context.Canceled
	return s
}

// reply joins runs of reads into a streamed chat.
func reply(runs ...[]read) script { return script{reads: slices.Concat(runs...)} }

func once(when float64, data ...string) []read {
	return []read{{at: when, data: strings.Join(data, "")}}
}
