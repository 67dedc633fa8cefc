package meter

import (
	"math"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter/internal/dialect"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// exchangeFacts is all that a record is built from: what was seen of one exchange
// that has ended.
type exchangeFacts struct {
	dialect      *dialect.Dialect
	request      *dialect.Request
	stream       *stream
	outputSample *wire.Sample
	// start and end count from the request's arrival, as the stream's times do.
	start, end time.Duration
	// reportedTokens is the output that observers were told of while it ran.
	reportedTokens int

	askedForStream, replyStreamed bool
	// plainText means a whole reply that its API allows to be no JSON. It has no counts.
	plainText bool
	// readToEnd means that the reply succeeded and no usage can have been missed.
	readToEnd bool
	// unmeasured means that the reply could not be read, or that reading it panicked.
	unmeasured, panicked bool
}

// A recordBuilder fills in a record's counts (here and in estimate.go), its times
// and rates (rates.go and held.go), and its verdicts.
type recordBuilder struct {
	*Record
	exchangeFacts
	counts serverCounts
	// unread is the events whose output could not be read.
	unread unreadEvents
	// profile is the model's.
	profile *profile
	// profileEstimate is the output tokens that the profile gives, or 0.
	profileEstimate float64
	commonTokenizer bool
	// targets are the model's, from the start of fill.
	targets Targets
}

func newRecordBuilder(r *Record, facts exchangeFacts, p *profile, commonTokenizer bool) *recordBuilder {
	counts := facts.stream.reconcileUsage(facts.request.Prompts)
	return &recordBuilder{
		Record: r, exchangeFacts: facts, counts: counts, unread: facts.stream.unreadOutput(counts),
		profile: p, commonTokenizer: commonTokenizer,
	}
}

// fill completes the record. count may be nil unless needsTokenizer.
func (b *recordBuilder) fill(count tokenCounter, targets Targets) {
	b.targets = targets
	if b.panicked {
		b.NoRate = NoRateUnmeasured
		b.keepReportedTokens()
		return
	}
	b.fillCounts(count)
	if b.counts.load > 0 {
		b.LoadSeconds = seconds(b.counts.load)
	}
	if b.dialect.InputOnly {
		b.NoRate = NoRateNoOutput
		if b.unmeasured {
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

// keepReportedTokens falls back on the live count, so that the records and the
// token counters add up to the same.
func (b *recordBuilder) keepReportedTokens() {
	if b.reportedTokens > 0 {
		b.OutputTokens, b.TokenSource = new(b.reportedTokens), TokensEstimated
	}
}

func (b *recordBuilder) fillCounts(count tokenCounter) {
	n := &b.counts
	b.Choices = b.stream.seenChoices
	b.ReasoningTokens = known(n.reasoning)
	switch {
	case n.input.Known:
		n.cached.N = min(n.cached.N, n.input.N)
		b.InputTokens, b.CachedTokens, b.InputTokenSource = known(n.input), known(n.cached), TokensFromServer
	case b.estimatesInput():
		b.InputTokens, b.InputTokenSource = new(b.estimateInput(count)), TokensEstimated
	}
	switch {
	case b.dialect.InputOnly:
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
	b.TargetTPS, b.TargetTTFTSeconds = b.targets.OutputTPS, b.targets.TTFT.Seconds()
	b.TargetGapSeconds = b.targets.Gap.Seconds()
	b.GapVerdict = Verdict(slo.JudgeGap(valueOrNaN(b.MaxGapSeconds), b.TargetGapSeconds))
	if slo.SpeedCounts(b.NoRate) {
		b.SpeedVerdict = Verdict(slo.JudgeSpeed(valueOrNaN(b.OutputTPS), b.TargetTPS))
	}
	b.TTFTVerdict = Verdict(slo.JudgeTTFT(valueOrNaN(b.TTFTSeconds), b.abandonedStream(b.NoRate), b.DurationSeconds, b.TargetTTFTSeconds))
}

func (b *recordBuilder) abandonedStream(reason NoRate) bool {
	return (b.askedForStream || b.Streamed) && slo.Abandoned(b.Outcome, reason)
}

func valueOrNaN(v *float64) float64 {
	if v == nil {
		return math.NaN()
	}
	return *v
}

func known(c wire.Count) *int {
	if !c.Known {
		return nil
	}
	return new(c.N)
}

func valueOf[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
