package meter

import (
	"cmp"
	"time"
)

// The thresholds of docs/definitions.md.
const (
	hangAfter      = 2 * time.Second
	minTokens      = 5
	minBurstEvents = 3
	minSpan        = 10 * time.Millisecond
	maxCredibleTPS = 20_000
	maxBlockedPart = 0.05
)

func (b *recordBuilder) fillTimes() {
	s := b.stream
	if !b.replyStreamed || b.unmeasured {
		return
	}
	b.Events = new(s.events)
	if s.outputDeltas == 0 {
		return
	}
	if b.unreadBefore(s.firstOutput) {
		return
	}
	if !b.pausedWait(s.firstOutput) && !s.pauses.explainsMiss(b.start, s.firstOutput, b.targets.TTFT) {
		b.TTFTSeconds = seconds(s.firstOutput - b.start)
	}
	// An answer that is the first output has no time unless that has.
	if at, answered := s.firstAnswer(); answered && !b.unreadBefore(at) && !b.pausedWait(at) && (b.TTFTSeconds != nil || at > s.firstOutput) {
		b.TimeToAnswerSeconds = seconds(at - b.start)
	}
	if b.hasUnreadOutput() {
		return
	}
	if !s.allFinished() {
		b.MaxGapSeconds = seconds(max(s.maxGap, s.silence(b.end)))
	} else if s.outputDeltas > s.seenChoices {
		b.MaxGapSeconds = seconds(s.maxGap)
	}
}

func (b *recordBuilder) fillRates(observed observedRate) {
	n, duration := float64(valueOf(b.OutputTokens)), (b.end - b.start).Seconds()
	if b.OutputTokens != nil {
		b.EndToEndTPS = finiteRounded(n / duration)
		if b.InputTokens != nil {
			b.TotalTPS = finiteRounded((float64(*b.InputTokens) + n) / duration)
		}
	}
	if n >= minTokens && b.counts.decodeSteps > 0 {
		b.EngineOutputTPS = finiteRounded(float64(b.counts.decodeSteps) / b.counts.decode.Seconds())
	}

	switch b.NoRate = b.noRateReason(observed); {
	case b.NoRate == "":
		b.OutputTPS, b.RateSource = finiteRounded(observed.rate()), RateObserved
		if decode := b.end - b.stream.firstOutput; !b.pausedRead(b.end, decode) {
			b.DecodeTPS = finiteRounded((observed.tokens - observed.held) / observed.choices / decode.Seconds())
		}
	case b.EngineOutputTPS != nil:
		b.OutputTPS, b.RateSource = b.EngineOutputTPS, RateEngine
	}
	if b.OutputTPS != nil {
		b.TPOTSeconds = finiteRounded(1 / *b.OutputTPS)
	}
	b.fillPromptRate(observed)
}

func (b *recordBuilder) noRateReason(observed observedRate) NoRate {
	reason := cmp.Or(b.unobservable(), observed.noRateReason(b.stream))
	switch {
	case (reason == "" || reason == NoRateBurst) && b.pausedRate(observed):
		return NoRateProxyPaused
	case b.abandonedStream(reason) && b.stream.pauses.explainsMiss(b.start, b.end, b.targets.TTFT):
		return NoRateProxyPaused // with no_output, whoever reads the record would find a miss
	}
	return reason
}

// unobservable returns the reason why there was no stream to time, if so.
func (b *recordBuilder) unobservable() NoRate {
	switch n := valueOf(b.OutputTokens); {
	case b.unmeasured:
		return NoRateUnmeasured
	case b.hasUnreadOutput():
		return NoRateHiddenTokens
	case n == 0 && !b.plainText:
		return NoRateNoOutput
	case !b.Streamed:
		return NoRateNotStreamed
	case b.stream.outputDeltas == 0 && n < minTokens:
		return NoRateTooShort
	case b.stream.outputDeltas == 0:
		return NoRateHiddenTokens
	}
	return ""
}

// An observedRate is the terms of output_tps = (N − k) / (last − first), each summed
// over the choices that had output.
type observedRate struct {
	choices float64
	// tokens is N, without reasoning that was never streamed. tokensAtStart is k.
	tokens, tokensAtStart float64
	// span is last − first, and blocked the part of it spent waiting for the client.
	span, blocked time.Duration
	// paused is the part of span in which this process was paused. pausedAtEdge says that
	// a pause has moved some first or last too far.
	paused       time.Duration
	pausedAtEdge bool

	// From the choices' clockStarts: the sums of held and steps, the longest lead, and
	// whether any is unknown. heldUnexplained is the part of held with no visible cause.
	held, heldUnexplained, heldSteps float64
	lead                             time.Duration
	unknownStart                     bool
}

func (o observedRate) rate() float64 { return max(o.tokens-o.tokensAtStart, 0) / o.span.Seconds() }

// heldSeconds is how long the engine had been generating by the first output.
func (o observedRate) heldSeconds() float64 {
	if o.lead > 0 || o.held == 0 {
		return o.lead.Seconds()
	}
	return o.held / o.choices / o.rate()
}

