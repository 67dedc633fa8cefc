// Package sweep finds an engine's capacity by holding it at one concurrency
// after another. It measures with the proxy's meter and describes the result
// with the report, so its figures mean what those from production do.
package sweep

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Config describes a sweep.
type Config struct {
	// URL is the server's, without /v1.
	URL, APIKey string
	TLS         *tls.Config
	// Model is asked of the server if it is empty.
	Model string

	// Concurrency lists the steps. If it is empty they are searched for.
	Concurrency []int
	// Each step runs for Warmup, and is then measured for Duration.
	Warmup, Duration time.Duration

	// Prompts, if any, are sent in turn. Otherwise they are made from Seed, with
	// InputTokens each.
	Prompts                   []Prompt
	Seed                      uint64
	InputTokens, OutputTokens int

	Meter meter.Config
	Note  string
	// OnRecord, if set, gets the record of each request of every step.
	OnRecord func(*meter.Record)
	// Progress is told how the sweep is going. With Ticks, a line that rewrites
	// itself counts each step down.
	Progress io.Writer
	Ticks    bool
}

// A run is a sweep in progress.
type run struct {
	Config
	meter  *meter.Meter
	driver *load.Driver

	// Set by prepare.
	ignoreEOS bool
	words     int

	sent     atomic.Uint64
	stepping atomic.Bool // records are the steps', not the probes'
	probed   atomic.Pointer[meter.Record]
	records  report.Records
	steps    []analysis.Step
}

// Run returns the report on the steady part of each step. When ctx ends it
// returns that of the steps so far.
func Run(ctx context.Context, cfg Config) (*report.Report, error) {
	r := &run{Config: cfg, meter: meter.New(cfg.Meter)}
	r.meter.Observe(meter.Observer{Record: r.onRecord})
	// No connection is reused, since llama.cpp closes each after its stream.
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: cfg.TLS, DialContext: dialer.DialContext}
	r.driver = load.NewDriver(cfg.URL, cfg.APIKey, meteredTransport{r.meter, transport})

	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	r.stepping.Store(true)
	var levels []analysis.Level
	for users := r.next(levels); users > 0 && ctx.Err() == nil; users = r.next(levels) {
		level, ok := r.step(ctx, users)
		if !ok {
			break
		}
		levels = append(levels, level)
	}
	if len(r.Prompts) > 0 && r.sent.Load() > uint64(len(r.Prompts)) {
		fmt.Fprintf(r.Progress, "Warning: %d prompts served %d requests, so a prefix cache may have flattered the result.\n", len(r.Prompts), r.sent.Load())
	}

	result, err := r.records.Report(report.Options{Note: r.Note, Steps: r.steps})
	if errors.Is(err, report.ErrNoRecords) && ctx.Err() != nil {
		err = errInterrupted
	}
	return result, err
}

var errInterrupted = errors.New("interrupted before anything was measured")

func (r *run) onRecord(record *meter.Record) {
	if !r.stepping.Load() {
		r.probed.Store(record)
		return
	}
	if r.records.Add(record); r.OnRecord != nil {
		r.OnRecord(record)
	}
}

func (r *run) next(levels []analysis.Level) int {
	switch {
	case len(r.Concurrency) == 0:
		return search(levels)
	case len(levels) < len(r.Concurrency):
		return r.Concurrency[len(levels)]
	}
	return 0
}

// request returns the next request. Made-up prompts differ in their first word.
func (r *run) request(words, outputTokens int) load.Request {
	n := r.sent.Add(1) - 1
	request := load.Request{Model: r.Model, MaxTokens: outputTokens, IgnoreEOS: r.ignoreEOS}
	if len(r.Prompts) > 0 && r.stepping.Load() {
		request.Messages = r.Prompts[n%uint64(len(r.Prompts))]
		return request
	}
	random := rand.New(rand.NewPCG(r.Seed, n))
	request.Messages = load.Messages("", fmt.Sprintf("%08x %s\nWrite a very long story with these words.", random.Uint32(), load.Prose(random, words)))
	return request
}

// step holds a concurrency, and returns false if it was stopped too soon to
// measure anything.
//
// The load goes on until the requests that cross the end of the steady part are
// over, so that they have true counts and ran at full load throughout. That
// takes at most as long again.
func (r *run) step(ctx context.Context, users int) (analysis.Level, bool) {
	from := time.Now().Add(r.Warmup)
	step := analysis.Step{Concurrency: users, Window: analysis.Window{From: from, To: from.Add(r.Duration)}}
	running, stop := context.WithDeadline(ctx, step.To.Add(r.Duration))
	defer stop()
	var ticking sync.WaitGroup
	if r.Ticks {
		ticking.Go(func() { r.countDown(running, step) })
	}

	var (
		begun, past = make([]bool, users), make([]bool, users)
		allPast     atomic.Int64
		failure     atomic.Pointer[error]
	)
	r.driver.Run(running, load.Workload{
		Users:   users,
		OnError: func(err error) { failure.CompareAndSwap(nil, &err) },
		Next: func(user int) (load.Request, time.Duration, bool) {
			var pause time.Duration
			if !begun[user] { // spread out, or all would read their prompts at once
				begun[user], pause = true, r.Warmup/4*time.Duration(user)/time.Duration(users)
			}
			if !past[user] && time.Now().After(step.To) {
				if past[user] = true; allPast.Add(1) == int64(users) {
					stop()
					return load.Request{}, 0, false
				}
			}
			return r.request(r.words, r.OutputTokens), pause, true
		},
	})
	stop()
	ticking.Wait()
	if now := time.Now(); now.Before(step.To) {
		step.To = now
	}
	r.meter.Wait()
	if !step.To.After(step.From) {
		return analysis.Level{}, false
	}
	r.steps = append(r.steps, step)
	level := r.levelOf(step)
	r.printLevel(level, failure.Load())
	return level, true
}

func (r *run) levelOf(step analysis.Step) analysis.Level {
	result, err := r.records.Report(report.Options{Steps: []analysis.Step{step}})
	if err != nil || len(result.Groups) == 0 || len(result.Groups[0].ByConcurrency) == 0 {
		return analysis.Level{Concurrency: step.Concurrency}
	}
	return result.Groups[0].ByConcurrency[0]
}

func (r *run) printLevel(l analysis.Level, failure *error) {
	line := fmt.Sprintf("%4d at once: %6.0f tokens/s aggregate", l.Concurrency, l.AggregateTPS)
	if l.OutputTPS != nil {
		line += fmt.Sprintf(", P5 %.1f per request", l.OutputTPS.P5)
	}
	line += ", " + chart.Counted(l.Requests, "request")
	if l.Speed.Judged > 0 && !l.Speed.Met() {
		line += ", under target"
	}
	if l.Failed > 0 {
		line += fmt.Sprintf(", %d failed", l.Failed)
	}
	if failure != nil {
		line += " (" + chart.Printable((*failure).Error()) + ")"
	}
	fmt.Fprintln(r.Progress, line)
}

func (r *run) countDown(ctx context.Context, step analysis.Step) {
	const eraseLine = "\r\x1b[K"
	defer fmt.Fprint(r.Progress, eraseLine)
	for tick := time.Tick(250 * time.Millisecond); ; {
		doing := "finishing"
		if left := time.Until(step.From); left > 0 {
			doing = fmt.Sprint("warming up, ", left.Round(time.Second), " left")
		} else if left := time.Until(step.To); left > 0 {
			doing = fmt.Sprint("measuring, ", left.Round(time.Second), " left")
		}
		fmt.Fprintf(r.Progress, "%s%4d at once: %s", eraseLine, step.Concurrency, doing)
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}
