// Package meter turns the bytes and arrival times of an inference request into
// a [Record] of its token counts and speeds.
//
// A [Meter] watches one upstream. [Meter.Begin] starts an [Exchange], which is
// shown the request and the reply as they pass, and which package proxy accepts
// as a tap. Records and live token counts go to each [Observer].
//
// Every time that it measures with is passed in, and it opens no socket. It
// gives a right number or no number, and keeps no text beyond a small sample,
// in memory, for the length of a request.
package meter

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter/internal/cause"
	"github.com/tpsproxy/tpsproxy/meter/internal/dialect"
)

// Config describes a [Meter]. The zero value works.
type Config struct {
	// Upstream and Instance name the engine and this process in records.
	Upstream, Instance string
	// Targets returns the objectives for a model. Nil, or a zero field, means 10
	// tokens a second and 2 s to the first token.
	Targets func(model string) Targets
	// StallAfter is the silence after which a stream is stalled. Zero means 15 s.
	StallAfter time.Duration
	// LabelHeaders maps the name of a label to the request header that holds it.
	LabelHeaders map[string]string
	// CountTokens counts a sample of text where the server gives no count. It is
	// called from one goroutine at a time, and never in a request's path. Nil
	// means four bytes to a token, which is also used, and reported as an error,
	// while it is over 2 s or 32 MiB of requests behind.
	CountTokens func(text string) (int, error)
	// CommonTokenizer counts every reply with CountTokens as well, so that
	// models with different tokenizers can be compared.
	CommonTokenizer bool
	// Paused returns how much of the time between two past moments this process did
	// not run. Neither the client nor the engine is blamed for that time. It is called
	// concurrently, for each read, and must be quick. Nil means none.
	Paused func(from, to time.Time) time.Duration
}

// Targets are the objectives that a request is judged by.
type Targets struct {
	OutputTPS float64
	TTFT      time.Duration
	// Gap is the longest silence allowed inside a stream. Zero means any.
	Gap time.Duration
}

// An Observer is told what a meter finds. Any function may be nil. They are
// called concurrently, mostly in a request's path, and must not block.
type Observer struct {
	// Record gets each finished request to an endpoint that is measured.
	// It may keep the record but not change it.
	Record func(*Record)
	// Other gets each finished request to any other path. Only the fields up to
	// Outcome, and DurationSeconds, are set.
	Other func(*Record)
	// Flow is called when a request's model becomes known or changes, and
	// returns where its output is reported while it runs.
	Flow func(Source) Flow
	// Interference is told of stream-time that other requests lost while the prompt of a
	// request with these labels was being read. It may not change them.
	Interference func(labels map[string]string, lost time.Duration)
	// Uncounted is called when a stream was read to its end and had no token count.
	// It is not called for a cut stream, whose count may have been still to come.
	Uncounted func(endpoint string)
	// Error is told of each measurement that was lost or degraded.
	Error func(error)
}

// A Source is where tokens come from, as far as is known.
type Source struct {
	Model, Endpoint string
	Labels          map[string]string
	Start           time.Time
}

// A Flow takes one request's output as it arrives.
type Flow interface {
	// Tokens adds n tokens. It is negative when too many were reported before.
	// In the end a request's tokens add up to its record's OutputTokens.
	Tokens(n int, at time.Time)
	// Gap reports the time between two output events of one choice.
	Gap(time.Duration)
}

// A Meter measures the requests to one upstream. It is safe for concurrent use.
type Meter struct {
	cfg       Config
	observers []Observer
	models    modelNames
	profiles  *lru.Cache[string, *profile]
	backlog   backlog // of the tokenizer
	serials   atomic.Uint64

	// The timeline counts from the first moment that the meter is told of.
	timeline  cause.Timeline
	origin    time.Time
	setOrigin sync.Once

	mu        sync.Mutex // guards the rest; never taken for an event
	inFlight  map[*Exchange]struct{}
	occupancy occupancy
}

