package askusage

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
)

var edits = map[string]string{
	`{"stream":true, "n":1.0 } `:                                       `{"stream":true, "n":1.0 ,"stream_options":{"include_usage":true}} `,
	`{"stream_options":null,"stream":true}`:                            `{"stream_options":{"include_usage":true},"stream":true}`,
	`{"stream":true,"stream_options":{ }}`:                             "",
	`{"stream":true,"stream_options":{"x":1}}`:                         "",
	`{"stream":true,"stream_options":{"include_usage": false}}`:        `{"stream":true,"stream_options":{"include_usage": true}}`,
	`{"stream":true,"stream_options":{"include_usage":true}}`:          "",
	`{"stream":true,"stream_options":{"continuous_usage_stats":true}}`: "",
	`{"stream":true,"stream_options":7}`:                               "",
	`{"stream":true,"stream_options":{},"stream_options":null}`:        "",
	`{"stream":false}`: "",
	`{"prompt":"\"stream\":true","x":{"stream":true}}`: "",
	`{"stream":true`: "",
}

// withOption edits a body that is held in chunks of the given size.
func withOption(t *testing.T, body []byte, chunkSize int) ([]byte, bool) {
	held := &heldBody{size: int64(len(body)), chunks: slices.Collect(slices.Chunk(body, chunkSize))}
	option, ok := addOption(held.chunks)
	if !ok {
		return nil, false
	}
	edited, err := io.ReadAll(held.open(t.Context(), option))
	if want := held.size + option.growth(); err != nil || int64(len(edited)) != want {
		t.Fatalf("read %d bytes, want %d: %v", len(edited), want, err)
	}
	return edited, true
}

func TestAddOption(t *testing.T) {
	for body, want := range edits {
		for size := range len(body) {
			if got, ok := withOption(t, []byte(body), size+1); string(got) != want || ok != (want != "") {
				t.Errorf("%s in chunks of %d became %s, want %s", body, size+1, got, want)
			}
		}
	}
}

func FuzzAddOption(f *testing.F) {
	for body := range edits {
		f.Add([]byte(body), uint8(4))
	}
	f.Fuzz(func(t *testing.T, body []byte, chunkSize uint8) {
		edited, ok := withOption(t, body, int(chunkSize)+1)
		var before, after, options map[string]json.RawMessage
		if !ok || json.Unmarshal(body, &before) != nil {
			return
		}
		if json.Unmarshal(edited, &after) != nil || json.Unmarshal(after["stream_options"], &options) != nil ||
			string(options["include_usage"]) != "true" || string(before["stream"]) != "true" {
			t.Fatalf("%s became %s", body, edited)
		}
		for key, value := range before {
			if key != "stream_options" && string(after[key]) != string(value) {
				t.Fatalf("%s became %s", body, edited)
			}
		}
	})
}

func TestOnlyTheUsageEventIsHidden(t *testing.T) {
	kept := `data: {"choices":[],"prompt_filter_results":[],"usage":null}` + "\n\n: ping\n\n" +
		`data: {"choices":[{"delta":{"content":"\"usage\":{}"}}],"usage":{"completion_tokens":1}}` + "\n\n" +
		`data: {"choices":[{"delta":{"content":"` + strings.Repeat("long", maxHeld) + `"}}]}` + "\n\n" +
		`data: {"error":{},"usage":{}}` + "\n\n"
	const usage, end = "data:{\"usage\":{\"completion_tokens\":1},\ndata: \"choices\":[ ]}\n\n", "data: [DONE]\n"
	for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
		stream, want := strings.ReplaceAll(kept+usage+end, "\n", lineEnd), strings.ReplaceAll(kept+end, "\n", lineEnd)
		for _, size := range []int{1, 2, 3, 7, 100, 5000, len(stream)} {
			h, got := newUsageFilter(), []byte(nil)
			for piece := range slices.Chunk([]byte(stream), size) {
				got = append(got, h.filter(piece, false)...)
			}
			if got = append(got, h.filter(nil, true)...); string(got) != want {
				t.Errorf("%q in pieces of %d ends in %q", lineEnd, size, got[len(got)-80:])
			}
		}
	}
}

