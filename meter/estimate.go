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

func ruleOfThumb(text string) (float64, bool) { return float64(len(text)) / bytesPerToken, false }

func (w *worksheet) estimatesOutput() bool {
	return !w.counts.output.Known && w.x.stream.pieces > 0 && !w.x.unmeasured()
}

// estimatesInput holds only once output has shown that the engine took the prompt.
func (w *worksheet) estimatesInput() bool { return !w.counts.input.Known && w.hasPromptText() }

func (w *worksheet) hasPromptText() bool {
	r := &w.x.request
	return w.x.stream.pieces > 0 && r.Complete() && !r.NotAllText && !r.Sample.Empty()
}

func (w *worksheet) countsCommon() bool {
	return w.x.meter.cfg.CommonTokenizer && w.x.stream.bytes > 0 && !w.x.unmeasured()
}

func (w *worksheet) needsTokenizer() bool {
	tokenizesOutput := w.estimatesOutput() && w.learned == 0 && w.x.stream.shape.manyWordEvents() > 0
	return tokenizesOutput || w.estimatesInput() || w.countsCommon()
}

// useProfile fills in what the model's earlier replies say of this one.
func (w *worksheet) useProfile(readToEnd bool) {
	p, s := w.x.profile, &w.x.stream
	if p == nil {
		return
	}
	// A reply that ends early may not have come to its cache count.
	if readToEnd && w.counts.input.Known {
		w.counts.cached = p.cached(w.Endpoint, w.counts.cached)
	}
	s.shape.features[heldStepCount], s.shape.features[finishCount] = s.heldSteps(), float64(s.finished)
	if w.estimatesOutput() {
		if tokens, trusted := p.estimateOutput(&s.shape); trusted {
			w.learned = tokens
		} else if s.shape.tookPerEvent && s.shape.unfamiliar() {
			w.learned = float64(s.liveTokens())
		}
	}
}

// teachProfile passes on the server's counts, where the reply shows what they
// are counts of.
func (w *worksheet) teachProfile(seen view) {
	x, s := w.x, &w.x.stream
	if w.Outcome != OutcomeOK || x.unmeasured() || s.pieces == 0 {
		return
	}
	if w.counts.input.N > 0 && w.hasPromptText() {
		x.profile.learnInput(&x.request, float64(w.counts.input.N))
	}
	// A count under the events is wrong, and an echoed prompt hides the text that
	// came with it.
	if w.counts.output.Known && w.counts.output.N >= max(s.pieces, minLearnedTokens) && s.shape.events() > 0 && !s.echo && !seen.hidesTokens(s) {
		x.profile.learnOutput(&s.shape, seen.tokens-seen.heldUnexplained)
	}
}

func (w *worksheet) estimateInput(count tokenCounter) int {
	tokens, trusted := w.x.profile.estimateInput(&w.x.request)
	if !trusted {
		text, scale := w.x.request.Sample.Text()
		n, _ := count(text)
		tokens += n * scale
	}
	return max(int(math.Round(tokens)), 1)
}

// estimateOutput uses the best evidence that there is: a running count, then
// the model's profile, then the events, and last the tokenizer.
func (w *worksheet) estimateOutput(count tokenCounter) int {
	s, h := &w.x.stream, &w.x.stream.shape
	tokens := float64(h.plain+h.oneWordEvents()) + h.features[heldStepCount]
	switch {
	case w.Streamed && slices.ContainsFunc(s.choices, func(c choice) bool { return c.usage.Output.N > 0 }):
		tokens = float64(s.liveTokens())
	case w.learned > 0:
		tokens = w.learned
	case h.manyWordEvents() == 0:
	case h.wordByWord():
		all, _ := w.countOutput(count)
		tokens += float64(all) * h.manyWordTextBytes() / float64(s.bytes)
	default:
		all, _ := w.countOutput(count)
		tokens = max(float64(all), tokens+float64(h.manyWordEvents()))
	}
	return max(int(math.Round(tokens)), w.counts.output.N)
}

// countOutput scales the count of the output's sample to the whole, by bytes.
func (w *worksheet) countOutput(count tokenCounter) (tokens int, tokenized bool) {
	text, _ := w.x.reply.Sample.Text()
	n, tokenized := count(text)
	return int(math.Round(n * float64(w.x.stream.bytes) / float64(max(len(text), 1)))), tokenized
}

func (w *worksheet) fillCommon(count tokenCounter) {
	if !w.countsCommon() {
		return
	}
	common, tokenized := w.countOutput(count)
	if !tokenized {
		return
	}
	w.CommonTokens = &common
	if w.OutputTPS != nil {
		shown := valueOf(w.OutputTokens) - w.hiddenReasoning()
		w.CommonTPS = figure(*w.OutputTPS * float64(common) / float64(shown))
	}
}

// withTokenizer runs finish off the request's path, or at once without the
// tokenizer if that is missing or overloaded.
func (m *Meter) withTokenizer(finish func(tokenCounter)) {
	if m.cfg.CountTokens == nil {
		finish(ruleOfThumb)
	} else if !m.estimates.enqueue(func() { finish(m.tokenize) }) {
		m.report(errBacklog)
		finish(ruleOfThumb)
	}
}

func (m *Meter) tokenize(text string) (n float64, tokenized bool) {
	n, tokenized = ruleOfThumb(text)
	m.contained(func() {
		if count, err := m.cfg.CountTokens(text); err != nil {
			m.report(err)
		} else {
			n, tokenized = float64(count), true
		}
	})
	return n, tokenized
}

// An estimator runs jobs in order on one goroutine, which exists only while
// there are any.
type estimator struct {
	mu   sync.Mutex
	jobs []func()
	idle chan struct{} // nil when idle, and else closed on becoming so
}

func (e *estimator) enqueue(job func()) bool {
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

func (e *estimator) run() {
	for job := e.next(); job != nil; job = e.next() {
		job()
	}
}

func (e *estimator) next() (job func()) {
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

func (e *estimator) wait() {
	e.mu.Lock()
	idle := e.idle
	e.mu.Unlock()
	if idle != nil {
		<-idle
	}
}
