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
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/linewriter"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/records"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Config describes a sweep.
type Config struct {
	config.Upstream
	APIKey string
	TLS    *tls.Config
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

	// Meter times the requests by Now. It must not have begun a request.
	Meter *meter.Meter
	Now   func() time.Time

	// Records, if set, is a file to which every step's records are appended.
	Records string
	Note    string
	Format  report.Format
	// Stdout gets the report, and Stderr the progress.
	Stdout, Stderr io.Writer
}

// A run is a sweep in progress.
type run struct {
	Config
	driver *load.Driver

	// Set by prepare.
	ignoreEOS bool
	words     int

	sent     atomic.Uint64
	stepping atomic.Bool // records are the steps', not the probes'
	probed   atomic.Pointer[meter.Record]
	data     analysis.Dataset
	records  *linewriter.Writer // nil if they are not kept
	steps    []analysis.Step
}

// Run reports on the steady part of each step. When ctx ends, it reports on the
// steps so far.
func Run(ctx context.Context, cfg Config) (err error) {
	r := &run{Config: cfg}
	if cfg.Records != "" {
		lost := func(err error) { fmt.Fprintln(cfg.Stderr, "tpsproxy: a record was lost:", err) }
		if r.records, err = linewriter.Open(cfg.Records, lost); err != nil {
			return config.Usagef("-records: %w", err)
		}
		defer r.records.Close()
	}
	r.Meter.Observe(meter.Observer{Record: r.onRecord})
	// No connection is reused, since llama.cpp closes each after its stream.
	transport, baseURL := cfg.Transport(cfg.TLS)
	r.driver = load.NewDriver(baseURL, cfg.APIKey, meteredTransport{r.Meter, r.Now, transport})

	if err := r.prepare(ctx); err != nil {
		return err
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
		fmt.Fprintf(r.Stderr, "Warning: %d prompts served %d requests, so a prefix cache may have flattered the result.\n", len(r.Prompts), r.sent.Load())
	}

	return r.writeResult(ctx)
}

var errInterrupted = errors.New("interrupted before anything was measured")

func (r *run) onRecord(record *meter.Record) {
	if !r.stepping.Load() {
		r.probed.Store(record)
		return
	}
	if r.data.Add(record); r.records != nil {
		_ = records.Write(r.records, record) // a meter's record always encodes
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
	from := r.Now().Add(r.Warmup)
	step := analysis.Step{Concurrency: users, Window: analysis.Window{From: from, To: from.Add(r.Duration)}}
	running, stop := context.WithTimeout(ctx, r.Warmup+2*r.Duration)
	defer stop()
	var ticking sync.WaitGroup
	if terminal.Is(r.Stderr) {
		ticking.Go(func() { r.countDown(running, step) })
	}

	var (
		begun, pastEnd = make([]bool, users), make([]bool, users)
		usersPastEnd   atomic.Int64
		failure        atomic.Pointer[error]
	)
	r.driver.Run(running, load.Workload{
		Users:   users,
		OnError: func(err error) { failure.CompareAndSwap(nil, &err) },
		Next: func(user int) (load.Request, time.Duration, bool) {
			var pause time.Duration
			if !begun[user] { // spread out, or all would read their prompts at once
				begun[user], pause = true, r.Warmup/4*time.Duration(user)/time.Duration(users)
			}
			if !pastEnd[user] && r.Now().After(step.To) {
				if pastEnd[user] = true; usersPastEnd.Add(1) == int64(users) {
					stop()
					return load.Request{}, 0, false
				}
			}
			return r.request(r.words, r.OutputTokens), pause, true
		},
	})
	stop()
	ticking.Wait()
	if now := r.Now(); now.Before(step.To) {
		step.To = now
	}
	r.Meter.Wait()
	if !step.To.After(step.From) {
		return analysis.Level{}, false
	}
	r.steps = append(r.steps, step)
	level := r.data.Level(step)
	r.printLevel(level, failure.Load())
	return level, true
}
