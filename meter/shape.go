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
	heldStepCount  = toolCallCount + 1
	outputFeatures = heldStepCount + 1
)

type outputWeights = [outputFeatures]float64

// tokensPerByte is about the middle of what common vocabularies do.
var tokensPerByte = [wire.Classes]regress.Prior{
	wire.First:       {Mean: 1, Deviation: 0.3},
	wire.Letter:      {Mean: 0.09, Deviation: 0.08},
	wire.Digit:       {Mean: 0.7, Deviation: 0.4},
	wire.Punctuation: {Mean: 0.6, Deviation: 0.3},
	wire.Blank:       {Mean: 0.6, Deviation: 0.25},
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
	priors[toolCallCount] = regress.Prior{Deviation: 15}
	priors[heldStepCount] = regress.Prior{Mean: 1, Deviation: 0.5}
	return priors
}()

var priorOutputWeights = (*outputWeights)(regress.New(outputPriors).Weights())

// A shape is what a reply's events say of its size in tokens, short of a count.
type shape struct {
	features [outputFeatures]float64
	// plain is the tokens that need no estimate: those that an event listed,
	// and empty events.
	plain int

	// stopBytes is the request's longest stop string. vLLM keeps all but one
	// character of so much text back, so that one token's event shows the end of
	// one word and the start of the next.
	stopBytes int
	// words sums the events' words, up to three each. cutWords counts the events
	// that start inside a word and go on to another.
	words, cutWords int
}

// add takes an event's output, and returns its tokens by the given weights.
func (h *shape) add(news *wire.Choice, weights *outputWeights) (tokens float64) {
	text := &news.Text
	many := text.Words > 1
	if many && h.stopBytes > 1 {
		many = h.words >= 2*h.events() && h.words > 0
		if !text.StartsBlank {
			h.cutWords++
		}
	}
	h.words += min(text.Words, 3)

	group := oneWordBytes
	if many {
		group = manyWordBytes
	}
	for class, n := range text.Bytes {
		h.features[group+class] += float64(n)
		tokens += weights[group+class] * float64(n)
	}
	h.features[toolCallCount] += float64(news.ToolCalls)
	return tokens + weights[toolCallCount]*float64(news.ToolCalls)
}

func (h *shape) oneWordEvents() int  { return int(h.features[oneWordBytes+wire.First]) }
func (h *shape) manyWordEvents() int { return int(h.features[manyWordBytes+wire.First]) }
func (h *shape) events() int         { return h.oneWordEvents() + h.manyWordEvents() }

// wordByWord reports whether the stream looks like a token to an event. It
// allows for a few events that a busy server merged.
func (h *shape) wordByWord() bool { return 10*h.manyWordEvents() <= h.events() }

// trails reports whether the text visibly lagged behind the tokens.
func (h *shape) trails() bool { return 5*h.cutWords > h.events() }

func (h *shape) manyWordTextBytes() (sum float64) {
	for _, n := range h.features[manyWordBytes:toolCallCount] {
		sum += n
	}
	return sum
}

// mostPerByte is a generous bound on tokensPerByte, in any vocabulary. Digits
// get over one, for the blanks between them.
var mostPerByte = [wire.Classes]float64{
	wire.Letter: 2. / 3, wire.Blank: 2. / 3, wire.Digit: 4. / 3, wire.Punctuation: 1, wire.Newline: 1,
	wire.TwoByte: 1, wire.ThreeByte: 1, wire.CJK: 0.8, wire.FourByte: 1,
}

// mostTokens is a generous bound on the tokens in so many of the events and
// bytes. Any beyond it were never shown.
func (h *shape) mostTokens(events, bytes int) float64 {
	tokens, classified := mostPerByte[wire.Letter], 1.0
	for class := wire.First + 1; class < wire.Classes; class++ {
		n := h.features[oneWordBytes+class] + h.features[manyWordBytes+class]
		tokens, classified = tokens+n*mostPerByte[class], classified+n
	}
	return max(2*float64(events), float64(bytes)*tokens/classified) + 16
}
