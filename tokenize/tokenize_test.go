package tokenize

import (
	"math"
	"net/http"
	"os"
	"strings"
	"testing"
	"unicode/utf8"
)

type noNetwork struct{}

func (noNetwork) RoundTrip(*http.Request) (*http.Response, error) { panic("a download was tried") }

func TestCountsAsTiktokenDoesWithNoDownload(t *testing.T) {
	defer func(old http.RoundTripper) { http.DefaultTransport = old }(http.DefaultTransport)
	http.DefaultTransport = noNetwork{}
	t.Setenv("TIKTOKEN_CACHE_DIR", t.TempDir())
	code, err := os.ReadFile("tokenize.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, encoding := range encodings {
		c, _ := New(encoding)
		v, err := c.load()
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range []string{
			"", "hello world", string(code), "It's  12345,\n\n  indented\tand spaced .  ", "café 世界🚀 مرحبا بالعالم", "a <|endoftext|> b", "bad \xff\xfe bytes",
		} {
			want := len(v.encoder.EncodeOrdinary(text))
			for range 2 { // the second time from memory
				if got, err := c.Count(text); got != want || err != nil {
					t.Errorf("%s: %.30q has %d tokens, %v; want %d", encoding, text, got, err, want)
				}
			}
		}
	}
}

func TestALongRunIsCutIntoBoundedWords(t *testing.T) {
	c, _ := New("cl100k_base")
	v, _ := c.load()
	for _, unit := range []string{"a", " ", "看守人数着船只", "=-"} {
		text := strings.Repeat(unit, 4000/len(unit))
		n := wordLength(text)
		if n > maxWord {
			t.Errorf("a run of %q is cut at %d, want at most %d", unit, n, maxWord)
		}
		if !utf8.ValidString(text[:n]) {
			t.Errorf("a run of %q is cut at %d, inside a character", unit, n)
		}
		got, _ := c.Count(text)
		if want := len(v.encoder.EncodeOrdinary(text)); math.Abs(float64(got-want)) > 1+0.02*float64(want) {
			t.Errorf("a run of %q has %d tokens, want about %d", unit, got, want)
		}
	}
}

func TestAnUnknownEncodingListsTheKnown(t *testing.T) {
	if _, err := New("llama"); err == nil || !strings.Contains(err.Error(), "o200k_base") {
		t.Errorf("got %v, want an error that lists o200k_base", err)
	}
}
