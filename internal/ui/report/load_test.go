package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

func loadText(data *analysis.Dataset, text string, room budget) (Input, error) {
	return load(data, []string{"-"}, strings.NewReader(text), terminal.NewStatusLine(io.Discard), room)
}

// eachSecond returns records that start a second apart and take two, each of its own tenant.
func eachSecond(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, `{"id":"a","time":%q,"duration_s":2,"output_tokens":%d,"labels":{"user":"%d"}}`+"\n", at(i).Format("2006-01-02T15:04:05Z"), 10+i%7, i)
	}
	return text.String()
}

func TestOnlyRecordsThatBearOnTheWindowAreKept(t *testing.T) {
	text, window := eachSecond(5000), analysis.Options{Since: at(100), Until: at(200)}
	data, all := &analysis.Dataset{Expected: window}, new(analysis.Dataset)
	in, err := loadText(data, text+text, budget{})
	// Two end in the window, and those of the hour after it might have run beside one.
	if err != nil || in.Records != 5000 || in.Skipped.Duplicates != 5000 || data.Len() != 2+100+3600 {
		t.Fatalf("kept %d of %+v, %v", data.Len(), in, err)
	}
	if _, err := loadText(all, text, budget{}); err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(mustReport(t, data, window).Groups)
	if want, _ := json.Marshal(mustReport(t, all, window).Groups); !bytes.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAnEmptyWindowGivesTheSpanOfEveryRecord(t *testing.T) {
	for _, window := range []analysis.Options{{Since: at(500)}, {Since: at(10)}, {Until: at(-7200)}, {Until: at(-3595)}} {
		data := &analysis.Dataset{Expected: window}
		if _, err := loadText(data, eachSecond(10), budget{}); err != nil {
			t.Fatal(err)
		}
		_, err := data.Analyze(window)
		if empty, ok := errors.AsType[*analysis.EmptyWindowError](err); !ok || empty.Records != (analysis.Window{From: at(0), To: at(11)}) {
			t.Errorf("from %v until %v: got %v", window.Since, window.Until, err)
		}
	}
}

func TestAnInputThatCannotFitIsRefused(t *testing.T) {
	text, room := eachSecond(10_000), budget{8e6, "the test's limit"}
	_, err := loadText(new(analysis.Dataset), text, room)
	requireWords(t, fmt.Sprint(err), "too large: the test's limit leaves 8 MB", "allow more memory", "-since and -until")
	if _, err := loadText(&analysis.Dataset{Expected: analysis.Options{Since: at(9000)}}, text, room); err != nil {
		t.Errorf("with the advice taken: %v", err)
	}
}

func TestTooManySeriesAreRefused(t *testing.T) {
	data := &analysis.Dataset{By: []string{"user"}}
	_, err := loadText(data, eachSecond(maxSeries+10), budget{})
	requireWords(t, fmt.Sprint(err), "over 100,000 combinations", "fingerprint, user", "a label with fewer values")
	if data.Len() != maxSeries+1 {
		t.Errorf("refused after %d", data.Len())
	}
}

func TestDuplicatesAreSaid(t *testing.T) {
	var stdout, stderr strings.Builder
	text := eachSecond(3) + eachSecond(2)
	if err := Run(Config{Files: []string{"-"}, Stdin: strings.NewReader(text), Stdout: &stdout, Stderr: &stderr}); err != nil {
		t.Fatal(err)
	}
	requireWords(t, stdout.String(), "3 records; skipped 2 duplicate records")
	requireWords(t, stderr.String(), "skipped 2 duplicate records")
}

func TestJSONIsThatOfTheWholeReport(t *testing.T) {
	run := func() *Report {
		return mustReport(t, ramp(ramp(new(analysis.Dataset)), named("é")), analysis.Options{})
	}
	alone, compared, unpaired := run(), run(), run()
	alone.Note = "\n  \"groups\": null"
	compared.Compare(run(), nil)
	unpaired.Compare(mustReport(t, ramp(new(analysis.Dataset), named("other")), analysis.Options{}), nil)
	for _, r := range []*Report{alone, compared, unpaired} {
		var got strings.Builder
		want, _ := json.MarshalIndent(r, "", "  ")
		if err := r.Write(&got, JSON); err != nil || got.String() != string(want)+"\n" {
			t.Errorf("got %v and\n%s\nwant\n%s", err, &got, want)
		}
	}
}

func TestAGroupIsTheSameAmongMany(t *testing.T) {
	few, many := ramp(new(analysis.Dataset)), ramp(new(analysis.Dataset))
	for i := range 200 {
		hold(many, 1000+100*i, 1, 50, named(fmt.Sprint(i)))
	}
	want, r := mustReport(t, few, analysis.Options{}).Groups[0], mustReport(t, many, analysis.Options{Detailed: 1})
	if got := r.Groups[0]; len(got.ByConcurrency) == 0 || !reflect.DeepEqual(got.ByConcurrency, want.ByConcurrency) || *got.Concurrency != *want.Concurrency {
		t.Errorf("got %+v\nwant %+v", got.ByConcurrency, want.ByConcurrency)
	}
	if second := r.Groups[1]; second.ByConcurrency != nil || second.OutputTPS.P50 != 50 {
		t.Errorf("the second group has %+v and %+v", second.ByConcurrency, second.OutputTPS)
	}
}
