package records

import (
	"bytes"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

// An unquoter takes text that starts inside a string. It appends what the rest of that
// string stands for to dst, and returns how much of the text that is.
type unquoter func(dst, text []byte) (unquoted []byte, used int)

// quotingOf tells from what follows the brace at the start of text whether that is inside
// a string, and returns nil if it is not.
func quotingOf(text []byte) unquoter {
	i := 1
	for i < len(text) && i < maxPiece && text[i] <= ' ' {
		i++
	}
	rest := text[i:min(i+256, len(text))]
	if len(rest) == 0 || rest[0] != '\\' && rest[0] != '"' {
		return nil
	}
	// Only CSV doubles the quote that opens a key, whatever escapes lie within its field.
	if _, key, _ := bytes.Cut(rest, []byte{'"'}); len(key) > 1 && key[0] == '"' && key[1] != ':' {
		return unquoteCSV
	}
	if rest[0] == '\\' {
		return unquoteJSON
	}
	return nil
}

// unquoteJSON reads a string with backslash escapes, as in JSON and logfmt.
func unquoteJSON(dst, text []byte) ([]byte, int) {
	start, rare, i := len(dst), false, 0
	for ; i < len(text) && text[i] != '"' && text[i] != '\n'; i++ {
		c := text[i]
		if c == '\\' && i+1 < len(text) && text[i+1] != '\n' {
			i++
			if c = text[i]; c == 'n' {
				c = '\n'
			} else if c != '"' && c != '\\' {
				rare = true
			}
		}
		dst = append(dst, c)
	}
	if rare {
		dst = jsonscan.Unescape(dst[:start], text[:i])
	}
	return dst, i
}

// unquoteCSV reads a field in which each quote is doubled. It ends with its line, unless the
// next is indented, so that a cut field does not swallow the next row.
func unquoteCSV(dst, text []byte) ([]byte, int) {
	for i := 0; i < len(text); i++ {
		switch rest := text[i+1:]; {
		case text[i] == '"' && bytes.HasPrefix(rest, []byte{'"'}):
			i++
		case text[i] == '"', text[i] == '\n' && !continuesObject(rest):
			return dst, i
		}
		dst = append(dst, text[i])
	}
	return dst, len(text)
}
