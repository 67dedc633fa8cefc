package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// reportRecords is ten requests in a row, each of 100 tokens in 2 s.
func reportRecords(speed float64) string {
	var b strings.Builder
	for i := range 10 {
		fmt.Fprintf(&b, `{"v":1,"time":"2026-03-01T12:00:%02dZ","model":"m","output_tokens":100,"ttft_s":0.3,"duration_s":2,"output_tps":%v}`+"\n", 2*i, speed)
	}
	return b.String()
}

func reportFile(t *testing.T, text string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "records.jsonl")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func tryReport(args ...string) (status int, stdout, stderr string) {
	var out, complaints strings.Builder
	status = run(append([]string{"report"}, args...), &process{stdout: &out, stderr: &complaints})
	return status, out.String(), complaints.String()
}

func mustReport(t *testing.T, args ...string) string {
	t.Helper()
	status, stdout, stderr := tryReport(args...)
	if status != 0 {
		t.Fatalf("%q: status %d, %s", args, status, stderr)
	}
	return stdout
}

// requireSaid ignores how the text is spaced and wrapped.
func requireSaid(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

func TestReportCommand(t *testing.T) {
	fast, slow := reportFile(t, reportRecords(50)), reportFile(t, "starting\n"+reportRecords(40))
	for _, c := range []struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		{nil, 0, "60.0 tokens/s per request", ""},
		{[]string{"-h"}, 0, "-max-regression percentage", ""},
		{[]string{fast, "-", "-format", "json"}, 0, `"requests": 20`, ""},
		{[]string{"-format=html", "-note", "a & b", "--", fast}, 0, "a &amp; b", ""},
		{[]string{slow}, 0, "skipped 1 line", "skipped 1 line"},
		{[]string{"-target-tps", "70", "-target-ttft", "250ms"}, 0, "(100%) missed 70 tokens/s\n  TTFT          10 of 10 (100%) missed 250 ms", ""},
		{[]string{"-target-gap", "1s", reportFile(t, `{"ttft_s":1,"max_gap_s":2}`)}, 0, "1 of 1 (100%) stood still for over 1 s", ""},
		{[]string{"-since", "2026-03-01 13:00:04+01:00", "-until", "2026-03-01T12:00:12Z", "-warmup", "2s"}, 0, "3: 3 ok", ""},
		{[]string{"-memory-gb-per-s", "1000", "-model-gb", "5"}, 0, "200 tokens/s per stream by memory bandwidth; P50 reached 30%", ""},
		{[]string{"-baseline", fast, slow}, 0, "-20.0%", "skipped"},
		{[]string{"-baseline", fast, "-max-regression", "25", slow}, 0, "-20.0%", "skipped"},
		{[]string{"-baseline", fast, "-max-regression", "5%", slow}, 1, "regressed -20.0%", "a regression of over 5%"},
		{[]string{"-baseline", fast, "-since", "2026-03-01T12:00:10Z"}, 0, "-50.0%", ""},

		{[]string{fast + "\x1b"}, 1, "", `records.jsonl\x1b: `},
		{[]string{filepath.Dir(fast)}, 1, "", "reading " + filepath.Dir(fast)},
		{[]string{"-baseline", reportFile(t, "")}, 1, "", "the baseline: no usable record"},
		{[]string{"-until", "2020-01-01"}, 1, "", "the records run from 2026-03-01T12:00:00Z"},
		{[]string{"-since", "2026-03-02", "-warmup", "2s"}, 1, "", "no usable record in the window"},
		{[]string{"-since", "1h", "-warmup", "30s", "-baseline", fast, "-max-regression", "5%"}, 1, "", "no usable record in the window"},
		{[]string{"-split-at", "2026-01-01"}, 1, "", "before the split: no usable record in the window: the records run from"},
		{[]string{"-split-at", "1h"}, 1, "", "after the split: no usable record"},
		{[]string{"-by", "tenant"}, 1, "", "TPSPROXY_LABEL_HEADERS"},
		{[]string{"-by", "tenat", reportFile(t, usageRecords)}, 1, "", `no record has the label "tenat"; there are app, tenant`},
		{[]string{"-by", "a,b", "-by", "c"}, 2, "", "at most 2 labels"},
		{[]string{"-price", "input=1"}, 2, "", `"input" is not in, cached or out`},
		{[]string{"-price", "in=0,2"}, 2, "", "in=0.2"},
		{[]string{"-price", "in=$1"}, 2, "", "with no currency"},
		{[]string{"-price", "in=-1"}, 2, "", "from 0 up"},
		{[]string{"-price", "in=1,in=2"}, 2, "", "two prices"},
		{[]string{"-split-at", "1h", "-baseline", fast}, 2, "", "use one"},
		{[]string{"-split-at", "2h", "-since", "1h"}, 2, "", "must be after -since"},
		{[]string{"-format", "xml"}, 2, "", "text, json, csv and html"},
		{[]string{"-target-tps", "NaN"}, 2, "", "a number above zero"},
		{[]string{"-target-gap", "0"}, 2, "", "such as 500ms"},
		{[]string{"-warmup", "5"}, 2, "", "such as 500ms"},
		{[]string{"-since", "03/01/2026"}, 2, "", "a time such as"},
		{[]string{"-since", "1h", "-until", "2h"}, 2, "", "-since must be before -until"},
		{[]string{"-model-gb", "5"}, 2, "", "needs both"},
		{[]string{"-max-regression", "5%"}, 2, "", "needs -baseline"},
		{[]string{"-baseline", fast, "-max-regression", "0.1"}, 2, "", "write 10% or 0.1%"},
		{[]string{"-baseline", "-"}, 2, "", "cannot both be standard input"},
	} {
		var stdout, stderr strings.Builder
		status := run(append([]string{"report"}, c.args...), &process{stdin: strings.NewReader(reportRecords(60)), stdout: &stdout, stderr: &stderr})
		has := func(got, want string) bool { return strings.Contains(got, want) && (want != "" || got == "") }
		if status != c.status || !has(stdout.String(), c.stdout) || !has(stderr.String(), c.stderr) {
			t.Errorf("%q: want status %d, %q and %q; got %d\n%s\n%s", c.args, c.status, c.stdout, c.stderr, status, &stdout, &stderr)
		}
	}
}
