package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// spell is so many records, one every 10 s from an hour of 1 March 2026, with these members.
func spell(hour, n int, members string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, `{"v":1,"time":%q,"upstream":"gpu",%s}`+"\n", time.Date(2026, 3, 1, hour, 0, 10*i, 0, time.UTC).Format(time.RFC3339), members)
	}
	return b.String()
}

func served(speed float64, concurrency int, build string) string {
	return fmt.Sprintf(`"model":"m","outcome":"ok","streamed":true,"input_tokens":500,"output_tokens":100,"ttft_s":0.2,"duration_s":2,`+
		`"output_tps":%v,"concurrency":%d,"system_fingerprint":%q`, speed, concurrency, build)
}

func TestTheRunIsNotItsOwnBaseline(t *testing.T) {
	file := reportFile(t, spell(10, 20, served(50, 1, ""))+spell(12, 60, served(6, 1, "")))
	status, text, _ := tryReport("-baseline", file, "-since", "2026-03-01 11:00", "-max-regression", "50%", file)
	requireSaid(t, text, "Speed P50, tokens/s 50.0 6.00 regressed -88.0%", "leaves out 60 of its records")
	if status != 1 {
		t.Errorf("status %d", status)
	}
	requireSaid(t, mustReport(t, "-baseline", file, "-since", "2026-03-01 11:00", "-until", "2026-03-01 12:02", file),
		"Speed P50, tokens/s 50.0 6.00 -88.0%", "leaves out 12 of its records, which are this run's own, and the 48 after them")
	requireSaid(t, mustReport(t, "-baseline", file, file), "which hides any change")
	if status, _, complaint := tryReport("-baseline", file, "-since", "2026-03-01", file); status != 1 || !strings.Contains(complaint, "no record from outside") {
		t.Errorf("with nothing before the window: status %d, %s", status, complaint)
	}
}

func TestRequestsThatWereNotServedLeadAndRegress(t *testing.T) {
	good := spell(12, 20, served(50, 1, ""))
	for name, c := range map[string]struct{ members, problem string }{
		"hung":                 {`"model":"m","outcome":"client_abort","duration_s":60`, "10 hung or waited until given up"},
		"hung, of no model":    {`"model":"unknown","outcome":"client_abort","duration_s":60`, "10 hung or waited until given up"},
		"hung until a restart": {`"model":"m","outcome":"shutdown","duration_s":60`, "10 hung or waited until given up"},
		"froze":                {served(50, 1, "") + `,"outcome":"client_abort","max_gap_s":60`, "10 hung or waited until given up"},
		"502":                  {`"model":"m","outcome":"upstream_error","status":502,"duration_s":0.01`, "10 failed (10 upstream_error)"},
		"502, of no model":     {`"model":"unknown","outcome":"upstream_error","status":502,"duration_s":0.01`, "10 failed (10 upstream_error)"},
	} {
		t.Run(name, func(t *testing.T) {
			run := reportFile(t, good+spell(13, 10, c.members))
			requireSaid(t, mustReport(t, run), "30 records Problem: The upstream gpu did not serve 10 of 30 requests (33.3%): "+c.problem)
			if page := mustReport(t, "-format", "html", run); !strings.Contains(page, `class="card problem"`) || strings.Contains(page, `<b class="good"`) {
				t.Error("the page has no problem, or has a green figure")
			}
			status, text, complaint := tryReport("-baseline", reportFile(t, good), "-max-regression", "5%", run)
			requireSaid(t, text, "served fell from 100% to 66.7%")
			if status != 1 || !strings.Contains(complaint, "served_share") {
				t.Errorf("status %d, %s", status, complaint)
			}
		})
	}
	stopped := spell(13, 10, served(50, 1, "")+`,"outcome":"client_abort","max_gap_s":0.1`)
	rare := spell(14, 100, served(50, 1, "")) + spell(15, 1, `"model":"m","status":502,"duration_s":0.01`)
	if text := mustReport(t, reportFile(t, good+stopped+rare)); strings.Contains(text, "Problem") || strings.Contains(text, "Not served") {
		t.Errorf("readers who stopped a reply, and one failure in 131, lead the report:\n%s", text)
	}
}

