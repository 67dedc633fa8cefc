package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

// csvRows returns each row by the names of its columns.
func csvRows(t *testing.T, text string) (rows []map[string]string) {
	t.Helper()
	lines, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range lines[1:] {
		row := map[string]string{}
		for i, name := range lines[0] {
			row[name] = line[i]
		}
		rows = append(rows, row)
	}
	return rows
}

func TestAWeeksBillFromOverlappingExports(t *testing.T) {
	// The bill is kept in whole hundred-millionths, at 20, 2 and 60 a token.
	type bill struct{ requests, input, cached, output, cost, estimatedCost int64 }
	want := map[string]*bill{"search": {}, "batch": {}, "": {}}
	random, now := rand.New(rand.NewPCG(1, 2)), time.Now()
	var lines []string
	for i := range 3000 {
		age := time.Duration(i)*5*time.Minute + 150*time.Second
		tenant, input, output := []string{"search", "batch", ""}[random.IntN(3)], 1+random.Int64N(200_000), random.Int64N(4000)
		cached, source := random.Int64N(input), []string{"usage", "usage", "estimate"}[random.IntN(3)]
		lines = append(lines, fmt.Sprintf(`{"v":1,"time":%q,"id":"chatcmpl-%d","model":"m","labels":{"tenant":%q},"outcome":"ok","duration_s":2,`+
			`"input_tokens":%d,"cached_tokens":%d,"output_tokens":%d,"token_source":%q}`+"\n",
			now.Add(-age).Format(time.RFC3339), i%1000, tenant, input, cached, output, source))
		if b := want[tenant]; age < 7*24*time.Hour {
			*b = bill{b.requests + 1, b.input + input, b.cached + cached, b.output + output, b.cost + 20*(input-cached) + 2*cached + 60*output, b.estimatedCost}
			if source == "estimate" {
				b.estimatedCost += 60 * output
			}
		}
	}
	first, second := reportFile(t, strings.Join(lines[:1500], "")), reportFile(t, strings.Join(lines[1000:], ""))
	rows := csvRows(t, mustReport(t, "-by", "tenant", "-since", "7d", "-price", "in=0.2,cached=0.02,out=0.6", "-format", "csv", first, second))
	if len(rows) != len(want) {
		t.Fatalf("%d rows", len(rows))
	}
	for _, row := range rows {
		b := want[row["tenant"]]
		for column, value := range map[string]float64{
			"requests": float64(b.requests), "input_tokens_total": float64(b.input), "cached_tokens_total": float64(b.cached),
			"output_tokens_total": float64(b.output), "cost": float64(b.cost) / 1e8,
		} {
			if got := row[column]; got != strconv.FormatFloat(value, 'f', -1, 64) {
				t.Errorf("%s of %q is %s, want %v", column, row["tenant"], got, value)
			}
		}
		share, _ := strconv.ParseFloat(row["estimated_cost_share"], 64)
		if want := float64(b.estimatedCost) / float64(b.cost); math.Abs(share/want-1) > 1e-5 {
			t.Errorf("the estimated share of %q is %v, want %v", row["tenant"], share, want)
		}
	}
}

const usageRecords = `{"model":"a","labels":{"tenant":"x","app":"p"},"input_tokens":3000000,"cached_tokens":1000000,"output_tokens":500000}
{"model":"b","labels":{"tenant":"x","app":"q"},"input_tokens":1000000,"input_token_source":"estimate","output_tokens":0}
{"model":"a","labels":{"tenant":"y"},"output_tokens":250000}
`

