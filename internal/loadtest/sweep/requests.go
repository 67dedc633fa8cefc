package sweep

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"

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
	size := r.deck.draw()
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

// So many draws in a row cover the whole range of sizes. Users get a small deck, so that a
// short step has its share of large requests. Arrivals get a large one, since a run of large
// requests is what makes a queue, and a small deck would have too few such runs.
const usersDeck, arrivalsDeck = 64, 2048

// A deck has one size from each equal part of a sorted list, shuffled.
type deck struct {
	mu     sync.Mutex
	random *rand.Rand
	sizes  []analysis.Size
	length int
	left   []int // the parts that have not been drawn
}

func (r *run) newDeck() *deck {
	d := &deck{random: rand.New(rand.NewPCG(r.Seed, sizeStream)), sizes: r.traffic.Sizes, length: usersDeck}
	if r.Scale > 0 || len(r.Rates) > 0 {
		d.length = arrivalsDeck
	}
	return d
}

func (d *deck) draw() analysis.Size {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.left) == 0 {
		d.left = d.random.Perm(d.length)
	}
	part := int64(d.left[0])
	d.left = d.left[1:]
	n := int64(len(d.sizes))
	return d.sizes[(part*n+d.random.Int64N(n))/int64(d.length)]
}
