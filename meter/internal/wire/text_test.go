package wire

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestWords(t *testing.T) {
	for raw, want := range map[string]int{
		"": 0, `\n\n    `: 0, `\");\n`: 0, " word": 1, " word,": 1, ".get": 1, " don't": 1, " привет": 1, " पुस्तकालय": 1, "图书馆": 1, " 123": 1,
		" two words": 2, `a\nb`: 2, `name\":\"Rio`: 2, "2024": 2, ",206": 2, "x1": 2, "服务变慢的时候": 2,
	} {
		var text Text
		if text.Add([]byte(raw)); text.Words != want {
			t.Errorf("%q has %d words, want %d", raw, text.Words, want)
		}
	}
}

func TestEscapesAndSplitsChangeNothing(t *testing.T) {
	const plain = "é 世界, नदी  42 🚀"
	escaped := strings.Replace(strings.Trim(fmt.Sprintf("%+q", plain), `"`), `\U0001f680`, `\ud83d\ude80`, 1)
	want := [Classes]int{First: 1, Letter: 1, Digit: 2, Punctuation: 1, Blank: 4, TwoByte: 1, ThreeByte: 9, CJK: 6, FourByte: 4}
	for _, raw := range []string{plain, escaped} {
		for size := 1; size <= len(raw); size++ {
			var text Text
			for piece := range slices.Chunk([]byte(raw), size) {
				text.Add(piece)
			}
			if text.Bytes != want || text.Words != 5 {
				t.Fatalf("%s in pieces of %d has %v and %d words, want %v and 5", raw, size, text.Bytes, text.Words, want)
			}
		}
	}
}
