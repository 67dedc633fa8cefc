package report

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode/utf16"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
	"github.com/tpsproxy/tpsproxy/meter"
)

var lines = []string{
	`{"v":1,"time":"2026-03-01T12:00:00Z","upstream":"gpu","model":"é😀","outcome":"ok","streamed":true,"output_tokens":100,"duration_s":2,"output_tps":50}`,
	`{"v":1,"time":"2026-03-01T12:00:01Z","upstream":"gpu","model":"é😀","outcome":"ok","streamed":true,"output_tokens":300,"duration_s":4,"output_tps":75}`,
}

var plain = each(func(line string) string { return line + "\n" })

func each(rewrite func(string) string) string { return rewrite(lines[0]) + rewrite(lines[1]) }

func zipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

func asUTF16(order binary.AppendByteOrder, text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func indented(line string) string {
	var b bytes.Buffer
	_ = json.Indent(&b, []byte(line), "", "  ")
	return b.String() + "\n"
}

// longLine is more than the reader's buffer holds.
const longLine = 768 << 10

func read(text string) (*Report, error) { return readFrom(strings.NewReader(text)) }

func readFrom(stdin io.Reader) (*Report, error) {
	return fromFiles([]string{"-"}, stdin, analysis.Options{}, terminal.NewStatusLine(io.Discard))
}

func TestFilesAsPeopleHaveThem(t *testing.T) {
	const log = `{"level":"info","ts":"2026-03-01T12:00:00Z","msg":"listening","upstream":"gpu"}` + "\n"
	with := func(member string) string {
		return each(func(l string) string { return l[:len(l)-1] + "," + member + "}\n" })
	}
	for name, c := range map[string]struct {
		text           string
		other, damaged int
	}{
		"plain":               {text: plain},
		"no last newline":     {text: strings.TrimSpace(plain)},
		"CRLF, BOMs, blanks":  {text: each(func(l string) string { return "\ufeff" + l + "\r\n \r\n" })},
		"CR":                  {text: strings.ReplaceAll(plain, "\n", "\r")},
		"gzip":                {text: zipped(plain)},
		"gzips joined":        {text: each(func(l string) string { return zipped(l + "\n") })},
		"UTF-16":              {text: asUTF16(binary.LittleEndian, plain)},
		"UTF-16, big-endian":  {text: asUTF16(binary.BigEndian, plain)},
		"compose prefix":      {text: each(func(l string) string { return "\x1b[36mproxy-1  |\x1b[0m " + l + "\n" })},
		"CRI prefix":          {text: each(func(l string) string { return "2026-03-01T12:00:09.1Z stdout F " + l + "\n" })},
		"Docker's json-file":  {text: each(func(l string) string { return fmt.Sprintf(`{"log":%q,"time":"2027-01-01T00:00:00Z"}`+"\n", l+"\n") })},
		"jq's output":         {text: each(indented)},
		"an array":            {text: "[" + lines[0] + "," + lines[1] + "]"},
		"an indented array":   {text: indented("[" + lines[0] + "," + lines[1] + "]")},
		"unknown fields":      {text: with(`"new":{"output_tokens":[1,"}"]},"ttft_s":null`)},
		"a very long field":   {text: with(`"new":"` + strings.Repeat("x", longLine) + `"`)},
		"other time zones":    {text: strings.ReplaceAll(strings.ReplaceAll(plain, "T12:", " 14:"), `Z"`, `+02:00"`)},
		"a Markdown fence":    {text: "```json\n" + plain + "```\n", other: 2},
		"a trailing comma":    {text: plain + `{"v":1,"duration_s":1,}`, damaged: 1},
		"numbers as text":     {text: plain + `{"v":"1","duration_s":"1"}`, damaged: 1},
		"logs":                {text: log + "panic: {oops\n" + plain + `{"v":2,"msg":"another program's"}` + "\n", other: 3},
		"a log with a brace":  {text: "config {\n" + plain, other: 1},
		"a cut last line":     {text: plain + lines[0][:60], damaged: 1},
		"a cut in a number":   {text: plain + lines[0][:len(lines[0])-2], damaged: 1},
		"a restart mid-line":  {text: lines[0][:40] + plain, damaged: 1},
		"a cut gzip":          {text: zipped(plain)[:len(zipped(plain))-4], damaged: 1},
		"impossible values":   {text: plain + `{"output_tokens":-1}` + "\n" + `{"duration_s":NaN}` + "\n" + `{"output_tps":"9"}`, damaged: 3},
		"unusable times":      {text: plain + `{"time":"01/03/2026","ttft_s":1}` + "\n" + `{"time":"9999-12-31","ttft_s":1}`, damaged: 2},
		"a huge line of junk": {text: strings.Repeat("x", longLine) + "\n" + plain, other: 1},
	} {
		r, err := read(c.text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		g := r.Groups[0]
		got := fmt.Sprintf("%d of %s from %s, aggregate %v, P50 %v", r.Records, g.Model, g.From.Format(time.RFC3339Nano), *g.AggregateTPS, g.OutputTPS.P50)
		if want := "2 of é😀 from 2026-03-01T12:00:00Z, aggregate 80, P50 62.5"; got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
		if r.Skipped.Other != c.other || r.Skipped.Damaged != c.damaged {
			t.Errorf("%s: skipped %+v, want %d other and %d damaged", name, r.Skipped, c.other, c.damaged)
		}
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "no usable record: the input is empty",
		"model,tokens\nx,1\n":          "no usable record: skipped 2 lines",
		"\n" + `{"output_tps":"fast"}`: `standard input:2: output_tps is the text "fast", not a number`,
		plain + `{"v":2,"renamed":1}`:  "reading standard input: line 3: the record is of version 2",
		"\x28\xb5\x2f\xfd....":         "zstd",
		"\x1f\x8b" + plain:             "gzip: invalid header",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	broken := errors.New("the disk is gone")
	if _, err := readFrom(io.MultiReader(strings.NewReader(plain), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

// The parser reads only some fields, so it is held to the records themselves.
func TestAFileGivesWhatTheRecordsThemselvesGive(t *testing.T) {
	var direct analysis.Dataset
	var file bytes.Buffer
	for _, r := range []meter.Record{
		{
			V: 1, Time: epoch, Instance: "a", Upstream: "gpu", Model: "m", Outcome: meter.OutcomeOK, Streamed: true, Retry: new(1),
			InputTokens: new(900), CachedTokens: new(300), OutputTokens: new(41), TokenSource: meter.TokensEstimated,
			TTFTSeconds: new(0.4), DurationSeconds: 2.4, OutputTPS: new(20.0), RateSource: meter.RateEngine, NoRate: meter.NoRateBurst,
			DecodeTPS: new(20.5), PromptTPS: new(1500.0), PromptRateSource: meter.PromptRateTTFT, Concurrency: new(3.0),
			TargetTPS: 30, TargetTTFTSeconds: 0.3,
		},
		{V: 1, Time: epoch, Instance: "b", Upstream: "gpu", Model: "m", Status: 502, DurationSeconds: 9, LoadSeconds: new(4.0), TTFTVerdict: meter.Missed},
		{V: 1, Time: epoch, Model: "e", Endpoint: "embeddings", Outcome: meter.OutcomeOK, InputTokens: new(8), DurationSeconds: 0.1},
	} {
		direct.Add(&r)
		if err := json.NewEncoder(&file).Encode(r); err != nil {
			t.Fatal(err)
		}
	}
	got, err := read(file.String())
	if err != nil {
		t.Fatal(err)
	}
	want := mustReport(t, &direct, analysis.Options{})
	for _, f := range []Format{JSON, HTML} {
		if got, want := written(t, got, f), written(t, want, f); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

func FuzzAnyFileGivesAReportOrAnError(f *testing.F) {
	for _, seed := range []string{plain, each(indented), zipped(plain), `{"log":"{\"ttft_s\":0}"}`, `{"duration_s":0,"output_tps":0}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := read(text)
		if err != nil {
			return
		}
		if out := written(t, r, Text) + written(t, r, JSON); strings.ContainsAny(out, "\x1b\u009b\r") {
			t.Errorf("a control character got through: %q", out)
		}
	})
}

func BenchmarkReadAndReport(b *testing.B) {
	text := strings.Repeat(plain, 5000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		if _, err := read(text); err != nil {
			b.Fatal(err)
		}
	}
}

func TestProgressShowsOnlyOnLargeInputAndIsCleared(t *testing.T) {
	shown := func(paths ...string) string {
		var screen strings.Builder
		if _, err := fromFiles(paths, strings.NewReader(plain), analysis.Options{}, &terminal.StatusLine{Out: &screen}); err != nil {
			t.Fatal(err)
		}
		return screen.String()
	}
	if got := shown("-"); got != "" {
		t.Errorf("for a small input: %q", got)
	}
	large := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(large, []byte(strings.Repeat(strings.Repeat(" ", 1023)+"\n", progressEvery/1024*3/2)), 0o600); err != nil {
		t.Fatal(err)
	}
	const erase = "\r\x1b[K"
	want := erase + "2 records: reading " + large + ", 66%" + erase + "2 records: working out the figures" + erase
	if got := shown("-", large); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
