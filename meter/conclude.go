package meter

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// conclude makes the record of an exchange that has ended, and publishes it.
func (x *Exchange) conclude(cause error, at time.Time) {
	m, end := x.meter, at.Sub(x.arrived)
	start := min(x.uploading, end)
	outcome := x.outcome(cause)
	if x.dialect == nil && x.route != nil && !x.request.Complete() && outcome == OutcomeUpstreamError {
		m.enter(x, x.route, at) // so that an outage shows among the generation requests
	}
	r := &Record{
		V: RecordVersion, Time: x.arrived.Add(start).UTC().Truncate(time.Microsecond), TraceID: x.caller.traceID,
		Instance: m.cfg.Instance, Upstream: m.cfg.Upstream, Model: cmp.Or(x.model, UnknownModel),
		Endpoint: x.endpoint(), Labels: x.caller.labels, Retry: x.caller.retry,
		Status: x.status, Outcome: outcome, DurationSeconds: *seconds(end - start),
	}
	if x.dialect == nil {
		m.publish(r)
		return
	}
	r.Concurrency = m.leave(x, at)
	r.ID, r.FinishReason, r.Streamed = x.reply.ID, x.reply.FinishReason, x.streamed()
	x.reply.Close()
	if err := x.reply.Err(); err != nil {
		m.report(err)
	}

	w := &worksheet{Record: r, x: x, start: start, end: end, counts: x.stream.counts(x.request.Prompts)}
	readToEnd := r.Outcome == OutcomeOK && (cause == nil || x.stream.done || x.reply.Whole())
	m.contained(func() { w.useProfile(readToEnd) })
	if r.Streamed && readToEnd && w.estimatesOutput() {
		for _, o := range m.observers {
			if o.Uncounted != nil {
				m.contained(func() { o.Uncounted(r.Endpoint) })
			}
		}
	}
	finish := func(count tokenCounter) {
		m.contained(func() {
			w.fill(count)
			x.setModel(r.Model)
			x.reportTokens(valueOf(r.OutputTokens), at)
		})
		m.publish(r)
	}
	if w.needsTokenizer() {
		m.withTokenizer(finish)
	} else {
		finish(nil)
	}
}

func (x *Exchange) unmeasured() bool { return x.panicked || x.reply.Err() != nil }

func (x *Exchange) outcome(cause error) Outcome {
	// A client that has the final event has no reason to stay for the close.
	whole := x.reply.Whole() || x.reply.Streamed && x.stream.complete()
	if asked := max(x.request.N, 1) * max(x.request.Prompts, 1); cause != nil && x.reply.Streamed && !x.stream.done {
		whole = whole && x.stream.finished >= asked
	}
	switch {
	case errors.Is(cause, http.ErrServerClosed) && !whole:
		return OutcomeShutdown
	case x.stream.rejected && x.stream.pieces == 0:
		return OutcomeClientError
	case x.status >= 500, x.stream.failed, x.reply.FinishReason == "error":
		return OutcomeUpstreamError
	case x.status >= 400:
		return OutcomeClientError
	case x.stream.aborted() && (cause == nil || x.stream.complete() || whole):
		return OutcomeTruncated
	case errors.Is(cause, context.Canceled), errors.Is(cause, http.ErrServerClosed):
		if whole {
			return OutcomeOK
		}
		return OutcomeClientAbort
	case x.status == 0:
		return OutcomeUpstreamError
	case cause != nil && !x.stream.done:
		return OutcomeTruncated
	case x.reading && !whole && !x.unmeasured() && x.status == http.StatusOK:
		return OutcomeTruncated
	}
	return OutcomeOK
}

// A worksheet is a record being worked out from an exchange that has ended.
type worksheet struct {
	*Record
	x          *Exchange
	start, end time.Duration
	counts     counts
	// learned is the output tokens that the model's profile gives, or 0.
	learned float64
}

func (w *worksheet) fill(count tokenCounter) {
	x := w.x
	if x.panicked {
		w.NoRate = NoRateUnmeasured
		w.keepReportedTokens()
		return
	}
	w.fillCounts(count)
	if w.counts.load > 0 {
		w.LoadSeconds = seconds(w.counts.load)
	}
	if !x.generates() {
		w.NoRate = NoRateNoOutput
		if x.unmeasured() {
			w.NoRate = NoRateUnmeasured
		}
		return
	}
	w.fillTimes()
	seen := w.readersView()
	w.fillRates(seen)
	w.teachProfile(seen)
	w.fillCommon(count)
	w.judge()
}

// keepReportedTokens puts in the record what the flows were already told.
func (w *worksheet) keepReportedTokens() {
	if w.x.reported > 0 {
		w.OutputTokens, w.TokenSource = new(w.x.reported), TokensEstimated
	}
}

func (w *worksheet) fillCounts(count tokenCounter) {
	n := &w.counts
	w.Choices = w.x.stream.seen
	w.ReasoningTokens = known(n.reasoning)
	switch {
	case n.input.Known:
		n.cached.N = min(n.cached.N, n.input.N)
		w.InputTokens, w.CachedTokens, w.InputTokenSource = known(n.input), known(n.cached), TokensFromServer
	case w.estimatesInput():
		w.InputTokens, w.InputTokenSource = new(w.estimateInput(count)), TokensEstimated
	}
	switch {
	case !w.x.generates():
	case n.output.Known:
		w.OutputTokens, w.TokenSource = known(n.output), TokensFromServer
	case w.estimatesOutput():
		w.OutputTokens, w.TokenSource = new(w.estimateOutput(count)), TokensEstimated
	default:
		w.keepReportedTokens()
	}
}

// judge sets the request against its model's targets.
func (w *worksheet) judge() {
	targets := w.x.meter.Targets(w.Model)
	w.TargetTPS, w.TargetTTFTSeconds = targets.OutputTPS, targets.TTFT.Seconds()
	// A slow client can hold the engine back too, and with it the engine's rate.
	if w.OutputTPS != nil && w.NoRate != NoRateSlowClient {
		w.SpeedVerdict = verdict(*w.OutputTPS >= w.TargetTPS)
	}
	gaveUp := w.Outcome != OutcomeOK && w.Outcome != OutcomeClientError && w.NoRate == NoRateNoOutput
	switch {
	case w.TTFTSeconds != nil:
		w.TTFTVerdict = verdict(*w.TTFTSeconds <= w.TargetTTFTSeconds)
	case gaveUp && w.x.askedForStream() && w.DurationSeconds > w.TargetTTFTSeconds:
		w.TTFTVerdict = Missed
	}
}

func verdict(met bool) Verdict {
	if met {
		return Met
	}
	return Missed
}

func known(c wire.Count) *int {
	if !c.Known {
		return nil
	}
	return new(c.N)
}

func valueOf(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}
