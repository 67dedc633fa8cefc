package live

import (
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

// A fixture is a page on real meters, at a time that the test sets. Requests go to the
// first upstream until the test calls use.
type fixture struct {
	t     testing.TB
	meter *meter.Meter
	ring  *ring
	page  *page
	now   float64
	// tenant is the label of the requests that begin.
	tenant string
}

func newFixture(t testing.TB, others ...string) *fixture {
	f := &fixture{t: t}
	var upstreams []Upstream
	for _, name := range append([]string{"gpu"}, others...) {
		m := meter.New(meter.Config{Upstream: name, LabelHeaders: map[string]string{"tenant": "X-Tenant"}, Targets: targets})
		upstreams = append(upstreams, Upstream{m, "http://127.0.0.1:8090", 500})
	}
	f.page = New(upstreams, func() time.Time { return at(f.now) }).(*page)
	f.use(0)
	return f
}

// targets are the defaults, but for the gap of the model "steady".
func targets(model string) meter.Targets {
	if model == "steady" {
		return meter.Targets{Gap: time.Second}
	}
	return meter.Targets{}
}

func (f *fixture) use(upstream int) {
	f.meter, f.ring = f.page.upstreams[upstream].Meter, &f.page.upstreams[upstream].ring
}

// ask sends a request that has no reply yet.
func (f *fixture) ask(start float64, stream bool) *meter.Exchange {
	r := httptest.NewRequest(http.MethodPost, "/v1/chat/completions", nil)
	r.Header.Set("X-Tenant", f.tenant)
	x := f.meter.Begin(r, at(start))
	x.RequestBody(fmt.Appendf(nil, `{"stream":%t,"messages":[{"role":"user","content":"a secret prompt"}]}`, stream), 0)
	return x
}

func (f *fixture) begin(start float64, stream bool, contentType string) *meter.Exchange {
	x := f.ask(start, stream)
	x.ReplyHeader(http.StatusOK, http.Header{"Content-Type": {contentType}}, at(start))
	return x
}

func (f *fixture) fail(start float64, status int) {
	x := f.ask(start, true)
	x.ReplyHeader(status, nil, at(start))
	x.End(nil, at(start+0.01))
	f.meter.Wait()
}

func (f *fixture) giveUp(x *meter.Exchange, end float64) {
	x.End(context.Canceled, at(end))
	f.meter.Wait()
}

// emit sends tokens at a speed, and returns the time of the last.
func emit(x *meter.Exchange, model string, first float64, tokens int, speed float64) (last float64) {
	for i := range tokens {
		last = first + float64(i)/speed
		x.ReplyBody(fmt.Appendf(nil, `data: {"model":%q,"choices":[{"delta":{"content":"word"}}]}`+"\n\n", model), at(last))
	}
	return last
}

// finish ends a stream with a count, or with none if tokens is 0.
func (f *fixture) finish(x *meter.Exchange, end float64, tokens int) {
	usage := ""
	if tokens > 0 {
		usage = fmt.Sprintf(`,"usage":{"prompt_tokens":700,"completion_tokens":%d}`, tokens)
	}
	x.ReplyBody([]byte(`data: {"choices":[{"delta":{},"finish_reason":"stop"}]`+usage+"}\n\ndata: [DONE]\n\n"), at(end))
	x.End(nil, at(end))
	f.meter.Wait()
}

// stream sends tokens at a speed, from half a second after its start. It returns
// a function that finishes it, with or without a count.
func (f *fixture) stream(model string, start float64, tokens int, speed float64) func(counted bool) {
	x := f.begin(start, true, "text/event-stream")
	last := emit(x, model, start+0.5, tokens, speed)
	return func(counted bool) {
		if !counted {
			tokens = 0
		}
		f.finish(x, last, tokens)
	}
}

// add puts in the ring a good request of 2 s, with changes.
func (f *fixture) add(model string, end float64, changes ...func(*meter.Record)) {
	r := busyRecord(1)
	r.Model, r.Time, r.Serial = model, at(end-2), uint64(1000+len(f.ring.entries))
	for _, change := range changes {
		change(r)
	}
	f.ring.add(r)
}

func slowBy(cause meter.Cause, by *meter.Culprit) func(*meter.Record) {
	return func(r *meter.Record) {
		r.OutputTPS, r.SpeedVerdict, r.SlowCause, r.SlowedBy = new(4.0), meter.Missed, cause, by
	}
}

func failedWith(status int) func(*meter.Record) {
	return func(r *meter.Record) {
		r.Status, r.Outcome, r.OutputTPS, r.TTFTSeconds, r.OutputTokens = status, meter.OutcomeUpstreamError, nil, nil, nil
	}
}

func batch(serial uint64, tokens int) *meter.Culprit {
	return &meter.Culprit{Serial: serial, ID: "cmpl-long", Labels: map[string]string{"tenant": "batch"}, InputTokens: &tokens}
}

func (f *fixture) whole(model string, start, end float64, tokens int) {
	x := f.begin(start, false, "application/json")
	x.ReplyBody(fmt.Appendf(nil, `{"model":%q,"choices":[{"message":{"content":"word"},"finish_reason":"stop"}],`+
		`"usage":{"prompt_tokens":700,"completion_tokens":%d}}`, model, tokens), at(end))
	x.End(nil, at(end))
	f.meter.Wait()
}

func (f *fixture) get(path string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	f.page.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply
}

var tags = regexp.MustCompile(`<[^>]*>`)

func textOf(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(markup, " "))), " ")
}

// requireText checks that a reader sees the phrases, in order.
func (f *fixture) requireText(path string, phrases ...string) string {
	f.t.Helper()
	text := textOf(f.get(path).Body.String())
	rest, found := text, false
	for _, phrase := range phrases {
		if _, rest, found = strings.Cut(rest, phrase); !found {
			f.t.Fatalf("%s has no %q in its place:\n%s", path, phrase, text)
		}
	}
	return text
}

// find returns the first group of each match in a page.
func (f *fixture) find(path, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(f.get(path).Body.String(), -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

func (f *fixture) requireMarkup(path string, pieces ...string) {
	f.t.Helper()
	body := f.get(path).Body.String()
	for _, piece := range pieces {
		if !strings.Contains(body, piece) {
			f.t.Errorf("%s has no %s:\n%s", path, piece, body)
		}
	}
}

// requireStatus checks the colour and the start of the status line, in several views.
func (f *fixture) requireStatus(tone, start string) {
	f.t.Helper()
	for _, path := range []string{"/", "/?last=1m", "/?last=24h&model=absent", "/?request=gone"} {
		section := f.find(path, `(?s)(<section id="health".*?</section>)`)[0]
		if text := textOf(section); !strings.HasPrefix(text, start) || !strings.Contains(section, `class="card `+tone+`"`) {
			f.t.Fatalf("at %v s, %s has not a %s status that starts with %q:\n%s", f.now, path, tone, start, section)
		}
	}
}
