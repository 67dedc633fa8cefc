package sweep

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
)

// Each use of the seed has streams of its own. Those of the prompts begin at 0.
const (
	arrivalStream = (iota + 1) << 60
	sizeStream
	prefixStream
)

// nextRequest returns the next request of a step.
func (r *run) nextRequest() load.Request {
	if r.traffic == nil {
		return r.request(0, r.words, r.OutputTokens)
	}
	size := draw(r.traffic.Sizes, r.Seed, r.drawn.Add(1)-1)
	shared, beyond := r.wordsIn(float64(size.Cached)), float64(int(size.Input)-r.InputTokens)
	if shared > 0 {
		beyond -= r.systemTokens
	}
	words := r.wordsIn(float64(r.words)*r.tokensPerWord + beyond)
	shared = min(shared, words)
	return r.request(shared, words-shared, int(size.Output))
}

func (r *run) wordsIn(tokens float64) int { return max(int(math.Round(tokens/r.tokensPerWord)), 0) }

// request makes up a prompt, unless real ones are being sent. Its system prompt is the first
// sharedWords of one text, which an engine can cache. The rest is new from its first word on.
func (r *run) request(sharedWords, words, outputTokens int) load.Request {
	n := r.sent.Add(1) - 1
	request := load.Request{Model: r.Model, MaxTokens: outputTokens, NewLimitName: r.newLimitName, IgnoreEOS: r.ignoreEOS}
	if len(r.Prompts) > 0 && r.stepping.Load() {
		request.Messages = r.Prompts[n%uint64(len(r.Prompts))]
		return request
	}
	random := rand.New(rand.NewPCG(r.Seed, n))
	request.Messages = load.Messages(load.Prose(rand.New(rand.NewPCG(r.Seed, prefixStream)), sharedWords),
		fmt.Sprintf("%08x %s\nWrite a very long story with these words.", random.Uint32(), load.Prose(random, words)))
	return request
}

// deckSize is how many draws in a row cover the whole range of sizes.
const deckSize = 64

// draw returns the nth size from a sorted list. A deck has one from each equal part of the
// list, shuffled, so that even a short step has its share of the large requests.
func draw(sizes []analysis.Size, seed, n uint64) analysis.Size {
	deck := rand.New(rand.NewPCG(seed, sizeStream+n/deckSize))
	part := deck.Perm(deckSize)[n%deckSize]
	for range part {
		deck.Uint64() // each part has its own place within it
	}
	return sizes[(part*len(sizes)+deck.IntN(len(sizes)))/deckSize]
}
