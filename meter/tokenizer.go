package meter

import (
	"errors"
	"sync"
)

// bytesPerToken is the rule of thumb for when there is no tokenizer.
const bytesPerToken = 4

var errBacklog = errors.New("the tokenizer is too far behind: a count was estimated from its length")

// A tokenCounter counts a sample of text. tokenized is false if it fell back
// on the text's length.
type tokenCounter func(text string) (n float64, tokenized bool)

func countByLength(text string) (float64, bool) { return float64(len(text)) / bytesPerToken, false }

// withTokenizer runs build off the request's path, where it holds so many bytes
// while it waits. It gets no tokenizer if that is missing or too far behind.
func (m *Meter) withTokenizer(bytes int, build func(tokenCounter)) {
	if m.cfg.CountTokens == nil {
		build(countByLength)
		return
	}
	m.backlog.add(bytes, func(inTime bool) {
		if inTime {
			build(m.tokenize)
			return
		}
		// The model's profile may give every count, and then nothing is lost.
		reportLoss := sync.OnceFunc(func() { m.reportError(errBacklog) })
		build(func(text string) (float64, bool) {
			reportLoss()
			return countByLength(text)
		})
	})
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
