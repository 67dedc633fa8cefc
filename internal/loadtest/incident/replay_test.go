package incident

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/meter"
)

var recordings = []string{
	"llamacpp_long_prompts", "llamacpp_many_users", "llamacpp_few_slots", "llamacpp_throttled", "llamacpp_long_context",
	"llamacpp_mixed", "vllm_chunked_prefill", "vllm_preemption",
}

func read(t *testing.T, name string) (r Recording) {
	t.Helper()
	if testing.Short() {
		t.Skip("the recordings are long")
	}
	text, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	if err = cmp.Or(err, json.Unmarshal(text, &r)); err != nil {
		t.Fatal(err)
	}
	return r
}

// A player gives recordings to one meter, each after the last.
type player struct {
	meter   *meter.Meter
	targets meter.Targets
	records []meter.Record
	// interference is by tenant.
	interference map[string]time.Duration
	start        time.Time
	// terse leaves out the engine's times and cached counts, as vLLM does by default.
	terse bool
}

func newPlayer() *player {
	p := &player{start: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), interference: map[string]time.Duration{}}
	p.meter = meter.New(meter.Config{LabelHeaders: map[string]string{"tenant": TenantHeader}, Targets: func(string) meter.Targets { return p.targets }})
	p.meter.Observe(meter.Observer{
		Record:       func(r *meter.Record) { p.records = append(p.records, *r) },
		Interference: func(labels map[string]string, lost time.Duration) { p.interference[labels["tenant"]] += lost },
	})
	return p
}

type event struct {
	at int64
	do func(at time.Time)
}

