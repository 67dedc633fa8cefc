package sse

import (
	"slices"
	"strings"
	"testing"
)

// describe writes each line as its data and its kind, with ! for a failure.
func describe(stream string, readSize int) string {
	var s Splitter
	var out strings.Builder
	for read := range slices.Chunk([]byte(stream), readSize) {
		for len(read) > 0 {
			piece, n := s.Next(read, false)
			if out.Write(piece.Data); piece.Failed {
				out.WriteString("!")
			}
			out.WriteString(map[Line]string{Blank: "<blank>", Data: "<data>", Comment: "<comment>", Other: "<other>", LineFeed: "<LF>"}[piece.Ends])
			read = read[n:]
		}
	}
	return out.String()
}

func TestLinesAreTheSameHoweverTheyAreSplit(t *testing.T) {
	for stream, want := range map[string]string{
		"data: a\n\n":                       " a<data><blank>",
		"data:a\r\n\r\n":                    "a<data><LF><blank><LF>",
		"\uFEFFdata:a\r\rdata:cut":          "a<data><blank>cut",
		": data: a\nid: 7\ndatax:a\ndata\n": "<comment><other><other><other>",
		"event: error\nevent: errors\n":     "!<other><other>",
		"error: {}":                         "!",
		"{\"error\":{}}\n":                  `{"error":{}}<data>`,
	} {
		for size := 1; size <= len(stream); size++ {
			if got := describe(stream, size); got != want {
				t.Errorf("%q in reads of %d is %q, want %q", stream, size, got, want)
			}
		}
	}
}
