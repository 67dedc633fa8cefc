// Package tokenize counts the tokens of a text with one of OpenAI's
// vocabularies, which are built into the binary: nothing is downloaded.
//
// A count is exact only for models that use the same vocabulary. For any
// other it is an estimate.
package tokenize

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"github.com/pkoukk/tiktoken-go"
	loader "github.com/pkoukk/tiktoken-go-loader"
)

var encodings = []string{"o200k_base", "cl100k_base", "p50k_base", "r50k_base"}

// maxWord bounds what is encoded at once, since tiktoken-go takes time
// quadratic in the length of an unbroken run.
const maxWord = 512

// useOfflineLoader replaces tiktoken-go's downloader, which is a global.
var useOfflineLoader = sync.OnceFunc(func() { tiktoken.SetBpeLoader(loader.NewOfflineLoader()) })

// A Counter counts tokens. It is safe for concurrent use.
type Counter struct {
	load func() (*vocabulary, error)
}

// New returns a counter for o200k_base, cl100k_base, p50k_base or r50k_base.
// The vocabulary is loaded by the first Count, not here.
func New(encoding string) (*Counter, error) {
	if !slices.Contains(encodings, encoding) {
		return nil, fmt.Errorf("unknown tokenizer; there are %s", strings.Join(encodings, ", "))
	}
	return &Counter{load: sync.OnceValues(func() (*vocabulary, error) {
		useOfflineLoader()
		encoder, err := tiktoken.GetEncoding(encoding)
		if err != nil {
			return nil, fmt.Errorf("loading the tokenizer %s: %w", encoding, err)
		}
		return &vocabulary{encoder: encoder, seed: maphash.MakeSeed()}, nil
	})}, nil
}

// Count returns the number of tokens in text, in time linear in its length.
// Special tokens count as the plain text that they are spelled with.
func (c *Counter) Count(text string) (int, error) {
	v, err := c.load()
	if err != nil {
		return 0, err
	}
	total := 0
	for text != "" {
		n := wordLength(text)
		total += v.count(text[:n])
		text = text[n:]
	}
	return total, nil
}

// wordLength cuts before a space that follows a word. No token of these
// vocabularies spans such a place, so the cut changes no count.
func wordLength(text string) int {
	n := min(len(text), maxWord)
	for i := 1; i < n; i++ {
		if text[i] == ' ' && text[i-1] > ' ' {
			return i
		}
	}
	for back := 0; back < utf8.UTFMax && n < len(text) && !utf8.RuneStart(text[n]); back++ {
		n--
	}
	return n
}

type vocabulary struct {
	encoder *tiktoken.Tiktoken
	// counts remembers recent words, as a hash above a count: never as text.
	counts [1 << 16]atomic.Uint64
	seed   maphash.Seed
}

func (v *vocabulary) count(word string) int {
	const low = 1<<16 - 1
	hash := maphash.String(v.seed, word)
	slot := &v.counts[hash&low]
	if known := slot.Load(); known&^low == hash&^low && known != 0 {
		return int(known & low)
	}
	n := len(v.encoder.EncodeOrdinary(word))
	slot.Store(hash&^low | uint64(n))
	return n
}
