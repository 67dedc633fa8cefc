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
	start := min(x.uploadWait, end)
	outcome := x.outcome(cause)
	if x.dialect == nil && x.route != nil && !x.request.Complete() && outcome == OutcomeUpstreamError {
		m.addInFlight(x, x.route, at) // so that an outage shows among the generation requests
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
	r.Concurrency = m.removeInFlight(x, at)
	r.ID, r.FinishReason, r.Streamed = x.reply.ID, x.reply.FinishReason, x.streamed()
	x.reply.Close()
	if err := x.reply.Err(); err != nil {
		m.reportError(err)
	}

	b := &recordBuilder{Record: r, x: x, start: start, end: end, counts: x.stream.counts(x.request.Prompts)}
	readToEnd := r.Outcome == OutcomeOK && (cause == nil || x.stream.done || x.reply.Whole())
	m.recoverPanic(func() { b.useProfile(readToEnd) })
	if r.Streamed && readToEnd && b.estimatesOutput() {
		for _, o := range m.observers {
			if o.Uncounted != nil {
				m.recoverPanic(func() { o.Uncounted(r.Endpoint) })
			}
		}
	}
	finish := func(count tokenCounter) {
		m.recoverPanic(func() {
			b.fill(count)
			x.setModel(r.Model)
			x.reportTokens(valueOf(r.OutputTokens), at)
		})
		m.publish(r)
	}
	if b.needsTokenizer() {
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
		whole = whole && x.stream.finishedChoices >= asked
	}
	switch {
	case errors.Is(cause, http.ErrServerClosed) && !whole:
		return OutcomeShutdown
	case x.stream.rejected && x.stream.outputDeltas == 0:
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
	case x.parsingReply && !whole && !x.unmeasured() && x.status == http.StatusOK:
		return OutcomeTruncated
	}
	return OutcomeOK
}

// A recordBuilder is a record being worked out from an exchange that has ended.
type recordBuilder struct {
	*Record
	x          *Exchange
	start, end time.Duration
	counts     counts
	// profileEstimate is the output tokens that the model's profile gives, or 0.
	profileEstimate float64
}

func (b *recordBuilder) fill(count tokenCounter) {
	x := b.x
	if x.panicked {
		b.NoRate = NoRateUnmeasured
		b.keepReportedTokens()
		return
	}
	b.fillCounts(count)
	if b.counts.load > 0 {
		b.LoadSeconds = seconds(b.counts.load)
	}
	if !x.generates() {
		b.NoRate = NoRateNoOutput
		if x.unmeasured() {
			b.NoRate = NoRateUnmeasured
		}
		return
	}
	b.fillTimes()
	observed := b.observeRate()
	b.fillRates(observed)
	b.trainProfile(observed)
	b.fillCommon(count)
	b.judge()
}

// keepReportedTokens puts in the record what the flows were already told.
func (b *recordBuilder) keepReportedTokens() {
	if b.x.reportedTokens > 0 {
		b.OutputTokens, b.TokenSource = new(b.x.reportedTokens), TokensEstimated
	}
}

func (b *recordBuilder) fillCounts(count tokenCounter) {
	n := &b.counts
	b.Choices = b.x.stream.seenChoices
	b.ReasoningTokens = known(n.reasoning)
	switch {
	case n.input.Known:
		n.cached.N = min(n.cached.N, n.input.N)
		b.InputTokens, b.CachedTokens, b.InputTokenSource = known(n.input), known(n.cached), TokensFromServer
	case b.estimatesInput():
		b.InputTokens, b.InputTokenSource = new(b.estimateInput(count)), TokensEstimated
	}
	switch {
	case !b.x.generates():
	case n.output.Known:
		b.OutputTokens, b.TokenSource = known(n.output), TokensFromServer
	case b.estimatesOutput():
		b.OutputTokens, b.TokenSource = new(b.estimateOutput(count)), TokensEstimated
	default:
		b.keepReportedTokens()
	}
}

// judge sets the request against its model's targets.
func (b *recordBuilder) judge() {
	targets := b.x.meter.Targets(b.Model)
	b.TargetTPS, b.TargetTTFTSeconds = targets.OutputTPS, targets.TTFT.Seconds()
	// A slow client can hold the engine back too, and with it the engine's rate.
	if b.OutputTPS != nil && b.NoRate != NoRateSlowClient {
		b.SpeedVerdict = verdict(*b.OutputTPS >= b.TargetTPS)
	}
	gaveUp := b.Outcome != OutcomeOK && b.Outcome != OutcomeClientError && b.NoRate == NoRateNoOutput
	switch {
	case b.TTFTSeconds != nil:
		b.TTFTVerdict = verdict(*b.TTFTSeconds <= b.TargetTTFTSeconds)
	case gaveUp && b.x.askedForStream() && b.DurationSeconds > b.TargetTTFTSeconds:
		b.TTFTVerdict = Missed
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
