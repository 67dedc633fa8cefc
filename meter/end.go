package meter

import (
	"cmp"
	"fmt"
	"net/http"
	"time"
	"unsafe"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// publishRecord makes the record of an exchange that has ended, and publishes it.
func (x *Exchange) publishRecord(cause error, at time.Time) {
	m, end := x.meter, at.Sub(x.arrived)
	x.uploadWait = min(x.uploadWait, end)
	unreadBody := !x.request.Over()
	m.recoverPanic(func() { x.closeBodies(cause == nil) })
	outcome := x.outcome(cause)
	refused := outcome == OutcomeProxyError // so the engine never had it
	if x.dialect == nil && x.route.Dialect != nil && x.route.Endpoint != "" && unreadBody && (outcome == OutcomeUpstreamError || refused) {
		x.setDialect(x.route.Dialect) // so that an outage shows among the generation requests
	}
	var concurrency *float64
	if x.dialect != nil {
		if outcome != OutcomeClientAbort && !refused {
			m.occupy(x) // it may have failed before its body was read
		}
		if concurrency = m.removeInFlight(x, at); refused {
			concurrency = nil
		}
	}
	if cause == nil && x.repliedAsAnotherService() {
		x.dialect, x.model, outcome = nil, "", OutcomeOK
	}
	x.leaveTimeline(outcome, end)
	r := &Record{
		V: RecordVersion, Time: x.arrived.Add(x.uploadWait).UTC().Truncate(time.Microsecond), TraceID: x.caller.traceID,
		Instance: m.cfg.Instance, Upstream: m.cfg.Upstream, Model: cmp.Or(x.model, UnknownModel),
		Endpoint: x.endpoint(), Labels: x.caller.labels, Retry: x.caller.retry,
		Status: x.status, Outcome: outcome, DurationSeconds: *seconds(end - x.uploadWait),
	}
	if x.dialect == nil {
		m.publish(r)
		return
	}
	r.ID, r.FinishReason, r.Streamed, r.Concurrency = x.reply.ID, x.stream.worstEnd().reason, x.streamed(), concurrency
	r.Serial, r.RequestID, r.SystemFingerprint = x.serial, x.caller.requestID, x.reply.Fingerprint
	if err := x.reply.Err(); err != nil {
		m.reportError(fmt.Errorf("reading a reply: %w", err))
	}

	facts := exchangeFacts{
		dialect: x.replyDialect(), request: &x.request, stream: &x.stream, outputSample: &x.reply.Sample,
		start: x.uploadWait, end: end, reportedTokens: x.reportedTokens,
		replyStreamed: x.status != 0 && r.Streamed, askedForStream: x.askedForStream(), plainText: x.reply.IsText(),
		unmeasured: x.unmeasured(), panicked: x.panicked,
		readToEnd: outcome == OutcomeOK && (cause == nil || x.stream.done || x.reply.Whole()),
	}
	if x.profile == nil {
		x.profile = m.profileOf(r.Model)
	}
	x.buildAndPublish(newRecordBuilder(r, facts, x.profile, m.cfg.CommonTokenizer), at)
}

// closeBodies ends the reading. clean says that the reply came to its proper end.
func (x *Exchange) closeBodies(clean bool) {
	x.request.Close()
	if x.reply.Close(clean); clean {
		x.stream.acceptDoubtedFinishes()
	}
}

// repliedAsAnotherService reports whether a 2xx reply showed nothing of the API. A 200
// like that is a broken reply instead if it is empty, or if its path or the model in its
// request shows what it should have been.
func (x *Exchange) repliedAsAnotherService() bool {
	if !x.parsingReply || x.stream.showsAPI() || x.replyModel != "" {
		return false
	}
	return x.status != http.StatusOK || x.route.Shared && x.request.Model == "" && x.reply.HasContent()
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
			x.diagnose(b)
		})
		m.publish(b.Record)
	}
	if b.needsTokenizer() {
		m.withTokenizer(x.heldBytes(), build)
	} else {
		build(nil)
	}
}

// heldBytes is a generous size for what an ended exchange keeps in memory until its
// record is built.
func (x *Exchange) heldBytes() int {
	const (
		fixed     = 7 << 10 // the exchange, its scanners, its names and its record
		perChoice = int(unsafe.Sizeof(choice{})+2*unsafe.Sizeof(wire.Delta{})) + 128
	)
	return fixed + x.request.Sample.Size() + x.reply.Sample.Size() + cap(x.stream.choices)*perChoice
}
