package report

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

// stream is a record that meets the default targets, unless more overrides its fields.
func stream(more string, args ...any) string {
	return `{"time":"2026-03-01T12:00:00Z","duration_s":10,"output_tokens":100,"output_tps":50,"ttft_s":0.2,` + fmt.Sprintf(more, args...) + "}\n"
}

func slowedBy(culprit string, args ...any) string {
	return stream(`"output_tps":5,"slow_cause":"prefill","slowed_by":{%s}`, fmt.Sprintf(culprit, args...))
}

func reportOn(t *testing.T, text string, o analysis.Options) *Report {
	t.Helper()
	r, err := fromFiles([]string{"-"}, strings.NewReader(text), o, terminal.NewStatusLine(io.Discard))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func requireCauses(t *testing.T, r *Report, slow, wait map[string]int) {
	t.Helper()
	var got struct {
		Groups []struct{ Causes map[string]map[string]int }
	}
	if err := json.Unmarshal([]byte(written(t, r, JSON)), &got); err != nil {
		t.Fatal(err)
	}
	if c := got.Groups[0].Causes; len(c) != 2 || c["slow"] == nil || c["wait"] == nil || !maps.Equal(c["slow"], slow) || !maps.Equal(c["wait"], wait) {
		t.Errorf("the causes are %v, want slow %v and wait %v", c, slow, wait)
	}
}

func TestTheReportSaysWhoseReadingFrozeTheStreams(t *testing.T) {
	text := stream(`"id":"fine"`) + strings.Repeat(stream(`"output_tps":9,"slow_cause":"unknown"`), 2)
	for i := range 24 {
		text += stream(`"id":"victim-%d","request_id":"r%[1]d","output_tps":%v,"max_gap_s":4,"slow_cause":"prefill",`+
			`"slowed_by":{"id":"long-%[1]d","labels":{"tenant":"batch"},"input_tokens":%[3]d}`, i, 8-float64(i)/4, 1790+i)
	}
	r := reportOn(t, text, analysis.Options{})
	requireCauses(t, r, map[string]int{"prefill": 24, "unknown": 2}, nil)
	for _, f := range []Format{Text, HTML} {
		out := written(t, r, f)
		requireWords(t, out, "Why requests missed",
			"24 of 26 slow streams stood still while prompts of about 1,800 tokens from tenant batch were being read.",
			"victim-23 (request_id r23): 2.25 tokens/s, longest gap 4 s, slowed by long-23", "victim-22", "victim-21",
			"2 of 26 slow streams missed for a reason that the proxy could not tell.", "the request of 2026-03-01 12:00:00 UTC: 9.00 tokens/s")
		if strings.Contains(out, "victim-20") || strings.Index(out, "victim-23") > strings.Index(out, "victim-22") {
			t.Errorf("as %s, the worst are not the three slowest in order:\n%s", f, out)
		}
	}
}

func TestEveryCauseHasASentenceOfItsOwn(t *testing.T) {
	var text string
	slow, wait := map[string]int{"other": 1}, map[string]int{"other": 1}
	for _, cause := range slo.SlowCauses {
		text, slow[cause] = text+stream(`"output_tps":5,"slow_cause":%q`, cause), 1
	}
	for _, cause := range slo.WaitCauses {
		text, wait[cause] = text+stream(`"ttft_s":5,"wait_cause":%q`, cause), 1
	}
	r := reportOn(t, text+stream(`"output_tps":5,"ttft_s":5,"slow_cause":"newer","wait_cause":"prefill"`), analysis.Options{})
	requireCauses(t, r, slow, wait)
	seen := map[string]bool{}
	for _, reason := range explain(r.Groups[0].Causes).Reasons {
		sentence := reason.Sentences[0]
		if seen[sentence] || strings.Contains(sentence, "does not know") != (reason.Label == "other") {
			t.Errorf("%s reads %q", reason.Label, sentence)
		}
		seen[sentence] = true
	}
}

func TestCulpritsAreDescribedOnlyAsFarAsTheyAreKnown(t *testing.T) {
	const batch, estimate = `"labels":{"tenant":"batch"}`, `"input_tokens":940,"input_token_source":"estimate"`
	var many string
	for tenant := range 5 {
		many += strings.Repeat(slowedBy(`"labels":{"tenant":"t%d"}`, tenant), 5-tenant)
	}
	for name, c := range map[string]struct{ records, want string }{
		"no culprit": {stream(`"output_tps":5,"slow_cause":"prefill"`), "1 of 1 slow stream stood still while other requests' prompts were being read"},
		"no labels":  {slowedBy(`"input_tokens":12345`), "other requests' prompts of about 12,000 tokens were"},
		"two labels": {slowedBy(`"labels":{"tenant":"batch","app":"etl","team":""}`), "prompts from app etl, tenant batch were"},
		"estimated":  {slowedBy(batch + "," + estimate), "about 940 tokens (estimated) from tenant batch"},
		"partly":     {slowedBy(estimate) + slowedBy(`"input_tokens":1060`), "2 of 2 slow streams stood still while other requests' prompts of about 1,000 tokens (partly estimated)"},
		"wide sizes": {slowedBy(`"input_tokens":500`) + slowedBy(`"input_tokens":9000`), "about 500 to 9,000 tokens"},
		"few sizes":  {slowedBy(batch) + slowedBy(batch+`,"input_tokens":9000`), "2 of 2 slow streams stood still while prompts from tenant batch"},
		"then none":  {slowedBy(batch) + slowedBy(""), "1 of 2 slow streams stood still while other requests' prompts were"},
		"unstreamed": {stream(`"streamed":false,"output_tps":5,"slow_cause":"prefill"`), "1 of 1 slow request stood"},
		"many":       {many, "from tenant t2 were being read. 3 of 15 slow streams stood still while prompts from other senders"},
	} {
		t.Run(name, func(t *testing.T) {
			requireWords(t, written(t, reportOn(t, c.records, analysis.Options{}), Text), c.want)
		})
	}
}

func TestCausesFollowTheTargetsOfTheReport(t *testing.T) {
	text := stream(`"output_tps":5`) + // from before there were causes
		stream(`"output_tps":8,"slow_cause":"engine"`) +
		stream(`"output_tps":15`) +
		stream(`"output_tps":15,"max_gap_s":3,"target_gap_s":1,"slow_cause":"paused"`) +
		stream(`"ttft_s":3,"wait_cause":"queue"`) +
		`{"id":"left","duration_s":10,"streamed":true,"outcome":"client_abort","slo_ttft":"missed","wait_cause":"engine"}`

	r := reportOn(t, text, analysis.Options{})
	requireCauses(t, r, map[string]int{"not_recorded": 1, "engine": 1, "paused": 1}, map[string]int{"queue": 1, "engine": 1})
	requireWords(t, written(t, r, Text), "1 of 3 slow streams came with no cause in the record", "left: no token in 10 s")

	// The cause of a missed gap does not explain a speed that the proxy found good.
	r = reportOn(t, text, analysis.Options{TargetTPS: 20, TargetGap: 5 * time.Second})
	requireCauses(t, r, map[string]int{"not_recorded": 1, "engine": 1, "stricter_target": 2}, map[string]int{"queue": 1, "engine": 1})
	requireWords(t, written(t, r, Text), "2 of 4 slow streams missed only a target given to this report")

	r = reportOn(t, text, analysis.Options{TargetTPS: 1, TargetGap: time.Minute, TargetTTFT: time.Minute})
	requireCauses(t, r, nil, nil)
	requireWords(t, written(t, r, Text), "Left out: 4 recorded causes")
}

func TestWithNoMissThereIsNothingToExplain(t *testing.T) {
	r := reportOn(t, stream(`"max_gap_s":9`), analysis.Options{})
	requireCauses(t, r, nil, nil)
	if out := written(t, r, Text) + written(t, r, HTML); strings.Contains(out, "Why requests missed") || strings.Contains(out, "stood still") {
		t.Errorf("got %s", out)
	}
}

func TestAMissedGapIsNoGoodput(t *testing.T) {
	text := stream(`"max_gap_s":3,"target_gap_s":1`) + stream(`"max_gap_s":1,"target_gap_s":1`) + stream(`"max_gap_s":3`)
	r := reportOn(t, text, analysis.Options{})
	requireWords(t, written(t, r, Text), "Gap 1 of 2 (50%) stood still for over 1 s", "20.0 output tokens/s in replies that met all three targets")
	requireWords(t, written(t, r, JSON), `"target_gap_s": 1,`, `"slo_gap": { "judged": 2, "missed": 1 }`, `"slow": { "requests": 1,`)

	r = reportOn(t, text, analysis.Options{TargetGap: 500 * time.Millisecond})
	requireWords(t, written(t, r, Text), "Gap 3 of 3 (100%) stood still for over 500 ms", "Goodput 0 output")
	requireWords(t, written(t, reportOn(t, stream(`"v":1`), analysis.Options{TargetGap: time.Second}), Text), "Gap not judged")
}

func TestTheWorstAreThoseOfTheWindow(t *testing.T) {
	// Far more requests than ids are kept for miss by more, before the window.
	text := strings.Repeat(stream(`"output_tps":1,"slow_cause":"engine"`), 10_000) +
		stream(`"id":"inside","time":"2026-03-01T12:01:00Z","output_tps":9,"slow_cause":"engine"`)
	r := reportOn(t, text, analysis.Options{Since: at(30)})
	requireCauses(t, r, map[string]int{"engine": 1}, nil)
	requireWords(t, written(t, r, Text), "Worst: inside: 9.00 tokens/s")

	// Where a warm-up ends is not known while the records are read.
	requireWords(t, written(t, reportOn(t, text, analysis.Options{Warmup: time.Second}), Text), "Worst: the request of 2026-03-01 12:01:00 UTC: 9.00")
}

func TestIDsAndLabelsStayText(t *testing.T) {
	const name = `"<img src=x>\u001b[2J\u009b\u202e\r"`
	r := reportOn(t, stream(`"id":%s,"request_id":%[1]s,"output_tps":5,"slow_cause":"prefill","slowed_by":{"id":%[1]s,"request_id":%[1]s,"labels":{%[1]s:%[1]s}}`, name),
		analysis.Options{})
	for _, f := range []Format{Text, HTML} {
		out := written(t, r, f)
		if strings.ContainsAny(out, "\x1b\u009b\u202e\r") || f == HTML && strings.Contains(out, "<img") || strings.Count(out, `\x1b[2J\u009b\u202e\r`) != 6 {
			t.Errorf("as %s: %q", f, out)
		}
	}
}

func TestAnImpossibleCulpritIsDamage(t *testing.T) {
	for more, want := range map[string]string{
		`"slowed_by":"batch"`:             "slowed_by is not an object",
		`"slowed_by":{"labels":["a"]}`:    "slowed_by.labels is not an object",
		`"slowed_by":{"input_tokens":-1}`: "slowed_by.input_tokens is -1, not a count",
		`"max_gap_s":"long"`:              `max_gap_s is the text "long"`,
	} {
		r := reportOn(t, stream(`"id":7,"slowed_by":null`)+stream("%s", more), analysis.Options{})
		if r.Records != 1 || !strings.Contains(r.Skipped.FirstDamage, want) {
			t.Errorf("%s: %d records, and skipped %+v", more, r.Records, r.Skipped)
		}
	}
}
