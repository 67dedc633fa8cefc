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

func (w *worksheet) fillTimes() {
	s := &w.x.stream
	if !w.x.reply.Streamed || w.x.unmeasured() {
		return
	}
	w.Events = new(s.events)
	if s.pieces == 0 {
		return
	}
	w.TTFTSeconds = seconds(s.first - w.start)
	if s.answered {
		w.TimeToAnswerSeconds = seconds(s.firstAnswer - w.start)
	}
	if !s.allFinished() {
		w.MaxGapSeconds = seconds(max(s.maxGap, w.end-max(s.latest, s.unblocked)))
	} else if s.pieces > s.seen {
		w.MaxGapSeconds = seconds(s.maxGap)
	}
}

func (w *worksheet) fillRates(seen view) {
	n, duration := float64(valueOf(w.OutputTokens)), (w.end - w.start).Seconds()
	if w.OutputTokens != nil {
		w.EndToEndTPS = figure(n / duration)
		if w.InputTokens != nil {
			w.TotalTPS = figure((float64(*w.InputTokens) + n) / duration)
		}
	}
	if n >= minTokens && w.counts.decodeSteps > 0 {
		w.EngineOutputTPS = figure(float64(w.counts.decodeSteps) / w.counts.decode.Seconds())
	}

	switch w.NoRate = cmp.Or(w.unobservable(), seen.objection(&w.x.stream)); {
	case w.NoRate == "":
		w.OutputTPS, w.RateSource = figure(seen.rate()), RateObserved
		w.DecodeTPS = figure((seen.tokens - seen.held) / seen.readers / (w.end - w.x.stream.first).Seconds())
	case w.EngineOutputTPS != nil:
		w.OutputTPS, w.RateSource = w.EngineOutputTPS, RateEngine
	}
	if w.OutputTPS != nil {
		w.TPOTSeconds = figure(1 / *w.OutputTPS)
	}
	w.fillPromptRate(seen)
}

// unobservable returns the reason why there was no stream to time, if so.
func (w *worksheet) unobservable() NoRate {
	switch n := valueOf(w.OutputTokens); {
	case w.x.unmeasured():
		return NoRateUnmeasured
	case n == 0:
		return NoRateNoOutput
	case !w.Streamed:
		return NoRateNotStreamed
	case w.x.stream.pieces == 0 && n < minTokens:
		return NoRateTooShort
	case w.x.stream.pieces == 0:
		return NoRateHiddenTokens
	}
	return ""
}

// A view is a stream as its readers saw it, summed over its choices.
type view struct {
	readers float64
	// tokens leaves out reasoning that was never streamed. ahead is k: those
	// that had come when the clock started.
	tokens, ahead float64
	span, blocked time.Duration
	// held and steps are those of the choices' heads, and lead the longest of
	// theirs. heldUnexplained is the part of held that had no visible cause.
	held, heldUnexplained, steps float64
	lead                         time.Duration
	unknownHead                  bool
}

func (v view) rate() float64 { return max(v.tokens-v.ahead, 0) / v.span.Seconds() }

// heldSeconds is how long the engine had been generating by the first output.
func (v view) heldSeconds() float64 {
	if v.lead > 0 || v.held == 0 {
		return v.lead.Seconds()
	}
	return v.held / v.readers / v.rate()
}

func (w *worksheet) readersView() view {
	s, hidden := &w.x.stream, w.hiddenReasoning()
	v := view{tokens: float64(valueOf(w.OutputTokens) - hidden)}
	if !w.counts.output.Known && w.learned == 0 {
		for i := range s.choices {
			v.tokens += float64(s.choices[i].endStep) // it is timed, but not in the estimate
		}
	}
	for i := range s.choices {
		c := &s.choices[i]
		if c.pieces == 0 {
			continue
		}
		last := c.last
		if !c.finished && w.end-last.at > hangAfter {
			last = mark{w.end, s.blocked}
		}
		span := last.at - c.first.at
		h := w.headOf(c, v.tokens, hidden, span)
		v.readers++
		v.span += h.lead + span
		v.blocked += last.blocked - c.first.blocked
		v.ahead, v.held, v.steps = v.ahead+h.tokens, v.held+h.held, v.steps+h.steps
		v.lead, v.unknownHead = max(v.lead, h.lead), v.unknownHead || h.unknown
		if w.holdLimit(c) == 0 {
			v.heldUnexplained += h.held
		}
	}
	return v
}

// headOf takes the tokens of all choices, less the hidden ones.
func (w *worksheet) headOf(c *choice, tokens float64, hidden int, span time.Duration) head {
	s := &w.x.stream
	shown, own := float64(c.firstPieces), tokens*float64(c.pieces)/float64(s.pieces)
	if made := float64(c.firstCount); made > 0 {
		if c.firstCount > hidden {
			made -= float64(hidden)
		}
		return head{tokens: made, held: max(min(made, c.madeByFirst(own, span))-shown, 0)}
	}
	if tokens > 1.25*float64(s.pieces)+2 && s.bytes > 0 {
		shown = max(tokens*float64(c.firstBytes)/float64(s.bytes), 1)
	}
	return w.findHead(c, own, shown, span)
}

// objection returns the reason why the view's rate would be wrong, if so.
func (v view) objection(s *stream) NoRate {
	span := time.Duration(float64(v.span) / max(v.readers, 1))
	switch {
	case v.tokens < minTokens*v.readers && span < hangAfter:
		return NoRateTooShort
	case s.allFinished() && float64(s.pieces)+v.steps < minBurstEvents*v.readers, span < minSpan, v.rate() > maxCredibleTPS:
		return NoRateBurst
	case v.hidesTokens(s), v.unknownHead:
		return NoRateHiddenTokens
	case v.blocked.Seconds() > maxBlockedPart*v.span.Seconds():
		return NoRateSlowClient
	}
	return ""
}

func (v view) hidesTokens(s *stream) bool {
	return v.tokens-v.held > s.shape.mostTokens(s.pieces, s.bytes)+float64(s.shape.plain)
}

// hiddenReasoning returns the reasoning tokens that were counted and never
// streamed. Hosted models stream none, or only a summary.
func (w *worksheet) hiddenReasoning() int {
	s, reasoning := &w.x.stream, w.counts.reasoning.N
	if s.reasoningPieces > 0 && float64(reasoning) <= s.shape.mostTokens(s.reasoningPieces, s.reasoningBytes) {
		return 0
	}
	shown := max(s.reasoningPieces, s.reasoningBytes/bytesPerToken)
	// Every piece is a token that was shown, even reasoning sent as content.
	return max(min(reasoning-shown, valueOf(w.OutputTokens)-s.pieces), 0)
}

func (w *worksheet) fillPromptRate(seen view) {
	n := w.counts
	prefill, source := n.prefill.Seconds(), PromptRateEngine
	if prefill == 0 {
		// Tokens made before the first that was shown would pass for prefill.
		if w.TTFTSeconds == nil || w.NoRate == NoRateHiddenTokens || w.hiddenReasoning() > 0 {
			return
		}
		prefill, source = *w.TTFTSeconds-seen.heldSeconds(), PromptRateTTFT
	}
	if !n.cached.Known {
		source = PromptRateApparent
	}
	if fresh := n.input.N - n.cached.N; fresh > 0 && prefill > 0 {
		w.PromptTPS, w.PromptRateSource = figure(float64(fresh)/prefill), source
	}
}
