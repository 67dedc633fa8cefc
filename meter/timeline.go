package meter

import (
	"cmp"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter/internal/cause"
)

// A read holds output that was kept back if it has this many tokens, and this many times
// the stream's mean.
const heldReadTokens, heldReadFactor = 8, 4

// NoProgress is the state of an upstream that has work, and gives no token and no success.
// It is zero after either of those, and after a minute with no request.
type NoProgress struct {
	// For is how long that has lasted. Clients that give up and retry do not reset it.
	For time.Duration
	// Requests is how many failed or were given up in that time. With none, the work may
	// be one long unstreamed reply.
	Requests int
}

// NoProgress returns the upstream's state at a moment.
func (m *Meter) NoProgress(now time.Time) NoProgress {
	state := NoProgress(m.timeline.NoProgress(m.sinceOrigin(now)))
	if state.For < blockedWrite || state.Requests > 0 {
		return state
	}
	// Tokens may be waiting unread behind a client, but not for the streams that nobody holds up.
	held := false
	for _, x := range m.exchanges() {
		streamed, byClient := x.heldByClient(now)
		if streamed && !byClient {
			return state
		}
		held = held || byClient
	}
	if held {
		return NoProgress{}
	}
	return state
}

// sinceOrigin returns a moment as the timeline counts it.
func (m *Meter) sinceOrigin(at time.Time) time.Duration {
	m.setOrigin.Do(func() { m.origin = at })
	return at.Sub(m.origin)
}

func (m *Meter) connectTimeline() {
	if paused := m.cfg.Paused; paused != nil {
		m.timeline.Paused = func(from, to time.Duration) time.Duration { return paused(m.origin.Add(from), m.origin.Add(to)) }
	}
	m.timeline.OnInterference = func(labels map[string]string, lost time.Duration) {
		for _, o := range m.observers {
			if o.Interference != nil {
				m.recoverPanic(func() { o.Interference(labels, lost) })
			}
		}
	}
}

// A timelineEntry is an exchange's place on its meter's timeline.
type timelineEntry struct {
	// offset is the exchange's arrival in the timeline's time.
	offset time.Duration
	// request is nil until the engine can be at work on it.
	request *cause.Request
	// inputTokens is a quick estimate, or 0.
	inputTokens int
	bodyBytes   int

	// history is that of the model that had the first output, and nil before it.
	history *cause.Model
	gaps    cause.Gaps
	// The latest read with output, and how many there have been with how many tokens.
	lastRead      timestamp
	reads, tokens int
	// restarted says that the first output was filler.
	restarted bool
}

// enterTimeline may be called more than once.
func (x *Exchange) enterTimeline() {
	e := &x.entry
	if e.request != nil || x.dialect == nil {
		return
	}
	p, r := x.meter.profileOf(cmp.Or(x.model, UnknownModel)), &x.request
	prompt := cause.Prompt{
		Identity: cause.Identity{Serial: x.serial, RequestID: x.caller.requestID, Labels: x.caller.labels},
		Tokens:   p.guessInput(r), NotAllText: r.NotAllText || !r.Complete(), Stream: x.askedForStream(), Choices: r.Choices(),
	}
	if x.dialect.InputOnly { // its text is not sampled
		prompt.Tokens = x.entry.bodyBytes / bytesPerToken
	} else if !prompt.NotAllText {
		e.inputTokens, prompt.InputTokens = prompt.Tokens, prompt.Tokens
	}
	e.request = x.meter.timeline.Arrive(prompt, &p.history, e.offset+x.uploadWait)
}

// timeOutput follows each read of a stream that had output, or what may be. newStep says
// that it is readable, and of a later step than the read before.
func (x *Exchange) timeOutput(newStep, toolCall bool) {
	e, s, t := &x.entry, &x.stream, &x.meter.timeline
	now := e.offset + s.now
	if t.Output(now); !newStep {
		return
	}
	tokens := s.liveTokens()
	if e.reads == 0 {
		if e.history == nil {
			e.history = &x.profile.history
			t.Start(e.request, x.reply.ID, now)
		}
		e.gaps.Begin(t, e.history, e.request, now)
	} else {
		gap, added := e.gapUntil(s.timestamp()), tokens-e.tokens
		gap.Held = toolCall || added >= heldReadTokens && added*e.reads >= heldReadFactor*e.tokens || s.unread.last > e.lastRead.at
		e.gaps.Add(t, e.history, gap)
	}
	e.lastRead, e.reads, e.tokens = s.timestamp(), e.reads+1, tokens
}

func (e *timelineEntry) gapUntil(now timestamp) cause.Gap {
	last := e.lastRead
	length := max(now.at-last.at-(now.blocked-last.blocked)-(now.paused-last.paused), 0)
	return cause.Gap{From: e.offset + last.at, To: e.offset + now.at, Length: length}
}