func (b *recordBuilder) observeRate() observedRate {
	s, hidden := b.stream, b.hiddenReasoning()
	o := observedRate{tokens: float64(valueOf(b.OutputTokens) - hidden)}
	if !b.counts.output.Known && b.profileEstimate == 0 {
		for i := range s.choices {
			o.tokens += float64(s.choices[i].endStep) // it is timed, but not in the estimate
		}
	}
	for i := range s.choices {
		c := &s.choices[i]
		if c.outputDeltas == 0 {
			continue
		}
		last := c.lastToken
		if !c.finished() && s.pauses.running(last.at, b.end) > hangAfter {
			last = timestamp{at: b.end, blocked: s.blocked}
		}
		span := last.at - c.firstOutput.at
		start := b.clockStartOf(c, o.tokens, hidden, span)
		o.choices++
		o.span += start.lead + span
		first := c.firstOutput.at - start.lead
		o.paused += s.pauses.between(first, last.at)
		o.pausedAtEdge = o.pausedAtEdge || b.pausedRead(first, last.at-first) || b.pausedRead(last.at, last.at-first)
		o.blocked += last.blocked - c.firstOutput.blocked
		o.tokensAtStart, o.held, o.heldSteps = o.tokensAtStart+start.tokens, o.held+start.held, o.heldSteps+start.steps
		o.lead, o.unknownStart = max(o.lead, start.lead), o.unknownStart || start.unknown
		if b.holdLimit(c) == 0 {
			o.heldUnexplained += start.held
		}
	}
	return o
}

// clockStartOf finds k for one choice. tokens is the count of all choices without
// the hidden reasoning, and span runs from this one's first output to its last token.
func (b *recordBuilder) clockStartOf(c *choice, tokens float64, hidden int, span time.Duration) clockStart {
	s := b.stream
	shown, own := float64(c.firstReadDeltas), tokens*float64(c.outputDeltas)/float64(s.outputDeltas)
	// A running count says nothing of the first read if that is a summary of reasoning,
	// or if the count never rose from there.
	made := float64(c.firstReadTokens)
	if c.firstReadTokens >= hidden {
		made -= float64(hidden)
	}
	rose := c.firstReadTokens < c.tokens() || c.outputDeltas == c.firstReadDeltas
	if made > 0 && rose && (hidden == 0 || s.reasoningDeltas == 0) {
		return clockStart{tokens: made, held: max(min(made, c.madeByFirst(own, span))-shown, 0)}
	}
	if tokens > 1.25*float64(s.outputDeltas)+2 && s.bytes > 0 {
		shown = max(tokens*float64(c.firstReadBytes)/float64(s.bytes), 1)
	}
	return b.inferClockStart(c, own, shown, span)
}

// noRateReason returns the reason why the rate would be wrong, if so.
func (o observedRate) noRateReason(s *stream) NoRate {
	span := time.Duration(float64(o.span) / max(o.choices, 1))
	switch {
	case o.tokens < minTokens*o.choices && span < hangAfter:
		return NoRateTooShort
	case s.allFinished() && float64(s.outputDeltas)+o.heldSteps < minBurstEvents*o.choices, span < minSpan, o.rate() > maxCredibleTPS:
		return NoRateBurst
	case o.hidesTokens(s), o.unknownStart:
		return NoRateHiddenTokens
	case o.blocked.Seconds() > maxBlockedPart*o.span.Seconds():
		return NoRateSlowClient
	}
	return ""
}

func (o observedRate) hidesTokens(s *stream) bool {
	return o.tokens-o.held > s.text.maxTokens(s.outputDeltas, s.bytes)+float64(s.text.exactTokens)
}

// hiddenReasoning returns the reasoning tokens that were counted and never
// streamed. Hosted models stream none, or only a summary.
func (b *recordBuilder) hiddenReasoning() int {
	s, reasoning := b.stream, b.counts.reasoning.N
	allListed := s.text.exactTokens >= valueOf(b.OutputTokens)
	if allListed || s.reasoningDeltas > 0 && float64(reasoning) <= s.text.maxTokens(s.reasoningDeltas, s.reasoningBytes) {
		return 0
	}
	shown := max(s.reasoningDeltas, s.reasoningBytes/bytesPerToken)
	// Each delta showed at least one token, so that many cannot have been hidden.
	return max(min(reasoning-shown, valueOf(b.OutputTokens)-s.outputDeltas), 0)
}

func (b *recordBuilder) fillPromptRate(observed observedRate) {
	n := b.counts
	prefill, source := n.prefill.Seconds(), PromptRateEngine
	if prefill == 0 {
		// Tokens made before the first that was shown would pass for prefill.
		if b.TTFTSeconds == nil || b.NoRate == NoRateHiddenTokens || b.hiddenReasoning() > 0 {
			return
		}
		prefill, source = *b.TTFTSeconds-observed.heldSeconds(), PromptRateTTFT
	}
	if !n.cached.Known {
		source = PromptRateApparent
	}
	if fresh := n.input.N - n.cached.N; fresh > 0 && prefill > 0 {
		b.PromptTPS, b.PromptRateSource = finiteRounded(float64(fresh)/prefill), source
	}
}
