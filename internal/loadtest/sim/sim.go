// Package sim is a simulated inference engine that speaks vLLM's wire format.
//
// Requests queue for a slot, spend time on their prompt, and then get one token
// for each step. A step takes longer the more slots are in use. Its speed and
// capacity follow from its [Config], so meters can be checked against it.
package sim

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// Config describes an [Engine].
type Config struct {
	Models []Model
	// Slots is how many requests run at once. The rest queue.
	Slots int
	// PrefillTPS is the prompt tokens that a request reads in a second.
	PrefillTPS float64
	// PrefillBlocks makes the engine read one prompt at a time, and give no stream a
	// token meanwhile, as llama.cpp does. Otherwise a prompt delays only its own request.
	PrefillBlocks bool
	// OnReply, if set, is told the truth about each reply that was finished.
	OnReply func(Truth)
}

// A Model takes Step + n × PerSlot for a token while n slots are in use.
type Model struct {
	Name          string
	Step, PerSlot time.Duration
}

// StepTime is the time for a token while so many slots are in use.
func (m Model) StepTime(slots int) time.Duration { return m.Step + time.Duration(slots)*m.PerSlot }

// Truth is what the engine did for one request, by its own clock.
type Truth struct {
	ID                        string
	InputTokens, OutputTokens int
	// First and Last are when those tokens were written.
	Arrived, First, Last time.Time
}

// An Engine is an [http.Handler].
type Engine struct {
	cfg   Config
	mux   *http.ServeMux
	slots chan struct{}
	// reader is held while a prompt is read, if PrefillBlocks is set. Prompts and
	// tokens get it in the order in which they asked.
	reader   chan struct{}
	requests atomic.Int64
	slowdown atomic.Int64 // in thousandths
}

// New returns an engine.
func New(cfg Config) *Engine {
	e := &Engine{cfg: cfg, mux: http.NewServeMux(), slots: make(chan struct{}, cfg.Slots), reader: make(chan struct{}, 1)}
	e.SlowDown(1)
	e.mux.HandleFunc("POST /v1/chat/completions", e.chat)
	e.mux.HandleFunc("GET /v1/models", e.models)
	e.mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	return e
}

func (e *Engine) ServeHTTP(w http.ResponseWriter, r *http.Request) { e.mux.ServeHTTP(w, r) }

// SlowDown multiplies the time of every step from now on.
func (e *Engine) SlowDown(factor float64) { e.slowdown.Store(int64(factor * 1000)) }

// A job is one request's work.
type job struct {
	model                 Model
	input, cached, output int
}

// run calls emit with each token when it is due. It returns false if ctx ended.
func (e *Engine) run(ctx context.Context, j job, emit func(i int, token string)) bool {
	select {
	case e.slots <- struct{}{}:
		defer func() { <-e.slots }()
	case <-ctx.Done():
		return false
	}
	prefill := time.Duration(float64(j.input-j.cached) / e.cfg.PrefillTPS * float64(time.Second))
	if e.cfg.PrefillBlocks {
		// An engine ends the step that it is in before it begins on a prompt.
		if !pass(ctx, e.longestStep()) || !e.readAlone(ctx, prefill) {
			return false
		}
		prefill = 0
	}
	due := time.Now().Add(prefill)
	timer := time.NewTimer(time.Until(due))
	defer timer.Stop()
	for i := range j.output {
		select {
		case <-timer.C:
		case <-ctx.Done():
			return false
		}
		if i > 0 && len(e.reader) > 0 {
			if !e.readAlone(ctx, 0) {
				return false
			}
			due = time.Now() // the time is lost, and is not made up
		}
		emit(i, vocabulary[i%len(vocabulary)])
		// From the last due time, not from now, so that lateness does not add up.
		due = due.Add(e.step(j.model))
		timer.Reset(time.Until(due))
	}
	return true
}

// step returns the time that a model now takes for a token.
func (e *Engine) step(m Model) time.Duration {
	return m.StepTime(len(e.slots)) * time.Duration(e.slowdown.Load()) / 1000
}

func (e *Engine) longestStep() (longest time.Duration) {
	for _, m := range e.cfg.Models {
		longest = max(longest, e.step(m))
	}
	return longest
}

// readAlone waits for the prompts that are ahead, and then holds up every other request
// for so long. It returns false if ctx ended.
func (e *Engine) readAlone(ctx context.Context, d time.Duration) bool {
	select {
	case e.reader <- struct{}{}:
		defer func() { <-e.reader }()
	case <-ctx.Done():
		return false
	}
	return pass(ctx, d)
}

// pass lets time go by. It returns false if ctx ended.
func pass(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// vocabulary is the reply, a token at a time. Like a real model's, its tokens
// are mostly but not all those of tiktoken.
var vocabulary = strings.Split(" This| reply| comes| from| a| simulated| engine|.| No| model| was| asked|,| and| no"+
	"| graphics| card| grew| warm|.| Each| word| waits| for| its| turn|,| as| it| would| in| a| real| batch|,| so| the"+
	"| stream| slows| when| more| people| arrive| and| picks| up| again| when| they| leave|.| A| meter| that| reads"+
	"| it| un|hurriedly| should| find| exactly| the| speed| that| was| set|.", "|")