// New returns a meter.
func New(cfg Config) *Meter {
	cfg.StallAfter = cmp.Or(cfg.StallAfter, slo.DefaultStallAfter)
	cfg.LabelHeaders = maps.Clone(cfg.LabelHeaders)
	profiles, _ := lru.New[string, *profile](maxProfiles) // it fails only for a size under 1
	m := &Meter{cfg: cfg, models: newModelNames(), profiles: profiles, inFlight: map[*Exchange]struct{}{}}
	m.connectTimeline()
	return m
}

// Upstream returns the name that the meter was given.
func (m *Meter) Upstream() string { return m.cfg.Upstream }

// Targets returns the objectives for a model.
func (m *Meter) Targets(model string) Targets {
	var t Targets
	if m.cfg.Targets != nil {
		t = m.cfg.Targets(model)
	}
	return Targets{OutputTPS: cmp.Or(t.OutputTPS, slo.DefaultTPS), TTFT: cmp.Or(t.TTFT, slo.DefaultTTFT), Gap: t.Gap}
}

// Observe adds an observer. It must be called before the first Begin.
func (m *Meter) Observe(o Observer) { m.observers = append(m.observers, o) }

// Begin starts to measure a request whose headers arrived at the given time.
// It does not read r's body or keep r.
func (m *Meter) Begin(r *http.Request, at time.Time) *Exchange {
	x := &Exchange{meter: m, arrived: at, caller: readCaller(r.Header, m.cfg.LabelHeaders)}
	if x.route = dialect.RouteOf(r.Method, r.URL.Path); x.route.Dialect == nil {
		return x
	}
	x.serial, x.entry.offset = m.serials.Add(1), m.sinceOrigin(at)
	x.stream.pauses = pauses{m.cfg.Paused, at}
	if !x.route.InputOnly {
		x.request.Sample.Blocks = promptSampleBlocks
	}
	x.request.Open(x.route, r.URL.Path, r.Header)
	x.setDialect(x.request.Dialect)
	return x
}

// EndpointOf returns the endpoint that a request's method and path stand for, or
// [EndpointOther]. Where a path serves several APIs, the bodies may later show
// another endpoint, and the record has that one.
func EndpointOf(r *http.Request) string {
	if route := dialect.RouteOf(r.Method, r.URL.Path); route.Dialect != nil {
		return cmp.Or(route.Endpoint, EndpointOther)
	}
	return EndpointOther
}

func (m *Meter) setInFlight(x *Exchange, inFlight bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if inFlight {
		m.inFlight[x] = struct{}{}
	} else {
		delete(m.inFlight, x)
	}
}

// occupy puts x on the timeline, and counts it as load from its start if it generates and
// is not counted yet. It is called once the engine can be at work on x, so that a client
// that stops in mid-upload is no load.
func (m *Meter) occupy(x *Exchange) {
	x.enterTimeline()
	if x.occupies || x.dialect == nil || x.dialect.InputOnly {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	x.occupies, x.occupancyAtStart = true, m.occupancy.enter(x.arrived.Add(x.uploadWait))
}

// Wait returns once every ended request has been given to the observers. Those
// that need a tokenizer are finished in the background, where none waits for
// over 2 s and one request's calls of Config.CountTokens.
func (m *Meter) Wait() { m.backlog.wait() }

// removeInFlight takes x out of flight and returns its concurrency, if it has one.
func (m *Meter) removeInFlight(x *Exchange, at time.Time) *float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.inFlight, x)
	if !x.occupies {
		return nil
	}
	return finiteRounded(m.occupancy.leave(x.occupancyAtStart, at))
}

func (m *Meter) publish(r *Record) {
	for i := range m.observers {
		consume := m.observers[i].Record
		if r.Endpoint == EndpointOther {
			consume = m.observers[i].Other
		}
		if consume != nil {
			m.recoverPanic(func() { consume(r) })
		}
	}
}

func (m *Meter) reportError(err error) {
	for _, o := range m.observers {
		if o.Error != nil {
			o.Error(err)
		}
	}
}

// recoverPanic runs f, and reports a panic in place of raising it.
func (m *Meter) recoverPanic(f func()) {
	defer func() {
		if v := recover(); v != nil {
			m.reportError(panicError(v))
		}
	}()
	f()
}

func panicError[T any](v T) error {
	return fmt.Errorf("panic while measuring: %v\n%s", v, debug.Stack())
}
