package cause

import (
	"cmp"
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// A healthy pace is believed for keepHealthy. It follows a slowing engine only over
	// driftTime, so that the start of an incident does not pass for health.
	keepHealthy = 24 * time.Hour
	driftTime   = 10 * time.Minute
	// minContext is the prompt size under which size does not affect the pace.
	minContext = 512
	maxContext = minContext << maxContextClass
	// The classes of load and context are bounded, and with them a model's memory.
	maxLoadClass, maxContextClass = 24, 12

	minPromptTokens = 16
	promptClasses   = 22
	// A prompt can be charged knownSlack times what others of its size took. A longer one than
	// any of those gets more, since attention grows faster than its length.
	knownSlack, extrapolatedSlack = 1.5, 4
	// A long prompt may have taken doubtFactor times what it can be charged.
	doubtFactor = 5
	// With no history, a step is taken to read this many of a prompt's tokens, which any engine can.
	priorTokensPerStep = 8
	// A prompt is unusual from longPrompt tokens and unusualFactor times the typical one.
	longPrompt    = 1000
	unusualFactor = 4
)

// A Model is what one model has done on a timeline's upstream when it was healthy. The
// zero value knows nothing. It keeps under 24 KiB of numbers.
type Model struct {
	// outputs counts the reads with output of all its streams.
	outputs atomic.Uint64

	// paces has one entry for each class of load and context, and overall is of them all.
	paces   map[paceClass]*pace
	overall pace
	// throughput is a moving average of theirs.
	throughput float64
	// prompts goes by the number of bits in a prompt's uncached tokens.
	prompts [promptClasses]promptTime
	// logTokens is a moving average of the logarithm of the prompts' sizes.
	logTokens float64
	// reportsCache says that the latest of them came with a count of cached tokens.
	reportsCache bool
	// engineMisses rises with each stream that was slow at a healthy load, and falls with each healthy one.
	engineMisses int
}

type paceClass struct{ load, context int }

// A pace is the seconds that a step takes with no prompt in it, under so many running
// requests whose contexts have so many tokens.
type pace struct {
	step, load, context float64
	at                  time.Duration
}

func (p pace) throughput() float64 { return p.load / p.step }

func (p *pace) learn(sample pace) {
	weight := 0.25
	switch {
	case p.step == 0 || sample.at-p.at > keepHealthy:
		weight = 1
	case sample.step > p.step:
		weight = min(weight, max(float64(sample.at-p.at), 0)/float64(driftTime))
	}
	p.step += weight * (sample.step - p.step)
	p.load += weight * (sample.load - p.load)
	p.context += weight * (sample.context - p.context)
	p.at = max(p.at, sample.at)
}

func (m *Model) learnPace(sample pace) {
	class := paceClass{min(int(2*math.Log2(sample.load)+0.5), maxLoadClass), min(int(math.Log2(sample.context/minContext)), maxContextClass)}
	if m.paces == nil {
		m.paces = map[paceClass]*pace{}
	}
	if m.paces[class] == nil {
		m.paces[class] = new(pace)
	}
	m.paces[class].learn(sample)
	m.overall.learn(sample)
	m.throughput = cmp.Or(m.throughput, sample.throughput())
	m.throughput += (sample.throughput() - m.throughput) / 32
	m.engineMisses = max(m.engineMisses-1, 0)
}

// A promptTime is how long prompts of about one size took to read.
type promptTime struct {
	tokens, seconds float64
	// slowest is a fading maximum, for long prompts that may or may not have been cached.
	slowest float64
}

func promptClass(tokens float64) int { return min(bits.Len(uint(tokens)), promptClasses-1) }

// learnPrompt takes a prompt of so many tokens, of which fresh were not cached. One
// whose request was slow counts only as the first of its size.
func (m *Model) learnPrompt(tokens int, fresh float64, took, slowest time.Duration, slow bool) {
	if fresh = max(fresh, minPromptTokens); slow && m.prompts[promptClass(fresh)].tokens > 0 {
		return
	}
	size := math.Log(float64(max(tokens, minPromptTokens)))
	m.logTokens = cmp.Or(m.logTokens, size)
	m.logTokens += (size - m.logTokens) / 32

	p, seconds := &m.prompts[promptClass(fresh)], max(took, time.Millisecond).Seconds()
	weight := 0.25
	switch {
	case p.tokens == 0:
		weight = 1
	case seconds/fresh > p.seconds/p.tokens: // it may have queued
		weight, seconds = 0.125, min(seconds, 2*p.seconds)
	}
	p.tokens += weight * (fresh - p.tokens)
	p.seconds += weight * (seconds - p.seconds)
	p.slowest = max(0.99*p.slowest, slowest.Seconds())
}

// A readingTime is how long a prompt should take to read, the most that it is charged, and
// the most that it cannot be cleared of.
type readingTime struct {
	expected, limit, possible time.Duration
	// learned says that it rests on earlier prompts, and unusual that it is far longer than most.
	learned, unusual bool
}

// readingTime goes by the nearest smaller prompts. Those have more overhead to a token, so
// it errs on the long side.
func (m *Model) readingTime(promptTokens int, step time.Duration) readingTime {
	tokens := float64(max(promptTokens, minPromptTokens))
	prior := scale(max(step, minSilence), tokens/priorTokensPerStep)
	like := m.promptsLike(tokens)
	if like.tokens == 0 {
		return readingTime{prior, extrapolatedSlack * prior, doubtFactor * extrapolatedSlack * prior, false, tokens >= longPrompt}
	}
	t := readingTime{expected: scale(time.Second, tokens/like.tokens*like.seconds), limit: like.limit(tokens), learned: true}
	if tokens < longPrompt {
		return t
	}
	t.possible, t.unusual = doubtFactor*t.limit, tokens >= unusualFactor*math.Exp(m.logTokens)
	if !m.reportsCache {
		// The long prompts that were quick may have been cached, and this one may not be.
		t.limit = max(t.limit, m.promptsLike(longPrompt/2).limit(tokens))
		t.possible = max(doubtFactor*t.limit, prior)
	}
	return t
}

// promptsLike returns the prompts of a size, or else the nearest smaller ones, or else larger ones.
func (m *Model) promptsLike(tokens float64) (like promptTime) {
	for class, p := range m.prompts {
		if p.tokens > 0 && (class <= promptClass(tokens) || like.tokens == 0) {
			like = p
		}
	}
	return like
}

func (p promptTime) limit(tokens float64) time.Duration {
	ratio, slack := tokens/p.tokens, knownSlack
	if ratio > 2 {
		slack = extrapolatedSlack
	}
	return scale(time.Second, ratio*slack*max(p.seconds, p.slowest))
}
