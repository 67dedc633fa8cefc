package wire

import (
	"bytes"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// SampleBlock is the unit in which text is sampled.
const SampleBlock = 256

// A Sample keeps all of a short text, and evenly spaced blocks of a long one.
// It holds text as it is on the wire, so that only what is kept is unescaped.
type Sample struct {
	// Blocks is the most to keep: an even number, or 0 for no sample.
	Blocks int

	kept  []byte
	total int
	shift uint // every 2^shift-th block is kept
	// classes describes the first classified bytes of kept.
	classes    Text
	classified int
}

// Add takes the next piece of a JSON string.
func (s *Sample) Add(raw []byte) {
	for len(raw) > 0 && s.Blocks > 0 {
		period := SampleBlock << s.shift
		at := s.total & (period - 1)
		n := min(len(raw), period-at)
		if at < SampleBlock {
			if len(s.kept) == s.Blocks*SampleBlock {
				s.halve()
				continue
			}
			n = min(n, SampleBlock-at)
			s.keep(raw[:n])
		}
		s.total += n
		raw = raw[n:]
	}
}

func (s *Sample) keep(p []byte) {
	if len(s.kept) == cap(s.kept) { // always at the start of a block
		size := min(max(4*len(s.kept), SampleBlock), s.Blocks*SampleBlock)
		s.kept = append(make([]byte, 0, size), s.kept...)
	}
	s.kept = append(s.kept, p...)
}

// halve drops every other block.
func (s *Sample) halve() {
	half := len(s.kept) / 2
	for at := SampleBlock; at < half; at += SampleBlock {
		copy(s.kept[at:at+SampleBlock], s.kept[2*at:])
	}
	s.kept = s.kept[:half]
	s.shift++
	s.classes, s.classified = Text{}, 0
}

// Empty reports whether there was no text.
func (s *Sample) Empty() bool { return s.total == 0 }

// Size is the memory that the kept text takes.
func (s *Sample) Size() int { return cap(s.kept) }

// BytesByClass returns the bytes of each class in the whole text, going by the sample.
func (s *Sample) BytesByClass() (byClass [Classes]float64) {
	s.classes.Add(s.kept[s.classified:])
	s.classified = len(s.kept)
	for class, n := range s.classes.Bytes {
		byClass[class] = float64(n) * float64(s.total) / float64(max(len(s.kept), 1))
	}
	return byClass
}

// Text returns the sampled text, and how many times longer the whole is.
func (s *Sample) Text() (text string, scale float64) {
	if s.shift == 0 {
		return string(jsonscan.Unescape(make([]byte, 0, len(s.kept)), s.kept)), 1
	}
	plain, used := make([]byte, 0, len(s.kept)), 0
	for at := 0; at < len(s.kept); at += SampleBlock {
		block := trimToBoundaries(s.kept[at:min(at+SampleBlock, len(s.kept))])
		plain, used = jsonscan.Unescape(plain, block), used+len(block)
	}
	return string(plain), float64(s.total) / float64(max(used, 1))
}

// trimToBoundaries drops the cut words at a block's ends, which would count as
// more tokens than they are. Text without spaces is cut between characters.
func trimToBoundaries(block []byte) []byte {
	for _, boundary := range []string{" ", `\u`} {
		from, to := bytes.Index(block, []byte(boundary)), bytes.LastIndex(block, []byte(boundary))
		if to-from >= len(block)/2 && from >= 0 {
			return block[from:to]
		}
	}
	for len(block) > 0 && !utf8.RuneStart(block[0]) {
		block = block[1:]
	}
	for len(block) > 0 && !utf8.RuneStart(block[len(block)-1]) {
		block = block[:len(block)-1]
	}
	return block[:max(len(block)-1, 0)]
}
