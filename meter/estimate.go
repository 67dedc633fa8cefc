package meter

import (
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// How much text is kept for the tokenizer.
const (
	promptSampleBlocks = 2 << 10 / wire.SampleBlock
	outputSampleBlocks = 4 << 10 / wire.SampleBlock
	commonSampleBlocks = 32 << 10 / wire.SampleBlock
)

const (
	// bytesPerToken is the rule of thumb for when there is no tokenizer.
	bytesPerToken = 4
	// maxBacklog bounds the requests that wait for the tokenizer.
	maxBacklog = 8192
)

var errBacklog = errors.New("the tokenizer is too far behind: a count was estimated from its length")

// A tokenCounter counts a sample of text. Its result is false if it fell back
// on the rule of thumb.
type tokenCounter func(text string) (n float64, tokenized bool)

func countByLength(text string) (float64, bool) { return float64(len(text)) / bytesPerToken, false }

func (b *recordBuilder) estimatesOutput() bool {
	return !b.counts.output.Known && b.x.stream.outputDeltas > 0 && !b.x.unmeasured()
}

// estimatesInput holds only once output has shown that the engine took the prompt.
func (b *recordBuilder) estimatesInput() bool { return !b.counts.input.Known && b.hasPromptText() }

func (b *recordBuilder) hasPromptText() bool {
	r := &b.x.request
	return b.x.stream.outputDeltas > 0 && r.Complete() && !r.NotAllText && !r.Sample.Empty()
}

func (b *recordBuilder) countsCommon() bool {
	return b.x.meter.cfg.CommonTokenizer && b.x.stream.bytes > 0 && !b.x.unmeasured()
}

func (b *recordBuilder) needsTokenizer() bool {
	tokenizesOutput := b.estimatesOutput() && b.profileEstimate == 0 && b.x.stream.text.manyWordEvents() > 0
	return tokenizesOutput || b.estimatesInput() || b.countsCommon()
}

// useProfile fills in what the model's earlier replies say of this one.
func (b *recordBuilder) useProfile(readToEnd bool) {
	p, s := b.x.profile, &b.x.stream
	if p == nil {
		return
	}
	// A reply that ends early may not have come to its cache count.
	if readToEnd && b.counts.input.Known {
		b.counts.cached = p.cached(b.Endpoint, b.counts.cached)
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

// trainProfile passes on the server's counts, where the reply shows what they
// are counts of.
func (b *recordBuilder) trainProfile(observed observedRate) {
	x, s := b.x, &b.x.stream
	if b.Outcome != OutcomeOK || x.unmeasured() || s.outputDeltas == 0 {
		return
	}
	if b.counts.input.N > 0 && b.hasPromptText() {
		x.profile.learnInput(&x.request, float64(b.counts.input.N))
	}
	// A count under the events is wrong, and an echoed prompt hides the text that
	// came with it.
	if b.counts.output.Known && b.counts.output.N >= max(s.outputDeltas, minLearnedTokens) && s.text.events() > 0 && !s.echo && !observed.hidesTokens(s) {
		x.profile.learnOutput(&s.text, observed.tokens-observed.heldUnexplained)
	}
}

func (b *recordBuilder) estimateInput(count tokenCounter) int {
	tokens, trusted := b.x.profile.estimateInput(&b.x.request)
	if !trusted {
		text, scale := b.x.request.Sample.Text()
		n, _ := count(text)
		tokens += n * scale
	}
	return max(int(math.Round(tokens)), 1)
}

// estimateOutput uses the best evidence that there is: a running count, then
// the model's profile, then the events, and last the tokenizer.
func (b *recordBuilder) estimateOutput(count tokenCounter) int {
	s, h := &b.x.stream, &b.x.stream.text
	tokens := float64(h.exactTokens+h.oneWordEvents()) + h.features[heldStepCount]
	switch {
	case b.Streamed && slices.ContainsFunc(s.choices, func(c choice) bool { return c.usage.Output.N > 0 }):
		tokens = float64(s.liveTokens())
	case b.profileEstimate > 0:
		tokens = b.profileEstimate
	case h.manyWordEvents() == 0:
	case h.wordByWord():
		all, _ := b.countOutput(count)
		tokens += float64(all) * h.manyWordTextBytes() / float64(s.bytes)
	default:
		all, _ := b.countOutput(count)
		tokens = max(float64(all), tokens+float64(h.manyWordEvents()))
	}
	return max(int(math.Round(tokens)), b.counts.output.N)
}

// countOutput scales the count of the output's sample to the whole, by bytes.
func (b *recordBuilder) countOutput(count tokenCounter) (tokens int, tokenized bool) {
	text, _ := b.x.reply.Sample.Text()
	n, tokenized := count(text)
	return int(math.Round(n * float64(b.x.stream.bytes) / float64(max(len(text), 1)))), tokenized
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

// withTokenizer runs finish off the request's path, or at once without the
// tokenizer if that is missing or overloaded.
func (m *Meter) withTokenizer(finish func(tokenCounter)) {
	if m.cfg.CountTokens == nil {
		finish(countByLength)
	} else if !m.tokenizerJobs.enqueue(func() { finish(m.tokenize) }) {
		m.reportError(errBacklog)
		finish(countByLength)
	}
}

func (m *Meter) tokenize(text string) (n float64, tokenized bool) {
	n, tokenized = countByLength(text)
	m.recoverPanic(func() {
		if count, err := m.cfg.CountTokens(text); err != nil {
			m.reportError(err)
		} else {
			n, tokenized = float64(count), true
		}
	})
	return n, tokenized
}

// An jobQueue runs jobs in order on one goroutine, which exists only while
// there are any.
type jobQueue struct {
	mu   sync.Mutex
	jobs []func()
	idle chan struct{} // nil when idle, and else closed on becoming so
}

func (e *jobQueue) enqueue(job func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.jobs) >= maxBacklog {
		return false
	}
	e.jobs = append(e.jobs, job)
	if e.idle == nil {
		e.idle = make(chan struct{})
		go e.run()
	}
	return true
}

func (e *jobQueue) run() {
	for job := e.next(); job != nil; job = e.next() {
		job()
	}
}

func (e *jobQueue) next() (job func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.jobs) == 0 {
		close(e.idle)
		e.jobs, e.idle = nil, nil
		return nil
	}
	job, e.jobs[0], e.jobs = e.jobs[0], nil, e.jobs[1:]
	return job
}

func (e *jobQueue) wait() {
	e.mu.Lock()
	idle := e.idle
	e.mu.Unlock()
	if idle != nil {
		<-idle
	}
}
