package wire

import "github.com/tpsproxy/tpsproxy/internal/common/jsonscan"

// A Class is a kind of byte. Tokenizers differ mostly in how many bytes of each
// class they fit into a token.
type Class uint8

// The classes.
const (
	// First is the first byte of a text, whatever it is. It starts a token.
	First Class = iota
	// Letter is ASCII letters and the apostrophe. Blanks that follow a blank
	// count here too, since they share a token as letters do.
	Letter
	Digit
	Punctuation
	Blank
	Newline
	TwoByte   // accented Latin, Greek, Cyrillic, Hebrew, Arabic
	ThreeByte // the scripts of India and South-East Asia, and symbols
	CJK
	FourByte // emoji and rare characters

	Classes = iota
)

// Size is the bytes of a character of the class.
func (c Class) Size() int {
	switch c {
	case TwoByte:
		return 2
	case ThreeByte, CJK:
		return 3
	case FourByte:
		return 4
	}
	return 1
}

// continuation stands for the later bytes of a character.
const continuation Class = Classes

var classOf = func() (table [256]Class) {
	for i := range table {
		switch c := byte(i); {
		case c == '\n':
			table[i] = Newline
		case c <= ' ':
			table[i] = Blank
		case '0' <= c && c <= '9':
			table[i] = Digit
		case 'a' <= c|0x20 && c|0x20 <= 'z', c == '\'':
			table[i] = Letter
		case c < 0x80:
			table[i] = Punctuation
		case c < 0xc0:
			table[i] = continuation
		case c < 0xe0:
			table[i] = TwoByte
		case c < 0xe3:
			table[i] = ThreeByte
		case c < 0xf0:
			table[i] = CJK
		default:
			table[i] = FourByte
		}
	}
	return table
}()

// longestWord is the most characters of each class that pass for one word. It
// splits numbers, and scripts that are written without spaces.
var longestWord = [Classes]uint8{Letter: 20, Digit: 3, TwoByte: 20, ThreeByte: 12, CJK: 4, FourByte: 2}

// Text describes a text without keeping any of it.
type Text struct {
	// Bytes counts its UTF-8 by class.
	Bytes [Classes]int
	// Words counts runs of letters or digits. Whatever touches a number counts
	// as another word, since tokenizers keep digits to themselves.
	Words int
	// StartsBlank is true if it begins with white space.
	StartsBlank bool

	escapes jsonscan.Length
	last    Class // of the last character; First before there is one
	run     uint8 // characters in the current word
}

// Add takes a piece of a JSON string, and returns its length once unescaped.
func (t *Text) Add(raw []byte) (n int) {
	inEscape := true // it may be
	for i := 0; i < len(raw); i++ {
		first, size := raw[i], 1
		if inEscape || first == '\\' {
			first, size = t.escapes.Next(first)
			if inEscape = size == 0; inEscape {
				continue
			}
		}
		n += size
		class := classOf[first]
		switch {
		case t.last == First:
			if class == continuation {
				class = TwoByte // it is not UTF-8, so any class will do
			}
			t.Bytes[First], t.StartsBlank = 1, class == Blank || class == Newline
			t.Bytes[class] += size - 1
		case class == continuation:
			t.Bytes[t.last] += size
			continue
		case class == Blank && t.last == Blank:
			t.Bytes[Letter]++
		default:
			t.Bytes[class] += size
		}
		if t.countWords(class); class == Letter {
			letters := t.addRestOfWord(raw[i+1:])
			i, n = i+letters, n+letters
		}
	}
	return n
}

// addRestOfWord is the quick way through the letters that follow a letter, and returns how many it took.
func (t *Text) addRestOfWord(raw []byte) (letters int) {
	for limit := min(len(raw), int(longestWord[Letter]-t.run)); letters < limit && classOf[raw[letters]] == Letter; {
		letters++
	}
	t.Bytes[Letter], t.run = t.Bytes[Letter]+letters, t.run+uint8(letters)
	return letters
}

func (t *Text) countWords(class Class) {
	last := t.last
	t.last = class
	if last == Digit && class == Punctuation || last == Punctuation && class == Digit {
		t.Words++
	}
	switch longest := longestWord[class]; {
	case longest == 0:
		t.run = 0
	case t.run == 0, t.run >= longest, (last == Digit) != (class == Digit):
		t.Words++
		t.run = 1
	default:
		t.run++
	}
}