func (p *player) play(t *testing.T, r Recording) Score {
	t.Helper()
	p.targets, p.records = meter.Targets{OutputTPS: r.TargetTPS, TTFT: micros(r.TargetTTFT), Gap: micros(r.TargetGap)}, nil
	var events []event
	for i, request := range r.Requests {
		events = append(events, p.eventsOf(i, request)...)
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	for _, e := range events {
		e.do(p.start.Add(micros(e.at)))
	}
	if p.meter.Wait(); len(p.records) != len(r.Requests) {
		t.Fatalf("%d requests gave %d records", len(r.Requests), len(p.records))
	}
	p.start = p.start.Add(micros(events[len(events)-1].at) + time.Second)
	score := r.Truth.Score(p.records)
	t.Log(score)
	return score
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

// eventsOf puts a request back into the words of OpenAI's chat API.
func (p *player) eventsOf(id int, r Request) []event {
	var x *meter.Exchange
	streamed, head := len(r.Gaps) > 0, fmt.Sprintf(`{"id":"r%d","model":"m",`, id)
	events := []event{{r.Start, func(at time.Time) {
		x = p.meter.Begin(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/v1/chat/completions"}, Header: http.Header{TenantHeader: {r.Tenant}}}, at)
		prompt := load.Messages("", load.Prose(rand.New(rand.NewPCG(1, uint64(id))), r.PromptWords+1))
		x.RequestBody(fmt.Appendf(nil, `{"model":"m","stream":%t,"messages":%s}`, streamed, prompt), 0)
		if streamed {
			x.ReplyHeader(200, http.Header{"Content-Type": {"text/event-stream"}}, at)
		}
	}}}
	at, token := r.Start, []byte("data: "+head+`"choices":[{"delta":{"content":" word"}}]}`+"\n\n")
	for _, gap := range r.Gaps {
		at += gap
		events = append(events, event{at, func(at time.Time) { x.ReplyBody(token, at) }})
	}
	usage := fmt.Sprintf(`"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`, r.Input, r.Output)
	if !p.terse {
		usage = fmt.Sprintf(`%s,"prompt_tokens_details":{"cached_tokens":%d}},"timings":{"prompt_ms":%g}}`,
			strings.TrimSuffix(usage, "}}"), r.Cached, float64(r.Prefill)/1000)
	}
	return append(events, event{r.End, func(at time.Time) {
		if streamed {
			x.ReplyBody([]byte("data: "+head+`"choices":[{"delta":{},"finish_reason":"length"}],`+usage+"\n\ndata: [DONE]\n\n"), at)
		} else {
			x.ReplyHeader(200, nil, at)
			x.ReplyBody([]byte(head+`"choices":[{"message":{"content":"word"},"finish_reason":"length"}],`+usage), at)
		}
		x.End(nil, at)
	}})
}

func TestRecordedIncidentsGetTheirCauses(t *testing.T) {
	for _, name := range recordings {
		for _, terse := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ",terse=", terse), func(t *testing.T) {
				p := newPlayer()
				p.terse = terse
				if err := p.play(t, read(t, name)).Check(); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func TestInterferenceIsPutDownToTheLongPrompts(t *testing.T) {
	for _, name := range []string{"llamacpp_long_prompts", "vllm_chunked_prefill"} {
		p, r := newPlayer(), read(t, name)
		p.play(t, r)
		// The truth is how much longer the streams of the incident ran than at their healthy pace.
		var healthy, healthyGaps, slowed, slowedGaps float64
		for _, request := range r.Requests {
			for _, gap := range request.Gaps[min(len(request.Gaps), 1):] {
				if request.Start < r.Onset {
					healthy, healthyGaps = healthy+float64(gap)/1e6, healthyGaps+1
				} else {
					slowed, slowedGaps = slowed+float64(gap)/1e6, slowedGaps+1
				}
			}
		}
		lost, batch, chat := slowed-slowedGaps*healthy/healthyGaps, p.interference[Batch].Seconds(), p.interference[Chat].Seconds()
		if t.Logf("%s: %.1f s lost, %.1f put down to batch and %.1f to chat", name, lost, batch, chat); batch < 0.85*lost || batch > 1.15*lost || chat > batch/5 {
			t.Errorf("%s: want the batch's within 15%% of the loss, and five times the chat's", name)
		}
	}
}

// Without a healthy spell, no pace can be called slow for its load, but the timeline still speaks.
func TestIncidentsWithNoHealthyHistory(t *testing.T) {
	for _, name := range recordings {
		t.Run(name, func(t *testing.T) {
			r := read(t, name)
			r.Requests = slices.DeleteFunc(r.Requests, func(request Request) bool { return request.Start < r.Onset })
			score := newPlayer().play(t, r)
			if score.Misses() < 10 || 20*score.Wrong >= score.Misses() {
				t.Errorf("%v; want at least 10 misses, and under 5%% wrong", score)
			}
			needsHistory := slices.ContainsFunc(r.Truth.Slow, func(c meter.Cause) bool { return c != meter.CausePrefill && c != meter.CausePaused })
			if err := score.Check(); err != nil && !needsHistory {
				t.Error(err)
			}
		})
	}
}

// What one incident leaves in the model's history must not give the next a wrong cause.
func TestOneIncidentAfterAnother(t *testing.T) {
	names := slices.DeleteFunc(slices.Clone(recordings), func(name string) bool { return !strings.HasPrefix(name, "llamacpp") })
	for seed := range uint64(3) {
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		p := newPlayer()
		for _, name := range names {
			if err := p.play(t, read(t, name)).Check(); err != nil {
				t.Errorf("%s in %v: %v", name, names, err)
			}
		}
	}
}

func TestAWrongCauseOrTenantFailsTheScore(t *testing.T) {
	p, r := newPlayer(), read(t, "llamacpp_long_prompts")
	r.Truth.Slow = []meter.Cause{meter.CauseEngine}
	if p.play(t, r).Check() == nil {
		t.Error("long prompts pass for a slow engine")
	}
	r = read(t, "llamacpp_long_prompts")
	for i := range r.Requests {
		r.Requests[i].Tenant = Chat
	}
	if p.play(t, r).Check() == nil {
		t.Error("the victim's tenant passes for the culprit")
	}
}
