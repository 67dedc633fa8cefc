// Package sweep finds an engine's capacity by holding it at one concurrency, or one rate
// of arrivals, after another. It measures with the proxy's meter and describes the result
// with the report, so its figures mean what those from production do.
package sweep

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/linewriter"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/records"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Config describes a sweep.
type Config struct {
	config.Upstream
	APIKey string
	TLS    *tls.Config
	// Model is asked of the server if it is empty.
	Model string

	// Concurrency, or else Rates in arrivals a second, lists the steps. If both are
	// empty the steps are searched for.
	Concurrency []int
	Rates       []float64
	// Scale, if set, asks how many replicas serve so many times the peak of Like.
	Scale float64
	// Each step runs for Warmup, and is then measured for Duration.
	Warmup, Duration time.Duration

	// Prompts, if any, are sent in turn. Otherwise they are made from Seed, with
	// InputTokens each, or with the sizes in Like, which is a file of records or "-".
	Prompts                   []Prompt
	Like                      string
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
	Stdin          io.Reader
}

// A run is a sweep in progress.
type run struct {
	Config
	driver *load.Driver

	// Set by prepare.
	ignoreEOS, newLimitName bool
	traffic                 *analysis.Traffic // nil without Like
	deck                    *deck             // of its sizes
	// A prompt of InputTokens has so many words. A system prompt adds systemTokens
	// to those of its own words.
	words                       int
	tokensPerWord, systemTokens float64

	sent     atomic.Uint64
	stepping atomic.Bool // records are the steps', not the probes'
	probed   atomic.Pointer[meter.Record]
	cutOffs  cutOffs
	replies  replySizes
	late     []lateness // of the steps in which the generator fell behind
	data     analysis.Dataset
	records  *linewriter.Writer // nil if they are not kept
	steps    []analysis.Step
}

// Run reports on the steady part of each step. When ctx ends, it reports on the
// steps so far.
func Run(ctx context.Context, cfg Config) error {
	// No connection is reused, since llama.cpp closes each after its stream.
	transport, baseURL := cfg.Transport(cfg.TLS)
	return runOver(ctx, cfg, transport, baseURL)
}

func runOver(ctx context.Context, cfg Config, transport http.RoundTripper, baseURL string) error {
	r := &run{Config: cfg}
	like, err := r.readLike(ctx)
	if err != nil {
		return err
	}
	if cfg.Records != "" {
		lost := func(err error) { fmt.Fprintln(cfg.Stderr, "tpsproxy: a record was lost:", err) }
		if r.records, err = linewriter.Open(cfg.Records, lost); err != nil {
			return config.Usagef("-records: %w", err)
		}
		defer r.records.Close()
	}
	r.Meter.Observe(meter.Observer{Record: r.onRecord})
	r.driver = load.NewDriver(baseURL, cfg.APIKey, meteredTransport{r.Meter, r.Now, transport})

	if err := r.prepare(ctx, like); err != nil {
		return err
	}
	r.stepping.Store(true)
	for ctx.Err() == nil && !r.engineHung() {
		next := r.next()
		if next == (plan{}) || !r.step(ctx, next) {
			break
		}
	}
	return r.writeResult(ctx)
}

var errInterrupted = errors.New("interrupted before anything was measured")

func (r *run) onRecord(measured *meter.Record) {
	if !r.stepping.Load() {
		r.probed.Store(measured)
		return
	}
	record := *measured
	record.Outcome = r.cutOffs.outcome(&record)
	if r.records != nil {
		_ = records.Write(r.records, &record) // a meter's record always encodes
	}
	r.replies.got(&record)
	// Under another name, or none, a failure would be in a group apart from its step.
	record.Model = r.probed.Load().Model
	r.data.Add(&record)
}

// engineHung reports whether the last step ended with the engine giving nothing to anyone.
func (r *run) engineHung() bool { return len(r.steps) > 0 && r.steps[len(r.steps)-1].Silent }

// next returns the step to take, or none.
func (r *run) next() plan {
	switch done := len(r.steps); {
	case done < len(r.Concurrency):
		return plan{users: r.Concurrency[done], length: r.Duration}
	case done < len(r.Rates):
		return plan{rate: r.Rates[done], length: r.Duration}
	case len(r.Concurrency)+len(r.Rates) > 0:
		return plan{}
	case r.Scale > 0:
		return r.fleet().next(r.data.Levels(r.steps), r.steps)
	}
	if users := search(r.data.Levels(r.steps)); users > 0 {
		return plan{users: users, length: r.Duration}
	}
	return plan{}
}
