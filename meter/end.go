package meter

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"
)

// publishRecord makes the record of an exchange that has ended, and publishes it.
func (x *Exchange) publishRecord(cause error, at time.Time) {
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

	facts := exchangeFacts{
		dialect: x.replyDialect(), request: &x.request, stream: &x.stream, outputSample: &x.reply.Sample,
		start: start, end: end, reportedTokens: x.reportedTokens,
		replyStreamed: x.reply.Streamed, askedForStream: x.askedForStream(), unmeasured: x.unmeasured(), panicked: x.panicked,
		readToEnd: outcome == OutcomeOK && (cause == nil || x.stream.done || x.reply.Whole()),
	}
	x.buildAndPublish(newRecordBuilder(r, facts, x.profile, m.cfg.CommonTokenizer), at)
}

// buildAndPublish publishes the record even if building it panics. A record that
// needs the tokenizer is finished in the background.
func (x *Exchange) buildAndPublish(b *recordBuilder, at time.Time) {
	m := x.meter
	m.recoverPanic(b.useProfile)
	if b.Streamed && b.readToEnd && b.estimatesOutput() {
		for _, o := range m.observers {
			if o.Uncounted != nil {
				m.recoverPanic(func() { o.Uncounted(b.Endpoint) })
			}
		}
	}
	build := func(count tokenCounter) {
		m.recoverPanic(func() {
			b.fill(count, m.Targets(b.Model))
			x.setModel(b.Model)
			x.reportTokens(valueOf(b.OutputTokens), at)
		})
		m.publish(b.Record)
	}
	if b.needsTokenizer() {
		m.withTokenizer(build)
	} else {
		build(nil)
	}
}

func (x *Exchange) unmeasured() bool { return x.panicked || x.reply.Err() != nil }

// outcome takes the cause that End was given. The first case that fits decides.
func (x *Exchange) outcome(cause error) Outcome {
	// A client that has the final event has no reason to stay for the close.
	complete := x.reply.Whole() || x.reply.Streamed && x.stream.complete()
	if asked := max(x.request.N, 1) * max(x.request.Prompts, 1); cause != nil && x.reply.Streamed && !x.stream.done {
		complete = complete && x.stream.finishedChoices >= asked
	}
	switch {
	case errors.Is(cause, http.ErrServerClosed) && !complete:
		return OutcomeShutdown
	case x.stream.rejected && x.stream.outputDeltas == 0:
		return OutcomeClientError
	case x.status >= 500, x.stream.failed, x.reply.FinishReason == "error":
		return OutcomeUpstreamError
	case x.status >= 400:
		return OutcomeClientError
	case x.stream.aborted() && (cause == nil || x.stream.complete() || complete):
		return OutcomeTruncated
	case errors.Is(cause, context.Canceled), errors.Is(cause, http.ErrServerClosed):
		if complete {
			return OutcomeOK
		}
		return OutcomeClientAbort
	case x.status == 0:
		return OutcomeUpstreamError
	case cause != nil && !x.stream.done:
		return OutcomeTruncated
	case x.parsingReply && !complete && !x.unmeasured() && x.status == http.StatusOK:
		return OutcomeTruncated
	}
	return OutcomeOK
}
