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

// An eventModel turns an event's text into tokens. It never changes.
type eventModel struct {
	weights [outputFeatures]float64
	// perEvent is the model's tokens to an event if they are steadily several, or 0.
	// It stands in for the weights of the classes that are unfamiliar: those that
	// vocabularies disagree on, and that no counted reply has had much of.
	perEvent   float64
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

var priorEventModel = &eventModel{weights: [outputFeatures]float64(regress.New(outputPriors).Weights())}

// A textStats is what a reply's events say of its size in tokens, short of a count.
type textStats struct {
	features [outputFeatures]float64
	// exactTokens is the tokens that need no estimate: those that an event listed,
	// and empty events.
	exactTokens int

	// unfamiliarBytes of the bytes are of classes that the model has not shown.
	// usedPerEvent says that an event was given its usual tokens for that.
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

// add takes an event's output, and returns its tokens by the given model.
func (h *textStats) add(delta *wire.Delta, model *eventModel) (tokens float64) {
	text, weights := &delta.Text, &model.weights
	many := text.Words > 1
	if h.stopBytes > 1 {
		if many && !text.StartsBlank {
			h.cutWords++
		}
		// Once words are seen to be cut, only its size can show that a stream has
		// several tokens to an event.
		many = many && (!h.lagsBehindTokens() || h.tokensBySize > 1.5*float64(h.events()))
		h.addSize(text, weights)
	}

	group := oneWordBytes
	if many {
		group = manyWordBytes
	}
	bytes := delta.Answer + delta.Reasoning
	h.bytes += bytes
	for class, n := range text.Bytes {
		h.features[group+class] += float64(n)
		tokens += weights[group+class] * float64(n)
		if model.unfamiliar[class] {
			h.unfamiliarBytes += n
		}
	}
	// The longest events are buffered text, not one step of the engine.
	if model.perEvent > 0 && h.unfamiliar() && float64(bytes) <= maxTokenBytes*model.perEvent {
		tokens, h.usedPerEvent = model.perEvent, true
	}
	h.features[toolCallCount] += float64(delta.ToolCalls)
	return tokens + weights[toolCallCount]*float64(delta.ToolCalls)
}

func (h *textStats) addSize(text *wire.Text, weights *[outputFeatures]float64) {
	const firstByte = 0.3 // of a cut word, which starts no token
	h.tokensBySize += firstByte
	for class := wire.First + 1; class < wire.Classes; class++ {
		h.tokensBySize += weights[manyWordBytes+class] * float64(text.Bytes[class])
	}
}

func (h *textStats) oneWordEvents() int  { return int(h.features[oneWordBytes+wire.First]) }
func (h *textStats) manyWordEvents() int { return int(h.features[manyWordBytes+wire.First]) }
func (h *textStats) events() int         { return h.oneWordEvents() + h.manyWordEvents() }

func (h *textStats) unfamiliar() bool { return 3*h.unfamiliarBytes > h.bytes }

// wordByWord reports whether the stream looks like a token to an event. It
// allows for a few events that a busy server merged.
func (h *textStats) wordByWord() bool { return 10*h.manyWordEvents() <= h.events() }

// lagsBehindTokens reports whether the text visibly lagged behind the tokens.
func (h *textStats) lagsBehindTokens() bool { return 5*h.cutWords > h.events() }

func (h *textStats) manyWordTextBytes() (sum float64) {
	for _, n := range h.features[manyWordBytes:toolCallCount] {
		sum += n
	}
	return sum
}

func (h *textStats) bytesOf(class wire.Class) float64 {
	return h.features[oneWordBytes+class] + h.features[manyWordBytes+class]
}

// characterSize is the mean bytes of a character.
func (h *textStats) characterSize() float64 {
	bytes, characters := 1.0, 1.0
	for class := wire.First + 1; class < wire.Classes; class++ {
		bytes, characters = bytes+h.bytesOf(class), characters+h.bytesOf(class)/float64(class.Size())
	}
	return bytes / characters
}

func (h *textStats) mostlyASCII() bool { return h.characterSize() < 1.1 }

// maxTokensPerByte is a generous bound on tokensPerByte, in any vocabulary. Digits
// get over one, for the blanks between them.
var maxTokensPerByte = [wire.Classes]float64{
	wire.Letter: 2. / 3, wire.Blank: 2. / 3, wire.Digit: 4. / 3, wire.Punctuation: 1, wire.Newline: 1,
	wire.TwoByte: 1, wire.ThreeByte: 1, wire.CJK: 0.8, wire.FourByte: 1,
}

// maxTokens is a generous bound on the tokens in so many of the events and
// bytes. Any beyond it were never shown.
func (h *textStats) maxTokens(events, bytes int) float64 {
	tokens, classified := maxTokensPerByte[wire.Letter], 1.0
	for class := wire.First + 1; class < wire.Classes; class++ {
		n := h.bytesOf(class)
		tokens, classified = tokens+n*maxTokensPerByte[class], classified+n
	}
	return max(2*float64(events), float64(bytes)*tokens/classified) + 16
}
