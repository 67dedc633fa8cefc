package meter

import (
	"cmp"
	"math"
	"slices"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// How much text is kept for the tokenizer.
const (
	promptSampleBlocks = 2 << 10 / wire.SampleBlock
	outputSampleBlocks = 4 << 10 / wire.SampleBlock
	commonSampleBlocks = 32 << 10 / wire.SampleBlock
)

func (b *recordBuilder) estimatesOutput() bool {
	return !b.counts.output.Known && b.stream.outputDeltas > 0 && !b.unmeasured
}

// estimatesInput holds if output has shown that the engine took the prompt, or if the
// request was cut off while it waited, which is when a long prompt costs most.
func (b *recordBuilder) estimatesInput() bool {
	cutOff := b.Outcome == OutcomeClientAbort || b.Outcome == OutcomeTruncated || b.Outcome == OutcomeShutdown
	return !b.counts.input.Known && b.hasPromptText() && (b.stream.outputDeltas > 0 || cutOff)
}

func (b *recordBuilder) hasPromptText() bool {
	r := b.request
	return r.Complete() && !r.NotAllText && !r.Sample.Empty()
}

func (b *recordBuilder) countsCommon() bool {
	return b.commonTokenizer && b.stream.bytes > 0 && !b.unmeasured
}

func (b *recordBuilder) needsTokenizer() bool {
	tokenizesOutput := b.estimatesOutput() && b.profileEstimate == 0 && b.stream.text.manyWordEvents() > 0
	return tokenizesOutput || b.estimatesInput() || b.countsCommon()
}

// useProfile fills in what the model's earlier replies say of this one.
func (b *recordBuilder) useProfile() {
	p, s := b.profile, b.stream
	// A reply that ends early may not have come to its cache count.
	if b.readToEnd && b.counts.input.Known {
		b.counts.cached = p.inferCached(cmp.Or(b.dialect.UsageFormat, b.Endpoint), b.counts.cached)
	}
	s.text.features[heldStepCount], s.text.features[finishCount] = s.heldSteps(), float64(s.finishedChoices)
	if b.estimatesOutput() {
		if tokens, trusted := p.estimateOutput(&s.text); trusted {
			b.profileEstimate = tokens
		} else if s.text.usedPerEvent && s.text.unfamiliar() {
			b.profileEstimate = float64(s.liveTokens())
		}
	}
}

// trainProfile lets the model's profile learn from the server's counts, but only
// from a reply that showed the text which was counted.
func (b *recordBuilder) trainProfile(observed observedRate) {
	s := b.stream
	if b.Outcome != OutcomeOK || b.unmeasured || b.hasUnreadOutput() || s.outputDeltas == 0 {
		return
	}
	if b.counts.input.N > 0 && b.hasPromptText() {
		b.profile.learnInput(b.request, float64(b.counts.input.N))
	}
	// A count lower than the number of events is wrong, and with an echoed prompt
	// the first event's own text is unknown.
	if b.counts.output.Known && b.counts.output.N >= max(s.outputDeltas, minLearnedTokens) && s.text.events() > 0 && !s.echo && !observed.hidesTokens(s) {
		b.profile.learnOutput(&s.text, observed.tokens-observed.heldUnexplained)
	}
}

func (b *recordBuilder) estimateInput(count tokenCounter) int {
	tokens, trusted := b.profile.estimateInput(b.request)
	if !trusted {
		text, scale := b.request.Sample.Text()
		n, _ := count(text)
		tokens += n * scale
	}
	return max(int(math.Round(tokens)), 1)
}

// estimateOutput uses the best evidence that there is: a running count, then
// the model's profile, then the events, and last the tokenizer.
func (b *recordBuilder) estimateOutput(count tokenCounter) int {
	s, t := b.stream, &b.stream.text
	if b.Streamed && slices.ContainsFunc(s.choices, func(c choice) bool { return c.usage.Output.N > 0 }) {
		return max(s.liveTokens(), b.counts.output.N)
	}
	tokens := float64(t.exactTokens+t.oneWordEvents()) + t.features[heldStepCount]
	switch {
	case b.profileEstimate > 0:
		tokens = b.profileEstimate
	case t.manyWordEvents() == 0:
	case t.wordByWord():
		all, _ := b.countOutput(count)
		tokens += float64(all) * t.manyWordTextBytes() / float64(s.bytes)
	default:
		all, _ := b.countOutput(count)
		tokens = max(float64(all), tokens+float64(t.manyWordEvents()))
	}
	if s.reasoningDeltas == 0 {
		tokens += float64(b.counts.reasoning.N) // it was counted, and not shown
	}
	return max(int(math.Round(tokens)), b.counts.output.N)
}

// countOutput scales the count of the output's sample to the whole, by bytes.
func (b *recordBuilder) countOutput(count tokenCounter) (tokens int, tokenized bool) {
	text, _ := b.outputSample.Text()
	n, tokenized := count(text)
	return int(math.Round(n * float64(b.stream.bytes) / float64(max(len(text), 1)))), tokenized
}

func (b *recordBuilder) fillCommon(count tokenCounter) {
	if !b.countsCommon() {
		return
	}
	common, tokenized := b.countOutput(count)
	if !tokenized {
		return
	}
	b.CommonTokens = &common
	if b.OutputTPS != nil {
		shown := valueOf(b.OutputTokens) - b.hiddenReasoning()
		b.CommonTPS = finiteRounded(*b.OutputTPS * float64(common) / float64(shown))
	}
}
