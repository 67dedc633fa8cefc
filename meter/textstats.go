package meter

import (
	"github.com/tpsproxy/tpsproxy/meter/internal/regress"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// A reply's tokens are a weighted sum of these features. The first two groups
// have a feature for each class of byte. As each event has one byte of the class
// wire.First, that weight is tokens per event, and the others tokens per byte.
const (
	// oneWordBytes is the text of events that hold a word or less. Such an event
	// is one token, unless the model shows otherwise.
	oneWordBytes = 0
	// manyWordBytes is the text of other events, as under speculative decoding.
	manyWordBytes = oneWordBytes + wire.Classes
	// toolCallCount stands for the markup around a call, which parsers swallow.
	toolCallCount = manyWordBytes + wire.Classes
	// heldStepCount is the steps that a stop string seems to have left unsent.
	heldStepCount = toolCallCount + 1
	// finishCount stands for end-of-turn tokens.
	finishCount    = heldStepCount + 1
	outputFeatures = finishCount + 1
)

// maxTokenBytes is the size of a long token.
const maxTokenBytes = 24

// A tokenEstimator turns an event's text into tokens. It never changes.
type tokenEstimator struct {
	weights [outputFeatures]float64
	// perEvent is the model's usual tokens per event, if that is steadily well over
	// one, and else 0. It is used in place of the weights for unfamiliar text.
	perEvent float64
	// unfamiliar marks the classes that vocabularies disagree on, and of which this
	// model's counted replies have had too little to learn from.
	unfamiliar [wire.Classes]bool
}

// tokensPerByte is about the middle of what common vocabularies do.
var tokensPerByte = [wire.Classes]regress.Prior{
	wire.First:       {Mean: 1, Deviation: 0.15},
	wire.Letter:      {Mean: 0.09, Deviation: 0.04},
	wire.Digit:       {Mean: 0.7, Deviation: 0.4},
	wire.Punctuation: {Mean: 0.6, Deviation: 0.3},
	wire.Blank:       {Mean: 0.55, Deviation: 0.1},
	wire.Newline:     {Mean: 0.6, Deviation: 0.5},
	wire.TwoByte:     {Mean: 0.1, Deviation: 0.2},
	wire.ThreeByte:   {Mean: 0.1, Deviation: 0.25},
	wire.CJK:         {Mean: 0.25, Deviation: 0.25},
	wire.FourByte:    {Mean: 0.4, Deviation: 0.3},
}

var outputPriors = func() []regress.Prior {
	priors := make([]regress.Prior, outputFeatures)
	for class, p := range tokensPerByte {
		priors[oneWordBytes+class], priors[manyWordBytes+class] = regress.Prior{Deviation: p.Deviation}, p
	}
	priors[oneWordBytes+wire.First] = regress.Prior{Mean: 1, Deviation: 0.1}
	priors[oneWordBytes+wire.Letter].Deviation = 0.1
	priors[toolCallCount] = regress.Prior{Deviation: 15}
	priors[heldStepCount] = regress.Prior{Mean: 1, Deviation: 0.5}
	priors[finishCount] = regress.Prior{Deviation: 1.5}
	return priors
}()

var priorEstimator = &tokenEstimator{weights: [outputFeatures]float64(regress.New(outputPriors).Weights())}

// textStats describes a reply's text, so that its tokens can be estimated when the
// server gives no count.
type textStats struct {
	features [outputFeatures]float64
	// exactTokens is the tokens that need no estimate: those that an event listed,
	// and empty events.
	exactTokens int

	// unfamiliarBytes is the part of bytes in classes that the model has not shown.
	// usedPerEvent says that an event was therefore estimated by tokenEstimator.perEvent.
	bytes, unfamiliarBytes int
	usedPerEvent           bool

	// stopBytes is the request's longest stop string. vLLM keeps all but one
	// character of so much text back, so that one token's event shows the end of
	// one word and the start of the next.
	stopBytes int
	// cutWords counts the events that start inside a word and go on to another.
	cutWords int
	// tokensBySize is the tokens that the text would usually have, however it is cut.
	tokensBySize float64
}

// add takes an event's output, and returns its estimated tokens.
func (t *textStats) add(delta *wire.Delta, estimator *tokenEstimator) (tokens float64) {
	text, weights := &delta.Text, &estimator.weights
	many := text.Words > 1
	if t.stopBytes > 1 {
		if many && !text.StartsBlank {
			t.cutWords++
		}
		// Once words are seen to be cut, only its size can show that a stream has
		// several tokens to an event.
		many = many && (!t.lagsBehindTokens() || t.tokensBySize > 1.5*float64(t.events()))
		t.addSize(text, weights)
	}

	group := oneWordBytes
	if many {
		group = manyWordBytes
	}
	bytes := delta.Answer + delta.Reasoning
	t.bytes += bytes
	for class, n := range text.Bytes {
		t.features[group+class] += float64(n)
		tokens += weights[group+class] * float64(n)
		if estimator.unfamiliar[class] {
			t.unfamiliarBytes += n
		}
	}
	// The longest events are buffered text, not one step of the engine.
	if estimator.perEvent > 0 && t.unfamiliar() && float64(bytes) <= maxTokenBytes*estimator.perEvent {
		tokens, t.usedPerEvent = estimator.perEvent, true
	}
	t.features[toolCallCount] += float64(delta.ToolCalls)
	return tokens + weights[toolCallCount]*float64(delta.ToolCalls)
}

func (t *textStats) addSize(text *wire.Text, weights *[outputFeatures]float64) {
	const firstByte = 0.3 // of a cut word, which starts no token
	t.tokensBySize += firstByte
	for class := wire.First + 1; class < wire.Classes; class++ {
		t.tokensBySize += weights[manyWordBytes+class] * float64(text.Bytes[class])
	}
}

func (t *textStats) oneWordEvents() int  { return int(t.features[oneWordBytes+wire.First]) }
func (t *textStats) manyWordEvents() int { return int(t.features[manyWordBytes+wire.First]) }
func (t *textStats) events() int         { return t.oneWordEvents() + t.manyWordEvents() }

func (t *textStats) unfamiliar() bool { return 3*t.unfamiliarBytes > t.bytes }

// wordByWord reports whether the stream looks like a token to an event. It
// allows for a few events that a busy server merged.
func (t *textStats) wordByWord() bool { return 10*t.manyWordEvents() <= t.events() }

// lagsBehindTokens reports whether the text visibly lagged behind the tokens.
func (t *textStats) lagsBehindTokens() bool { return 5*t.cutWords > t.events() }

func (t *textStats) manyWordTextBytes() (sum float64) {
	for _, n := range t.features[manyWordBytes:toolCallCount] {
		sum += n
	}
	return sum
}

func (t *textStats) bytesOf(class wire.Class) float64 {
	return t.features[oneWordBytes+class] + t.features[manyWordBytes+class]
}

// characterSize is the mean bytes of a character.
func (t *textStats) characterSize() float64 {
	bytes, characters := 1.0, 1.0
	for class := wire.First + 1; class < wire.Classes; class++ {
		bytes, characters = bytes+t.bytesOf(class), characters+t.bytesOf(class)/float64(class.Size())
	}
	return bytes / characters
}

func (t *textStats) mostlyASCII() bool { return t.characterSize() < 1.1 }

// maxTokensPerByte is a generous bound on tokensPerByte, in any vocabulary. Digits
// get over one, for the blanks between them.
var maxTokensPerByte = [wire.Classes]float64{
	wire.Letter: 2. / 3, wire.Blank: 2. / 3, wire.Digit: 4. / 3, wire.Punctuation: 1, wire.Newline: 1,
	wire.TwoByte: 1, wire.ThreeByte: 1, wire.CJK: 0.8, wire.FourByte: 1,
}

// maxTokens is a generous bound on the tokens in so many of the events and
// bytes. Any beyond it were never shown.
func (t *textStats) maxTokens(events, bytes int) float64 {
	tokens, classified := maxTokensPerByte[wire.Letter], 1.0
	for class := wire.First + 1; class < wire.Classes; class++ {
		n := t.bytesOf(class)
		tokens, classified = tokens+n*maxTokensPerByte[class], classified+n
	}
	return max(2*float64(events), float64(bytes)*tokens/classified) + 16
}
