package meter_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A batchingEngine plays requests to a meter as vLLM on a GPU would serve them, on made-up
// times. Each step gives every running request a token, and reads a chunk of the prompts.
type batchingEngine struct {
	slots, chunk int
	// slowdown multiplies the time of a step that begins at a moment. Nil means 1.
	slowdown func(now float64) float64
	// preempted says that a request is left out of a step, and must then be read again.
	preempted func(j *job, now float64) bool
}

// The seconds that a step takes: for itself, for each request, for each token in their
// contexts, and for each prompt token that it reads.
const stepTime, perRequest, perContextToken, perPromptToken = 0.015, 0.0005, 2e-7, 1e-4

// A job is a request to a batchingEngine.
type job struct {
	at             float64
	tenant         string
	prompt, output int
	// choices is 1 if it is 0. Each replica has steps of its own.
	choices, replica int
	// cached is the tokens of the prompt that need no reading. The engine does not report it.
	cached     int
	unstreamed bool
	// patience is how long its client stays. Zero means until the end.
	patience float64

	id         int
	x          *meter.Exchange
	read, made int
	// lostTo is the prompt tokens that were read while it was flowing, by job.
	lostTo map[int]int
}

// arrivals returns copies of a job at random moments, with sizes that vary by half.
func arrivals(from, to, perSecond float64, like job) (jobs []*job) {
	random := rand.New(rand.NewPCG(uint64(from), uint64(like.prompt)))
	for at := from + random.ExpFloat64()/perSecond; at < to; at += random.ExpFloat64() / perSecond {
		j, size := like, 0.5+random.Float64()
		j.at, j.prompt, j.cached, j.output = at, int(size*float64(j.prompt)), int(size*float64(j.cached)), j.output/2+1+random.IntN(j.output)
		jobs = append(jobs, &j)
	}
	return jobs
}

func (j *job) begin(b *bench) {
	header := http.Header{"X-Tenant": {j.tenant}, "X-Request-Id": {fmt.Sprint("request-", j.id)}}
	j.x = b.Begin(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/v1/chat/completions"}, Header: header}, at(j.at))
	j.x.RequestBody(fmt.Appendf(nil, `{"model":"m","stream":%t,"n":%d,"messages":[{"content":"%s"}]}`,
		!j.unstreamed, max(j.choices, 1), strings.Repeat(" word", j.prompt)), 0)
	if !j.unstreamed {
		j.x.ReplyHeader(200, http.Header{"Content-Type": {"text/event-stream"}}, at(j.at))
	}
}

// emit gives each of a job's choices a token, in reads of their own.
func (j *job) emit(now time.Time, last bool) {
	choices, reason := max(j.choices, 1), map[bool]string{true: `"stop"`}[last]
	switch {
	case !j.unstreamed:
		for i := range choices {
			event := strings.Replace(chunk(choice(i, `"content":" word"`, reason)), "chatcmpl-1", fmt.Sprint("reply-", j.id), 1)
			j.x.ReplyBody([]byte(event), now.Add(time.Duration(i)*time.Microsecond))
		}
		if last {
			j.x.ReplyBody([]byte(usage(j.prompt, choices*j.output)+done), now.Add(time.Duration(choices)*time.Microsecond))
		}
	case last:
		j.x.ReplyHeader(200, nil, now)
		j.x.ReplyBody(fmt.Appendf(nil, `{"id":"reply-%d","model":"m","choices":[{"message":{"content":"word"},"finish_reason":"stop"}],%s}`, j.id, counts(j.prompt, j.output)), now)
	}
	if last {
		j.x.End(nil, now.Add(time.Duration(choices)*time.Microsecond))
	}
}

// run serves all the jobs, and returns the bench with their records.
func (e batchingEngine) run(targets meter.Targets, groups ...[]*job) *bench {
	b := newBench(meter.Config{LabelHeaders: map[string]string{"tenant": "X-Tenant"}, Targets: func(string) meter.Targets { return targets }})
	jobs := slices.Concat(groups...)
	slices.SortStableFunc(jobs, func(a, b *job) int { return cmp.Compare(a.at, b.at) })
	var events []timedCall
	byReplica := map[int][]*job{}
	for i, j := range jobs {
		j.id, j.read, j.lostTo, byReplica[j.replica] = i, j.cached, map[int]int{}, append(byReplica[j.replica], j)
		events = append(events, timedCall{j.at, func() { j.begin(b) }})
		if j.patience > 0 {
			events = append(events, timedCall{j.at + j.patience, func() { j.x.End(context.Canceled, at(j.at+j.patience)) }})
		}
	}
	for replica := range len(byReplica) {
		events = append(events, e.serve(byReplica[replica])...)
	}
	slices.SortStableFunc(events, func(a, b timedCall) int { return cmp.Compare(a.at, b.at) })
	for _, event := range events {
		event.call()
		b.Wait() // so that records are built in order
	}
	return b
}

type timedCall struct {
	at   float64
	call func()
}

// serve returns the outputs of one replica.
func (e batchingEngine) serve(coming []*job) (outputs []timedCall) {
	var present []*job // in order of arrival
	for now := 0.0; len(coming)+len(present) > 0; {
		if len(present) == 0 {
			now = max(now, coming[0].at)
		}
		for len(coming) > 0 && coming[0].at <= now {
			present, coming = append(present, coming[0]), coming[1:]
		}
		served, took := e.step(present, now)
		now += took
		for _, j := range served {
			j.made++
			when, last := at(now), j.made == j.output
			outputs = append(outputs, timedCall{now, func() { j.emit(when, last) }})
		}
		present = slices.DeleteFunc(present, func(j *job) bool { return j.made == j.output || j.patience > 0 && j.at+j.patience < now })
	}
	return outputs
}

// step returns the jobs that get a token, and how long that takes.
func (e batchingEngine) step(present []*job, now float64) (served []*job, took float64) {
	budget, took := cmp.Or(e.chunk, 2048), stepTime
	for _, j := range present[:min(len(present), cmp.Or(e.slots, 256))] {
		if e.preempted != nil && e.preempted(j, now) {
			j.read = 0
			continue
		}
		read := min(j.prompt-j.read, budget)
		j.read, budget, took = j.read+read, budget-read, took+float64(read)*perPromptToken
		for _, other := range present {
			if read > 0 && other.made > 0 && other != j {
				other.lostTo[j.id] += read
			}
		}
		if j.read == j.prompt {
			served, took = append(served, j), took+perRequest*float64(max(j.choices, 1))+float64(j.prompt+j.made)*perContextToken
		}
	}
	if e.slowdown != nil {
		took *= e.slowdown(now)
	}
	return served, took
}

// after returns a slowdown that starts at a moment.
func after(start, factor float64) func(float64) float64 {
	return func(now float64) float64 {
		if now < start {
			return 1
		}
		return factor
	}
}

// hangs returns a slowdown that makes the first step from each of some moments take so many times as long.
func hangs(factor float64, starts ...float64) func(float64) float64 {
	return func(now float64) float64 {
		if len(starts) == 0 || now < starts[0] {
			return 1
		}
		starts = starts[1:]
		return factor
	}
}
