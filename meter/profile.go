package meter

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tpsproxy/tpsproxy/meter/internal/cause"
	"github.com/tpsproxy/tpsproxy/meter/internal/dialect"
	"github.com/tpsproxy/tpsproxy/meter/internal/regress"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

const (
	// maxProfiles bounds the models that a meter learns about, at 8 to 32 KiB each.
	maxProfiles = 256
	// trustedDeviation is the most uncertainty, as a share of a learned count,
	// at which that count is used in place of the tokenizer's.
	trustedDeviation = 0.1
	// minLearnedTokens leaves out replies too short to be typical of a model's text.
	minLearnedTokens = 10
	minLearnedEvents = 5
	// familiarBytes of a class are enough to learn its weights from.
	familiarBytes = 50
	// cacheMemory is how many replies in a row may leave the cache out before
	// the server is no longer taken to report it.
	cacheMemory = 1000
)

// profileOf returns a model's profile, which starts out empty.
func (m *Meter) profileOf(model string) *profile {
	p, ok := m.profiles.Get(model)
	if !ok {
		p = new(profile)
		if earlier, ok, _ := m.profiles.PeekOrAdd(model, p); ok {
			return earlier
		}
	}
	return p
}

// A profile is what one model's counted replies have shown of it. It keeps
// numbers only. The zero value knows nothing yet.
type profile struct {
	// published is replaced whole, so that an event takes no lock.
	published atomic.Pointer[tokenEstimator]

	// history belongs to the meter's timeline, which has a lock of its own.
	history cause.Model

	mu            sync.Mutex     // guards the rest
	output, input *regress.Model // nil until there is something to learn
	// seenBytes is the text that output has learned from, by class.
	seenBytes [wire.Classes]float64
	// perEvent is a moving average of tokens per event, and perEventError one of
	// each stream's relative distance from it.
	perEvent, perEventError float64
	// cacheReports counts down from cacheMemory after each hit, by usage format.
	cacheReports map[string]int
}

func (p *profile) estimator() *tokenEstimator { return cmp.Or(p.published.Load(), priorEstimator) }

func (p *profile) learnOutput(t *textStats, tokens float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.output == nil {
		p.output = regress.New(outputPriors)
	}
	inEvents := tokens - float64(t.exactTokens)
	p.output.Observe(t.features[:], inEvents, countNoise(tokens))
	if t.events() >= minLearnedEvents && t.mostlyASCII() { // split characters would raise it
		ratio := max(inEvents-1, 1) / float64(t.events()-1) // the first step makes one token
		p.perEvent = cmp.Or(p.perEvent, ratio)
		p.perEventError += (math.Abs(ratio/p.perEvent-1) - p.perEventError) / 3
		p.perEvent += (ratio - p.perEvent) / 3
	}

	estimator := &tokenEstimator{weights: [outputFeatures]float64(p.output.Weights())}
	if p.perEvent > 1.5 && p.perEventError <= trustedDeviation {
		estimator.perEvent = p.perEvent
	}
	for _, class := range []wire.Class{wire.Digit, wire.TwoByte, wire.ThreeByte, wire.CJK} {
		p.seenBytes[class] += t.bytesOf(class)
		estimator.unfamiliar[class] = p.seenBytes[class] < familiarBytes
	}
	p.published.Store(estimator)
}

// estimateOutput reports false until the model has counted replies like this one.
func (p *profile) estimateOutput(t *textStats) (tokens float64, trusted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.output == nil {
		return 0, false
	}
	tokens, deviation := p.output.Predict(t.features[:])
	tokens += float64(t.exactTokens)
	return tokens, deviation <= trustedDeviation*tokens
}

// countNoise is how far the true counts of texts of one shape differ.
func countNoise(tokens float64) float64 { return math.Hypot(0.04*tokens, 1) }

// A prompt's tokens are a weighted sum of what its template adds, and then of
// its bytes by class.
var (
	templatePriors = []regress.Prior{
		{Deviation: 30},   // for being a chat
		{Deviation: 4},    // for each turn
		{Deviation: 100},  // for having tools
		{Deviation: 0.15}, // for each byte of them, which a template rewrites
	}
	inputPriors = slices.Concat(templatePriors, tokensPerByte[wire.First+1:])
)

func inputFeatures(r *dialect.Request) []float64 {
	text := r.Sample.BytesByClass()
	hasTools := r.ToolBytes > len("[]")
	features := append(make([]float64, 0, len(inputPriors)), float64(min(r.Turns, 1)), float64(r.Turns), 0, float64(r.ToolBytes))
	if hasTools {
		features[2] = 1
	}
	return append(features, text[wire.First+1:]...)
}

func (p *profile) learnInput(r *dialect.Request, tokens float64) {
	features := inputFeatures(r)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.input == nil {
		p.input = regress.New(inputPriors)
	}
	p.input.Observe(features, tokens, countNoise(tokens))
}

// estimateInput returns the prompt's tokens if trusted, and else only those that
// its template is thought to add.
func (p *profile) estimateInput(r *dialect.Request) (tokens float64, trusted bool) {
	features := inputFeatures(r)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.input == nil {
		return 0, false
	}
	if tokens, deviation := p.input.Predict(features); deviation <= trustedDeviation*tokens {
		return tokens, true
	}
	return regress.Dot(features[:len(templatePriors)], p.input.Weights()), false
}

// guessInput estimates the tokens of a prompt's text without the tokenizer, however little
// has been learned.
func (p *profile) guessInput(r *dialect.Request) int {
	if r.Sample.Empty() {
		return 0
	}
	features, tokens := inputFeatures(r), 0.0
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.input != nil {
		tokens = regress.Dot(features, p.input.Weights())
	} else {
		for i, prior := range inputPriors {
			tokens += features[i] * prior.Mean
		}
	}
	return max(int(tokens), 1)
}

// inferCached returns a finished reply's cached tokens. Some servers leave out a
// count of zero, so once a model has reported a cache hit, a missing count means
// zero. That is kept for each usage format, since a server may report on only one.
func (p *profile) inferCached(usageFormat string, reported wire.Count) wire.Count {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case reported.N > 0:
		if p.cacheReports == nil {
			p.cacheReports = map[string]int{}
		}
		p.cacheReports[usageFormat] = cacheMemory
	case !reported.Known && p.cacheReports[usageFormat] > 0:
		p.cacheReports[usageFormat]--
		return wire.Count{Known: true}
	}
	return reported
}
