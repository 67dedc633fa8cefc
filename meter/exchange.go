package meter

import (
	"cmp"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/dialect"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// An Exchange measures one request. Its methods are safe for concurrent use,
// keep none of their arguments, and do nothing after End. A panic inside one is
// reported to the observers and costs only this measurement.
type Exchange struct {
	meter   *Meter
	route   dialect.Route
	caller  caller
	arrived time.Time
	serial  uint64

	mu sync.Mutex // guards the rest
	// dialect is the route's, or the one that the request's body chose.
	// Without one, the request is counted and not measured.
	dialect          *dialect.Dialect
	occupies         bool
	occupancyAtStart occupancyMark
	// uploadWait is the time spent waiting for the client's body.
	uploadWait   time.Duration
	request      dialect.Request
	status       int
	parsingReply bool // the reply is a 2xx in a known dialect
	reply        dialect.Reply
	stream       stream
	entry        timelineEntry
	panicked     bool
	ended        bool

	model string
	// replyModel is the last name taken from the reply.
	replyModel     string
	profile        *profile // the model's, from the first event on
	flows          []Flow
	reportedTokens int // tokens given to flows
}

// RequestBody takes the next piece of the request's body, and how long the
// client took to provide it. That wait is not counted as the engine's.
func (x *Exchange) RequestBody(p []byte, waited time.Duration) {
	x.mu.Lock()
	defer x.recoverAndUnlock()
	if x.ended || x.panicked {
		return
	}
	if x.status == 0 {
		x.uploadWait += waited
	}
	if x.route.Dialect == nil || x.request.Over() {
		return
	}
	x.entry.bodyBytes += len(p)
	// Once a 2xx reply has begun, it is too late for the body to choose the dialect.
	if x.request.Write(p); !x.request.Over() || x.status/100 == 2 && x.dialect == nil {
		return
	}
	if !x.parsingReply && (x.request.Complete() || x.request.Dialect == nil) {
		x.setDialect(x.request.Dialect)
	}
	if x.dialect != nil && x.request.Complete() && x.replyModel == "" {
		x.setModel(x.meter.models.lookup(x.request.Model))
	}
	x.meter.occupy(x)
}

// setDialect puts x in flight, or with nil takes it out.
func (x *Exchange) setDialect(d *dialect.Dialect) {
	if d == x.dialect {
		return
	}
	x.dialect = d
	x.meter.setInFlight(x, d != nil)
	if d != nil && !d.InputOnly {
		x.reply.Sample.Blocks = outputSampleBlocks
		if x.meter.cfg.CommonTokenizer {
			x.reply.Sample.Blocks = commonSampleBlocks
		}
	}
}

// ReplyHeader takes the final status and headers of the reply.
func (x *Exchange) ReplyHeader(status int, header http.Header, at time.Time) {
	x.mu.Lock()
	defer x.recoverAndUnlock()
	if x.ended || x.status != 0 {
		return
	}
	x.status = status
	if x.caller.requestID == "" && x.dialect != nil {
		x.caller.requestID = requestID(header)
	}
	x.uploadWait = min(x.uploadWait, at.Sub(x.arrived))
	if x.dialect != nil && status/100 == 2 {
		x.parsingReply = true
		x.meter.occupy(x)
		x.stream.echo, x.stream.text.stopBytes = x.request.Echo, x.request.StopBytes
		x.reply.Open(x.dialect, &x.request, header, x.onEvent)
	}
}

// ReplyBody takes the bytes that one read of the reply returned, and when.
func (x *Exchange) ReplyBody(p []byte, at time.Time) {
	x.mu.Lock()
	defer x.recoverAndUnlock()
	if x.ended || x.panicked || !x.parsingReply {
		return
	}
	s := &x.stream
	s.beginRead(at.Sub(x.arrived))
	unread, toolCalls, steps := s.unread, s.toolCalls, s.steps
	x.reply.Write(p)
	switch {
	case s.outputRead == s.read && (x.entry.reads > 0 || x.streamed()):
		// Several choices take their tokens in one step, and may come in as many reads.
		x.timeOutput(s.steps != steps || x.entry.reads == 0, s.toolCalls > toolCalls)
	case s.unread.count > unread.count && unread.flowing(s.now), x.reply.Err() != nil && !errors.Is(x.reply.Err(), wire.ErrNotJSON):
		x.timeOutput(false, false) // unreadable events that come more slowly are pings
	}
	x.reportTokens(x.stream.liveTokens(), at)
}

// Delivered says that the write of the last piece to the client is over. A
// caller that cannot tell need not call it, and loses only [NoRateSlowClient].
func (x *Exchange) Delivered(at time.Time) {
	x.mu.Lock()
	defer x.recoverAndUnlock()
	if !x.ended && x.parsingReply {
		x.stream.endWrite(at.Sub(x.arrived))
	}
}

// End finishes the measurement. The cause is nil after a whole reply,
// [context.Canceled] if the client left, [http.ErrServerClosed] at shutdown,
// the error with which package proxy refused a request that it had no means to
// serve, and else the upstream's failure.
func (x *Exchange) End(cause error, at time.Time) {
	x.mu.Lock()
	already := x.ended
	x.ended = true // other calls now return early, so publishRecord needs no lock
	x.mu.Unlock()
	if !already {
		x.meter.recoverPanic(func() { x.publishRecord(cause, at) })
	}
}

// recoverAndUnlock must be deferred directly, so that it can recover.
func (x *Exchange) recoverAndUnlock() {
	v := recover()
	x.panicked = x.panicked || v != nil
	x.mu.Unlock()
	if v != nil {
		x.meter.reportError(panicError(v))
	}
}

// onEvent is called by x.reply, from within ReplyBody, for each event.
func (x *Exchange) onEvent(e *wire.Event) {
	if e.Restart {
		x.reportTokens(0, x.arrived.Add(x.stream.now)) // under the model that the filler was counted for
		x.stream.restart()
		x.entry.restarted, x.entry.reads = x.entry.history != nil, 0
	}
	if x.reply.Model != x.replyModel && x.reply.Model != "" && !e.Failed {
		x.replyModel = x.reply.Model
		if x.request.Complete() {
			x.meter.models.learn(x.request.Model, x.reply.Model)
		}
		x.setModel(x.reply.Model)
		x.profile = nil
	}
	if x.model == "" {
		x.setModel(UnknownModel)
	}
	if x.profile == nil {
		x.profile = x.meter.profileOf(x.model)
	}
	x.stream.add(e, x.profile.estimator(), x.flows)
}

func (x *Exchange) setModel(model string) {
	if model == x.model {
		return
	}
	x.model, x.flows = model, x.flows[:0]
	source := Source{Model: model, Endpoint: x.endpoint(), Labels: x.caller.labels, Start: x.arrived}
	for _, o := range x.meter.observers {
		if o.Flow != nil {
			x.flows = append(x.flows, o.Flow(source))
		}
	}
}

// reportTokens tells the flows how far total differs from what they have been told.
func (x *Exchange) reportTokens(total int, at time.Time) {
	if n := total - x.reportedTokens; n != 0 {
		x.reportedTokens = total
		for _, f := range x.flows {
			f.Tokens(n, at)
		}
	}
}

func (x *Exchange) endpoint() string {
	if x.dialect == nil {
		return EndpointOther
	}
	return x.replyDialect().Endpoint
}

// replyDialect is the request's dialect, unless the reply has shown another.
func (x *Exchange) replyDialect() *dialect.Dialect { return cmp.Or(x.reply.Dialect, x.dialect) }

func (x *Exchange) askedForStream() bool { return x.request.Complete() && x.request.Stream }

// streamed reports whether the reply is a stream or, until there is a reply,
// whether one was asked for.
func (x *Exchange) streamed() bool {
	if x.status == 0 {
		return x.askedForStream()
	}
	// A whole reply may come wrapped in one event.
	wrapped := x.request.Complete() && !x.request.Stream && x.stream.events == 1 && x.stream.allFinished()
	return x.reply.Streamed() && !wrapped
}