func TestTheGateLetsNoWorseRunPass(t *testing.T) {
	const (
		nameless   = `"model":"unknown","outcome":"upstream_error","status":502,"duration_s":0.01`
		unstreamed = `"model":"m","outcome":"ok","streamed":false,"output_tokens":100,"duration_s":`
		embedding  = `"model":"m","endpoint":"embeddings","outcome":"ok","input_tokens":100,"duration_s":`
	)
	named := func(model string, speed float64) string { return served(speed, 1, "") + `,"model":"` + model + `"` }
	small := named("small", 50) + `,"upstream":"cpu"`
	for name, c := range map[string]struct{ before, after, complaint string }{
		"failures of no model in both": {
			spell(10, 200, served(50, 1, "")) + spell(11, 1, nameless), spell(12, 100, served(50, 1, "")) + spell(13, 100, nameless),
			"served_share of all models went from 99.5% to 50%",
		},
		"a new name beside failures": {
			spell(10, 40, named("q8", 50)) + spell(11, 1, nameless), spell(12, 40, named("q4", 12)) + spell(13, 1, nameless),
			"output_tps.p50 of q4 went from 50.0 to 12.0",
		},
		"a new name beside another upstream": {
			spell(10, 40, named("v1", 50)) + spell(11, 40, small), spell(12, 40, named("v2", 12)) + spell(13, 40, small),
			"output_tps.p50 of v2 went from 50.0 to 12.0",
		},
		"only failures in common": {spell(10, 5, nameless), spell(12, 5, nameless), "nothing could be compared"},
		"unstreamed":              {spell(10, 20, unstreamed+"2"), spell(12, 20, unstreamed+"8"), "e2e_tps.p50 of m went from 50.0 to 12.5"},
		"embeddings":              {spell(10, 20, embedding+"1"), spell(12, 20, embedding+"3"), "duration_s.p50 of m went from 1 s to 3 s"},
		"gaps": {
			spell(10, 20, served(50, 1, "")+`,"target_gap_s":1,"max_gap_s":0.1`), spell(12, 20, served(50, 1, "")+`,"target_gap_s":1,"max_gap_s":1.5`),
			"gap_met_share of m went from 100% to 0%",
		},
	} {
		status, _, complaint := tryReport("-baseline", reportFile(t, c.before), "-max-regression", "5%", reportFile(t, c.after))
		if status != 1 || !strings.Contains(complaint, c.complaint) {
			t.Errorf("%s: status %d, %s", name, status, complaint)
		}
	}
	cold := reportFile(t, spell(12, 20, served(50, 1, ""))+spell(13, 60, served(50, 1, "")+`,"load_s":1`))
	requireSaid(t, mustReport(t, "-baseline", reportFile(t, spell(10, 20, served(50, 1, ""))), cold), "Cold starts rose from 0% to 75% of requests")
}

func TestSplitAtAnUpgrade(t *testing.T) {
	// The new build is 10% slower at any load, and has the lighter traffic.
	file := reportFile(t, spell(10, 20, served(100, 1, "b1"))+spell(11, 60, served(40, 8, "b1"))+
		spell(13, 60, served(90, 1, "b2"))+spell(14, 20, served(36, 8, "b2")))
	requireSaid(t, mustReport(t, file), "The system_fingerprint changed from b1 to b2 at 2026-03-01 13:00:00 UTC", "add -split-at 2026-03-01T13:00:00Z")

	status, text, complaint := tryReport("-split-at", "2026-03-01T13:00:00Z", "-max-regression", "15%", file)
	requireSaid(t, text, "160 records; those before 2026-03-01 13:00:00 UTC are the baseline", "Speed P50, tokens/s 40.0 90.0 +125.0%",
		"Like for like, speed fell by 10.0%", "TTFT changed by +0.0%, which is within noise", "1 60 -10.0% +0.0% (noise)", "5-16 20 -10.0%",
		"The system_fingerprint changed from b1 to b2.")
	if status != 0 {
		t.Errorf("status %d, %s", status, complaint)
	}
	if status, _, complaint := tryReport("-split-at", "2026-03-01T13:00:00Z", "-max-regression", "5%", file); status != 1 ||
		!strings.Contains(complaint, "output_tps of m changed by -10.0% like for like") {
		t.Errorf("status %d, %s", status, complaint)
	}
	rows := csvRows(t, mustReport(t, "-split-at", "2026-03-01 12:00", "-since", "2026-03-01 11:00", "-format", "csv", file))
	if len(rows) != 2 || rows[0]["run"] != "baseline" || rows[0]["requests"] != "60" || rows[1]["run"] != "current" || rows[1]["requests"] != "80" {
		t.Errorf("got %v", rows)
	}
}

func TestSuggestedTargetsCanBePasted(t *testing.T) {
	requireSaid(t, mustReport(t, reportFile(t, spell(10, 50, served(1500, 1, "")))),
		"TPSPROXY_TARGET_TPS=1200 TPSPROXY_TARGET_TTFT=300ms from 50 healthy requests: 80% of P5 speed")
}