func TestUsageInEachFormat(t *testing.T) {
	file := reportFile(t, usageRecords)
	requireSaid(t, mustReport(t, file, "-by", "tenant", "-price", "in=1,cached=0.5,out=4"),
		"x a 1 3,000,000 1,000,000 500,000 0% 4.500 x b 1 1,000,000 0 0 100% 1.000 x all models 2 4,000,000 1,000,000 500,000 18.2% 5.500 y a 1",
		"Total 3 4,000,000 1,000,000 750,000 15.4% 6.500", "Estimated counts make up 15.4% of the cost", "a count is missing from 1 served request")
	requireSaid(t, mustReport(t, file, "-by", "tenant,app"), "y (none) a 1 0 0 250,000", "no app, tenant y: a")
	requireSaid(t, mustReport(t, file, "-price", "in=1", "-format", "html"), "a million cost 1 in, 1 cached, 0 out", ">4.000<")

	var got struct {
		Groups []struct {
			Labels map[string]string
			Input  int64 `json:"input_tokens_total"`
			Cached int64 `json:"cached_tokens_total"`
			Output int64 `json:"output_tokens_total"`
			Cost   float64
		}
	}
	if err := json.Unmarshal([]byte(mustReport(t, file, "-by", "tenant", "-price", "out=4,in=1", "-format", "json")), &got); err != nil {
		t.Fatal(err)
	}
	if g := got.Groups[0]; len(got.Groups) != 3 || g.Labels["tenant"] != "x" || g.Input != 3e6 || g.Cached != 1e6 || g.Output != 5e5 || g.Cost != 5 {
		t.Errorf("got %+v", got.Groups)
	}
}

func TestANameStaysTextInASpreadsheet(t *testing.T) {
	for name, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "＝1": "'＝1", "\u00a0=1": "'\u00a0=1", "'=1": "''=1",
		"\t=1": `\t=1`, "a\r\n=1": `a\r\n=1`, `a,"b"`: `a,"b"`, "a-b": "a-b", "équipe": "équipe",
	} {
		quoted, _ := json.Marshal(name)
		file := reportFile(t, fmt.Sprintf(`{"upstream":%s,"model":%[1]s,"labels":{"tenant":%[1]s},"output_tokens":1}`, quoted))
		row := csvRows(t, mustReport(t, "-by", "tenant", "-format", "csv", file))[0]
		if row["tenant"] != want || row["model"] != want || row["upstream"] != want {
			t.Errorf("%q became %q, %q and %q, want %q", name, row["tenant"], row["model"], row["upstream"], want)
		}
	}
}

func TestManyGroupsAreAllBilledAndFewDescribed(t *testing.T) {
	var records strings.Builder
	for i := range 30 {
		fmt.Fprintf(&records, `{"model":"m","labels":{"tenant":"t%d"},"output_tokens":%d}`+"\n", i, i+1)
	}
	text := mustReport(t, "-by", "tenant", reportFile(t, records.String()))
	requireSaid(t, text, "Only the busiest 20 of 30 groups", "t29 m 1 0 0 30 0% t28", "t0 m 1 0 0 1 0% Total 30 0 0 465")
	if n := strings.Count(text, "What ran"); n != 20 {
		t.Errorf("%d groups are described", n)
	}
}

func TestHowLongAgo(t *testing.T) {
	for text, want := range map[string]time.Duration{"7d": 168, "1.5d": 36, "1d12h": 36, "2w": 336, "-1d": 24, "3h": 3} {
		if got, err := parseAgo(text); err != nil || got != want*time.Hour {
			t.Errorf("%s: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"d", "7days", "1.2.3d", "1d2", "999999999d"} {
		if got, err := parseAgo(text); err == nil {
			t.Errorf("%s was taken for %v", text, got)
		}
	}
}

func TestARequestWithOutputAndNoInputCountIsUncounted(t *testing.T) {
	file := reportFile(t, spell(10, 2, `"model":"m","outcome":"client_abort","output_tokens":5,"duration_s":1`)+
		spell(11, 3, `"model":"m","outcome":"ok","input_tokens":5,"duration_s":1`)+spell(12, 4, `"model":"m","status":502,"duration_s":1`))
	if rows := csvRows(t, mustReport(t, "-format", "csv", file)); rows[0]["uncounted"] != "5" {
		t.Errorf("got %v", rows)
	}
}
