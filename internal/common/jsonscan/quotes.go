package jsonscan

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// Masks for looking at eight bytes at once.
const ones, low7 = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f

// closingQuote returns where the string that p[i:] continues ends, or len(p).
func (s *Scanner[T]) closingQuote(p []byte, i int) int {
	if s.escaped && i < len(p) {
		s.escaped = false
		i++
	}
	for {
		end := len(p)
		if at := bytes.IndexByte(p[i:], '"'); at >= 0 {
			end = i + at
		}
		run := end
		for run > i && p[run-1] == '\\' {
			run--
		}
		odd := (end-run)&1 == 1
		if !odd || end == len(p) {
			s.escaped = odd
			return end
		}
		i = pastEscapedQuotes(p, end+1)
	}
}

// pastEscapedQuotes skips text in which no quote can be the closing one, 32
// bytes at a time: a prompt with one escaped quote tends to have thousands. It
// starts just after a quote, and never stops just after a backslash.
func pastEscapedQuotes(p []byte, i int) int {
	from, rest := i, p[i:]
	earlier := ^uint64(0)
	for len(rest) > 32 {
		var a, b, c, d uint64
		a, earlier = harmless(binary.LittleEndian.Uint64(rest), earlier)
		b, earlier = harmless(binary.LittleEndian.Uint64(rest[8:]), earlier)
		c, earlier = harmless(binary.LittleEndian.Uint64(rest[16:]), earlier)
		d, earlier = harmless(binary.LittleEndian.Uint64(rest[24:]), earlier)
		if a&b&c&d|low7 != ^uint64(0) {
			break
		}
		rest = rest[32:]
	}
	i = len(p) - len(rest)
	for i > from && p[i-1] == '\\' {
		i--
	}
	return i
}

// harmless marks the bytes of a word that are neither a quote with no backslash before it,
// nor a backslash with one. earlier is the last word's notBackslash. In these masks only
// the top bit of each byte means anything.
func harmless(word, earlier uint64) (mask, notBackslash uint64) {
	notQuote := (word&low7 ^ ones*'"') + low7 | word
	notBackslash = (word&low7 ^ ones*'\\') + low7 | word
	unescaped := notBackslash<<8 | earlier>>56
	return notBackslash ^ (notBackslash^notQuote)&unescaped, notBackslash
}

// shortStringEnd returns where the string that starts at p[i] ends. It gives up,
// with 0, if the string is long, has an escape, or is near the end of p.
func shortStringEnd(p []byte, i int) int {
	for limit := min(len(p)-8, i+64); i < limit; i += 8 {
		word := binary.LittleEndian.Uint64(p[i:])
		// The lowest top bit that is set marks the first quote or backslash.
		quotes, backslashes := (word^ones*'"')-ones, (word^ones*'\\')-ones
		if found := (quotes | backslashes) &^ word &^ low7; found != 0 {
			if i += bits.TrailingZeros64(found) / 8; p[i] == '"' {
				return i
			}
			break
		}
	}
	return 0
}
