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
	s := &b.x.stream
	if !b.x.reply.Streamed || b.x.unmeasured() {
		return
	}
	b.Events = new(s.events)
	if s.outputDeltas == 0 {
		return
	}
	b.TTFTSeconds = seconds(s.firstOutput - b.start)
	if s.answered {
		b.TimeToAnswerSeconds = seconds(s.firstAnswer - b.start)
	}
	if !s.allFinished() {
		b.MaxGapSeconds = seconds(max(s.maxGap, b.end-max(s.lastOutput, s.lastUnblocked)))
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

	switch b.NoRate = cmp.Or(b.unobservable(), observed.noRateReason(&b.x.stream)); {
	case b.NoRate == "":
		b.OutputTPS, b.RateSource = finiteRounded(observed.rate()), RateObserved
		b.DecodeTPS = finiteRounded((observed.tokens - observed.held) / observed.choices / (b.end - b.x.stream.firstOutput).Seconds())
	case b.EngineOutputTPS != nil:
		b.OutputTPS, b.RateSource = b.EngineOutputTPS, RateEngine
	}
	if b.OutputTPS != nil {
		b.TPOTSeconds = finiteRounded(1 / *b.OutputTPS)
	}
	b.fillPromptRate(observed)
}

// unobservable returns the reason why there was no stream to time, if so.
func (b *recordBuilder) unobservable() NoRate {
	switch n := valueOf(b.OutputTokens); {
	case b.x.unmeasured():
		return NoRateUnmeasured
	case n == 0:
		return NoRateNoOutput
	case !b.Streamed:
		return NoRateNotStreamed
	case b.x.stream.outputDeltas == 0 && n < minTokens:
		return NoRateTooShort
	case b.x.stream.outputDeltas == 0:
		return NoRateHiddenTokens
	}
	return ""
}

// A observedRate is a stream as its readers saw it, summed over its choices.
type observedRate struct {
	choices float64
	// tokens leaves out reasoning that was never streamed. ahead is k: those
	// that had come when the clock started.
	tokens, tokensAtStart float64
	span, blocked         time.Duration
	// held and steps are those of the choices' heads, and lead the longest of
	// theirs. heldUnexplained is the part of held that had no visible cause.
	held, heldUnexplained, heldSteps float64
	lead                             time.Duration
	unknownStart                     bool
}

func (v observedRate) rate() float64 { return max(v.tokens-v.tokensAtStart, 0) / v.span.Seconds() }

// heldSeconds is how long the engine had been generating by the first output.
func (v observedRate) heldSeconds() float64 {
	if v.lead > 0 || v.held == 0 {
		return v.lead.Seconds()
	}
	return v.held / v.choices / v.rate()
}

func (b *recordBuilder) observeRate() observedRate {
	s, hidden := &b.x.stream, b.hiddenReasoning()
	v := observedRate{tokens: float64(valueOf(b.OutputTokens) - hidden)}
	if !b.counts.output.Known && b.profileEstimate == 0 {
		for i := range s.choices {
			v.tokens += float64(s.choices[i].endStep) // it is timed, but not in the estimate
		}
	}
	for i := range s.choices {
		c := &s.choices[i]
		if c.outputDeltas == 0 {
			continue
		}
		last := c.lastToken
		if !c.finished && b.end-last.at > hangAfter {
			last = timestamp{b.end, s.blocked}
		}
		span := last.at - c.firstOutput.at
		h := b.clockStartOf(c, v.tokens, hidden, span)
		v.choices++
		v.span += h.lead + span
		v.blocked += last.blocked - c.firstOutput.blocked
		v.tokensAtStart, v.held, v.heldSteps = v.tokensAtStart+h.tokens, v.held+h.held, v.heldSteps+h.steps
		v.lead, v.unknownStart = max(v.lead, h.lead), v.unknownStart || h.unknown
		if b.holdLimit(c) == 0 {
			v.heldUnexplained += h.held
		}
	}
	return v
}

// clockStartOf takes the tokens of all choices, less the hidden ones.
func (b *recordBuilder) clockStartOf(c *choice, tokens float64, hidden int, span time.Duration) clockStart {
	s := &b.x.stream
	shown, own := float64(c.firstReadDeltas), tokens*float64(c.outputDeltas)/float64(s.outputDeltas)
	if made := float64(c.firstReadTokens); made > 0 {
		if c.firstReadTokens > hidden {
			made -= float64(hidden)
		}
		return clockStart{tokens: made, held: max(min(made, c.madeByFirst(own, span))-shown, 0)}
	}
	if tokens > 1.25*float64(s.outputDeltas)+2 && s.bytes > 0 {
		shown = max(tokens*float64(c.firstReadBytes)/float64(s.bytes), 1)
	}
	return b.inferClockStart(c, own, shown, span)
}

// noRateReason returns the reason why the view's rate would be wrong, if so.
func (v observedRate) noRateReason(s *stream) NoRate {
	span := time.Duration(float64(v.span) / max(v.choices, 1))
	switch {
	case v.tokens < minTokens*v.choices && span < hangAfter:
		return NoRateTooShort
	case s.allFinished() && float64(s.outputDeltas)+v.heldSteps < minBurstEvents*v.choices, span < minSpan, v.rate() > maxCredibleTPS:
		return NoRateBurst
	case v.hidesTokens(s), v.unknownStart:
		return NoRateHiddenTokens
	case v.blocked.Seconds() > maxBlockedPart*v.span.Seconds():
		return NoRateSlowClient
	}
	return ""
}

func (v observedRate) hidesTokens(s *stream) bool {
	return v.tokens-v.held > s.text.maxTokens(s.outputDeltas, s.bytes)+float64(s.text.exactTokens)
}

// hiddenReasoning returns the reasoning tokens that were counted and never
// streamed. Hosted models stream none, or only a summary.
func (b *recordBuilder) hiddenReasoning() int {
	s, reasoning := &b.x.stream, b.counts.reasoning.N
	if s.reasoningDeltas > 0 && float64(reasoning) <= s.text.maxTokens(s.reasoningDeltas, s.reasoningBytes) {
		return 0
	}
	shown := max(s.reasoningDeltas, s.reasoningBytes/bytesPerToken)
	// Every piece is a token that was shown, even reasoning sent as content.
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
