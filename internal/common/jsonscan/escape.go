package jsonscan

import (
	"bytes"
	"unicode/utf16"
	"unicode/utf8"
)

func hasEscape(raw []byte) bool { return bytes.IndexByte(raw, '\\') >= 0 }

// Unescape appends the text that the inside of a JSON string stands for.
// Invalid UTF-8 becomes U+FFFD, and an escape that is cut short is dropped.
func Unescape(dst, raw []byte) []byte {
	for len(raw) > 0 {
		r, size := rune(raw[0]), 1
		switch {
		case r == '\\':
			if r, size = escaped(raw); size == 0 {
				return dst
			}
		case r >= utf8.RuneSelf:
			r, size = utf8.DecodeRune(raw)
		}
		dst, raw = utf8.AppendRune(dst, r), raw[size:]
	}
	return dst
}

// escaped reads the escape that raw starts with. Its size is 0 if it is cut.
func escaped(raw []byte) (r rune, size int) {
	if len(raw) < 2 {
		return 0, 0
	}
	if raw[1] != 'u' {
		return rune(unescapeLetter(raw[1])), 2
	}
	if len(raw) < 6 {
		return 0, 0
	}
	r = hex4(raw[2:])
	if utf16.IsSurrogate(r) && len(raw) >= 12 && raw[6] == '\\' && raw[7] == 'u' {
		if pair := utf16.DecodeRune(r, hex4(raw[8:])); pair != utf8.RuneError {
			return pair, 12
		}
	}
	return r, 6
}

// unescapeLetter returns what a backslash and c stand for.
func unescapeLetter(c byte) byte {
	if i := bytes.IndexByte([]byte("bfnrt"), c); i >= 0 {
		return "\b\f\n\r\t"[i]
	}
	return c
}

func hex4(p []byte) (r rune) {
	for _, c := range p[:4] {
		r = r<<4 | hexDigit(c)
	}
	return r
}

func hexDigit(c byte) rune { return rune(c&0xf+9*(c>>6)) & 0xf }

// A Length measures escaped text as it will be once unescaped, when an escape
// may be split between pieces. The zero value is ready for use.
type Length struct {
	backslash bool
	digits    uint8 // still due in a \u escape
	code      rune
}

// Next takes one escaped byte. It returns how many bytes of UTF-8 that completes,
// and the first of them.
func (l *Length) Next(c byte) (first byte, size int) {
	if c != '\\' && !l.backslash && l.digits == 0 {
		return c, 1
	}
	return l.nextInEscape(c)
}

func (l *Length) nextInEscape(c byte) (first byte, size int) {
	switch {
	case l.digits > 0:
		l.code = l.code<<4 | hexDigit(c)
		if l.digits--; l.digits > 0 {
			return 0, 0
		}
		if utf16.IsSurrogate(l.code) { // half of a four-byte character
			if l.code < 0xdc00 {
				return 0xf0, 2
			}
			return 0x80, 2
		}
		var encoded [utf8.UTFMax]byte
		size = utf8.EncodeRune(encoded[:], l.code)
		return encoded[0], size
	case !l.backslash:
		l.backslash = true
		return 0, 0
	case c == 'u':
		*l = Length{digits: 4}
		return 0, 0
	}
	l.backslash = false
	return unescapeLetter(c), 1
}