func filtered(pieces ...string) string {
	h, got := newUsageFilter(), []byte(nil)
	for i, piece := range pieces {
		got = append(got, h.filter([]byte(piece), i == len(pieces)-1)...)
	}
	return string(got)
}

func TestTheUsageEventIsHiddenWhole(t *testing.T) {
	const (
		word  = `data: {"choices":[{}]}` + "\n"
		usage = `data: {"choices":[],"usage":{"completion_tokens":1}}`
		done  = "data: [DONE]\n\n"
	)
	for name, c := range map[string]struct{ before, hidden, after string }{
		"an id after it":            {word + "id: 1\n\n", usage + "\nid: 2\n\n", "id: 3\n" + done},
		"other lines after it":      {word + "\n", usage + "\nevent: usage\n: note\nretry: 5\nid\ndata:\n\n", ": ping\n" + done},
		"other lines before it":     {word + "\n: ping\n", "id: 2\n: note\nevent: usage\n" + usage + "\n\n", done},
		"no blank line after it":    {word + "\n", usage + "\nid: 2\n", done},
		"no blank lines at all":     {word, usage + "\n", "data: [DONE]\n"},
		"another event's blank":     {word, usage + "\nid: 2\n", "\n" + done},
		"a second blank line":       {word + "\n", usage + "\n\n", "\n" + done},
		"twice":                     {word + "\n", usage + "\nid: 2\n\n" + usage + "\n\n", done},
		"no final newline":          {word + "\n", usage, ""},
		"a space and no newline":    {word + "\n", "id: 2\n" + usage + " ", ""},
		"an id with no newline":     {word + "\n", usage + "\nid: 2", ""},
		"an end with no newline":    {word + "\n", usage + "\n", "data: [DONE]"},
		"an error straight after":   {word + "\n", usage + "\n", `error: {"code":500}` + "\n\n"},
		"an error event after":      {word + "\n", usage + "\n", "event: error\ndata: {}\n\n"},
		"an error event with usage": {word + "\nevent: error\n" + usage + "\n\n", "", ""},
		"more on its line":          {word + "\n" + usage + word + "\n", "", ""},
		"a cut event":               {word + "\n" + `data: {"usage":{},"choi`, "", ""},
	} {
		for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
			stream, want := strings.ReplaceAll(c.before+c.hidden+c.after, "\n", lineEnd), strings.ReplaceAll(c.before+c.after, "\n", lineEnd)
			splits := [][]string{strings.Split(stream, "")}
			for i := range len(stream) + 1 {
				splits = append(splits, []string{stream[:i], stream[i:]})
			}
			for _, pieces := range splits {
				if got := filtered(pieces...); got != want {
					t.Errorf("%s: %q became %q, want %q", name, pieces, got, want)
					break
				}
			}
		}
	}
}

func FuzzUsageFilter(f *testing.F) {
	f.Add("id: 1\r\ndata: {\"usage\":{}}\r\nid: 2\r\n\r\ndata: [DONE]", uint8(20))
	f.Add(": ping\ndata: {\"choices\":\ndata: [{}]}\r\rerror: {}\n", uint8(9))
	f.Fuzz(func(t *testing.T, stream string, at uint8) {
		if len(stream) > maxHeld {
			t.Skip()
		}
		whole, i := filtered(stream), min(int(at), len(stream))
		if got := filtered(stream[:i], stream[i:]); got != whole {
			t.Errorf("%q became %q whole, and %q split at %d", stream, whole, got, i)
		}
		if !strings.Contains(stream, "usage") && !strings.Contains(stream, `\u`) && whole != stream {
			t.Errorf("%q has no usage, and became %q", stream, whole)
		}
	})
}

func TestWholeEventsAndPingsAreNotHeld(t *testing.T) {
	h := newUsageFilter()
	for _, piece := range []string{"data: {}\n\n", ": ping\n", "data: {}\r\n\r\n", "data: {}\n", "data: [DONE]\n"} {
		if got := h.filter([]byte(piece), false); string(got) != piece {
			t.Errorf("%q came out as %q", piece, got)
		}
	}
}
