package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// writeJSON writes the groups and the pairs one at a time, since thousands of them
// would take gigabytes as one text.
func (r *Report) writeJSON(w io.Writer) error {
	frame := *r
	frame.Groups = nil
	if r.Comparison != nil {
		frame.Comparison = new(*r.Comparison)
		frame.Comparison.Pairs = nil
	}
	rest, err := json.MarshalIndent(frame, "", "  ")
	out := bufio.NewWriter(w)
	if err == nil {
		rest, err = writeList(out, rest, 1, "groups", r.Groups)
	}
	if err == nil && r.Comparison != nil {
		rest, err = writeList(out, rest, 2, "pairs", r.Comparison.Pairs)
	}
	if err != nil {
		return err
	}
	writeInert(out, append(rest, '\n'))
	return out.Flush()
}

// writeList writes indented JSON up to a member that is null, and a list as its value.
// It returns the rest of the JSON.
func writeList[T any](out *bufio.Writer, frame []byte, depth int, name string, list []T) (rest []byte, err error) {
	indent := strings.Repeat("  ", depth)
	member := fmt.Sprintf("\n%s%q: ", indent, name)
	before, rest, _ := bytes.Cut(frame, []byte(member+"null"))
	writeInert(out, before)
	fmt.Fprint(out, member, "[")
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent(indent+"  ", "  ")
	for i, element := range list {
		if text.Reset(); i > 0 {
			text.WriteByte(',')
		}
		text.WriteString("\n" + indent + "  ")
		if err := encoder.Encode(element); err != nil {
			return nil, err
		}
		writeInert(out, bytes.TrimSuffix(text.Bytes(), []byte("\n")))
	}
	if len(list) > 0 {
		fmt.Fprint(out, "\n", indent)
	}
	fmt.Fprint(out, "]")
	return rest, nil
}

// writeInert escapes the controls over U+007E, which encoding/json lets through and
// terminals obey. An error is left for out.Flush.
func writeInert(out *bufio.Writer, text []byte) {
	written := 0
	for i := 0; i < len(text); {
		if text[i] <= '~' {
			i++
			continue
		}
		c, size := utf8.DecodeRune(text[i:])
		if !unicode.IsGraphic(c) {
			_, _ = out.Write(text[written:i])
			for _, unit := range utf16.AppendRune(nil, c) {
				fmt.Fprintf(out, `\u%04x`, unit)
			}
			written = i + size
		}
		i += size
	}
	_, _ = out.Write(text[written:])
}