// gapsAt returns the stream's gaps with the silence that it is in, if it is not over.
func (x *Exchange) gapsAt(now time.Duration) cause.Gaps {
	e, s := &x.entry, &x.stream
	gaps := e.gaps
	if e.reads > 0 && !s.allFinished() && !s.writing && !s.unread.flowing(now) {
		gaps.AddOpen(&x.meter.timeline, e.history, cause.Gap{From: e.offset + e.lastRead.at, To: e.offset + now, Length: s.silence(now)})
	}
	return gaps
}

// freezesOf returns them in times since the request's start.
func (x *Exchange) freezesOf(gaps *cause.Gaps) (freezes []Freeze) {
	start := x.entry.offset + x.uploadWait
	for _, gap := range gaps.Freezes() {
		freezes = append(freezes, Freeze{gap.From - start, gap.To - start})
	}
	return freezes
}

func (x *Exchange) heldByClient(at time.Time) (streamed, held bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ended || x.entry.request == nil {
		return false, false
	}
	return x.streamed(), x.stream.writing && at.Sub(x.arrived)-x.stream.now >= blockedWrite
}

// leaveTimeline is called once, when the exchange has ended.
func (x *Exchange) leaveTimeline(outcome Outcome, end time.Duration) {
	e, s := &x.entry, &x.stream
	if e.request == nil {
		return
	}
	ending := cause.Neutral
	switch outcome {
	case OutcomeOK:
		if x.showsWork() {
			ending = cause.Succeeded
		}
	case OutcomeUpstreamError, OutcomeTruncated:
		ending = cause.Stuck
	case OutcomeClientAbort:
		// One who cancels at once, or stops a reply that is flowing, has not given up on the engine.
		if s.pauses.running(max(x.uploadWait, s.lastOutput, s.lastUnblocked), end) > hangAfter {
			ending = cause.Stuck
		}
	}
	e.gaps = x.gapsAt(end)
	x.meter.timeline.End(e.request, ending, e.offset+end)
}

// showsWork is false of a reply that a server can give without its engine, such as to a
// request that only keeps a model loaded.
func (x *Exchange) showsWork() bool {
	s := &x.stream
	return x.dialect != nil && (s.outputDeltas+s.unread.count > 0 || s.usage.latest.Input.N+s.usage.latest.Output.N > 0 ||
		x.dialect.InputOnly || x.reply.IsText() || x.unmeasured())
}

// diagnose adds the freezes and the causes to a record that has been judged.
func (x *Exchange) diagnose(b *recordBuilder) {
	e := &x.entry
	timed := e.reads > 0 && b.Events != nil && !b.hasUnreadOutput()
	if timed && b.MaxGapSeconds != nil {
		b.FrozenSeconds, b.Freezes = seconds(e.gaps.Frozen().Round(time.Millisecond)), x.freezesOf(&e.gaps)
	}
	if e.request == nil { // it was given up before its body was in
		if b.TTFTVerdict == Missed {
			b.WaitCause = CauseUnknown
		}
		return
	}
	result := cause.Result{
		Identity: cause.Identity{
			Serial: b.Serial, ID: b.ID, RequestID: b.RequestID, Labels: b.Labels,
			InputTokens: valueOf(b.InputTokens), Counted: b.InputTokenSource == TokensFromServer,
		},
		Model: &b.profile.history,
		Speed: slo.Verdict(b.SpeedVerdict), Gap: slo.Verdict(b.GapVerdict), TTFT: slo.Verdict(b.TTFTVerdict),
		TargetTPS: b.targets.OutputTPS, TargetGap: b.targets.Gap,
		OutputTokens: valueOf(b.OutputTokens) / max(b.Choices, 1), CacheKnown: b.CachedTokens != nil,
		Prefill: b.counts.prefill, Decode: b.counts.decode, Load: b.counts.load,
		Hidden: e.restarted || b.NoRate == NoRateHiddenTokens || b.NoRate == NoRateBurst && b.counts.prefill == 0 || b.hiddenReasoning() > 0,
	}
	if result.CacheKnown {
		result.CachedShare = float64(*b.CachedTokens) / float64(max(result.InputTokens, 1))
	}
	if timed && (b.RateSource == RateObserved || b.SpeedVerdict != Missed) {
		result.Gaps = &e.gaps
	}
	d := x.meter.timeline.Diagnose(e.request, result)
	if b.SlowCause, b.WaitCause = Cause(d.Slow), Cause(d.Wait); b.SlowCause == CausePrefill {
		b.SlowedBy = culpritOf(d.Culprit)
	}
}

func culpritOf(id cause.Identity) *Culprit {
	c := &Culprit{ID: id.ID, RequestID: id.RequestID, Labels: id.Labels, Serial: id.Serial}
	if id.InputTokens > 0 {
		c.InputTokens, c.InputTokenSource = new(id.InputTokens), TokensEstimated
		if id.Counted {
			c.InputTokenSource = TokensFromServer
		}
	}
	return c
}
