package records

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	proxyLog = `{"level":"warn","ts":"2026-03-01T12:00:00Z","msg":"a bad request was refused","upstream":"gpu","status":400}`
	// A client chooses its labels, so one may well be a record.
	tenant = `é "a", {"v":1,"duration_s":9} \`
)

// line is a record as the proxy writes it, with n output tokens.
func line(n int) string {
	text, _ := json.Marshal(meter.Record{
		V: 1, Time: time.Date(2026, 3, 1, 12, 0, 0, 1000*n, time.UTC), ID: "chatcmpl-123", Model: "m", Outcome: meter.OutcomeOK,
		Labels: map[string]string{"tenant": tenant, "ttft_s": "1"}, OutputTokens: &n, DurationSeconds: 2.5,
		SlowedBy: &meter.Culprit{ID: "other", InputTokens: new(9), Labels: map[string]string{"tenant": tenant}},
	})
	return string(text)
}

func quoted(text string) string {
	out, _ := json.Marshal(text)
	return string(out)
}

func indented(text string) string {
	var out bytes.Buffer
	if err := json.Indent(&out, []byte(text), "", "  "); err != nil {
		panic(err)
	}
	return out.String()
}

func csvRow(fields ...string) string {
	var out strings.Builder
	_ = csv.NewWriter(&out).WriteAll([][]string{fields})
	return strings.TrimSuffix(out.String(), "\n")
}

// readFiles returns the output tokens of each record, and checks that those of line are whole.
func readFiles(t *testing.T, files ...string) (tokens []int, skipped Skipped) {
	t.Helper()
	reader := Reader{OnRecord: func(r *meter.Record) {
		if r.OutputTokens == nil || r.Model == "m" && (r.Labels["tenant"] != tenant || r.SlowedBy.Labels["tenant"] != tenant || r.DurationSeconds != 2.5) {
			t.Errorf("got %+v", r)
			return
		}
		tokens = append(tokens, *r.OutputTokens)
	}}
	for _, file := range files {
		if err := reader.Read("file", strings.NewReader(file)); err != nil {
			t.Fatal(err)
		}
	}
	return tokens, reader.Skipped
}

// wrappers each put a text where some log tool does.
var wrappers = map[string]func(string) string{
	"Docker": func(s string) string {
		return `{"log":` + quoted(s+"\n") + `,"stream":"stdout","time":"2027-01-01T00:00:00Z"}`
	},
	"journald":              func(s string) string { return `{"_PID":"1", "MESSAGE" : ` + quoted(s) + `}` },
	"logcli":                func(s string) string { return `{"labels":{"duration_s":"2.5","v":"1"},"line":` + quoted(s) + `}` },
	"fields lifted as text": func(s string) string { return `{"duration_s":"2.5","_raw":` + quoted(s) + `}` },
	"a version of its own":  func(s string) string { return `{"v":3,"a":[{"b":{"c":[1,` + quoted(s) + `]}}]}` },
	"logfmt":                func(s string) string { return `level=info msg=` + strconv.Quote(s) + ` pod=a` },
	"a JSON string":         quoted,
	".NET":                  func(s string) string { return `{"m":` + dotNet.Replace(quoted(s)) + `}` },
	"CSV":                   func(s string) string { return csvRow("2026-03-01 12:00", s, "a,b") },
	"a prefix with braces":  func(s string) string { return `2026-03-01T12:00:00Z {app="proxy"} [x{] 5" ` + s },
}

var dotNet = strings.NewReplacer(`\\`, `\\`, `\"`, `\u0022`)

func TestARecordIsFoundInAnyWrapper(t *testing.T) {
	for name, wrap := range wrappers {
		tokens, skipped := readFiles(t, wrap(line(1))+"\n"+wrap(line(2))+"\r\n"+wrap(indented(line(3)))+"\n"+wrap(line(4)[:len(line(4))/2])+"\n"+wrap(line(5)))
		if !slices.Equal(tokens, []int{1, 2, 3, 5}) || skipped.Damaged != 1 || skipped.Other != 0 {
			t.Errorf("%s: got %v and %+v", name, tokens, skipped)
		}
	}
}

func TestWrappersNest(t *testing.T) {
	var names []string
	for name := range wrappers {
		names = append(names, name)
	}
	slices.Sort(names)
	random := rand.New(rand.NewPCG(1, 2))
	for range 150 {
		text, used := line(7), []string{}
		for range 1 + random.IntN(4) {
			used = append(used, names[random.IntN(len(names))])
			text = wrappers[used[len(used)-1]](text)
		}
		if tokens, skipped := readFiles(t, text); !slices.Equal(tokens, []int{7}) || skipped.Any() {
			t.Errorf("%q: got %v and %+v", used, tokens, skipped)
		}
	}
}

func TestWhatIsSkippedIsCounted(t *testing.T) {
	loki := `{"data":{"result":[{"stream":{"app":"a"},"values":[["1",` + quoted(line(1)) + `],["2",` + quoted(proxyLog) + `],["3",` + quoted(line(2)) + `]]}]}}`
	events := `{"events":[{"message":` + quoted(line(1)) + `},{"message":` + quoted(line(2)) + `},{"message":` + quoted(`{"v":1,"ttft_s":-1}`) + `}]}`
	nested := func(depth int) string { return strings.Repeat(`{"a":`, depth) + line(1) + strings.Repeat("}", depth) }
	for name, c := range map[string]struct {
		text string
		want string
	}{
		"Loki's API":                   {loki, "[1 2] 0 0"},
		"Loki's API, indented":         {indented(loki) + "\n" + proxyLog, "[1 2] 1 0"},
		"CloudWatch":                   {indented(events), "[1 2] 0 1 file:10: ttft_s is -1"},
		"an object in an object":       {`{"ts":1,"body":` + line(1) + `}` + "\n" + `{"ts":1,"body":` + proxyLog + `}`, "[1] 1 0"},
		"wrapped logs":                 {wrappers["Docker"](proxyLog) + "\n" + wrappers["CSV"](proxyLog) + "\n\n" + wrappers["logcli"]("{"), "[] 3 0"},
		"an indented log":              {indented("[" + proxyLog + "," + line(1) + "]"), "[1] 7 0"},
		"a logged reply":               {`{"reply":{"usage":{"input_tokens":3,"output_tokens":5}}}` + "\n" + `{"usage":{"output_tokens":5},"cut`, "[] 2 0"},
		"fields copied out":            {`{"v":1,"duration_s":1,"output_tokens":9,"message":` + quoted(line(1)) + `}`, "[1] 0 0"},
		"a record with a message":      {`{"v":1,"duration_s":1,"output_tokens":9,"msg":"served {x}"}`, "[9] 0 0"},
		"a gateway's log":              {`{"msg":"llm call","duration_s":1,"output_tokens":9}`, "[] 1 0"},
		"a CSV field with its newline": {"t,m\n" + csvRow("1", line(1)+"\n", "a") + "\n" + csvRow("2", line(2)+"\n"), "[1 2] 1 0"},
		"a log with a duration":        {`{"level":"info","msg":"done","duration_s":3}`, "[] 1 0"},
		"a record cut down":            {`{"output_tokens":3}`, "[3] 0 0"},
		"a cut after its labels":       {line(1)[:len(line(1))-1] + "\n" + line(2), "[2] 0 1 file:1: it is cut short"},
		"a cut indented record":        {indented(line(1))[:200] + "\nproxy | " + line(2), "[2] 0 1 file:1: it is cut short"},
		"a restart in an entry":        {wrappers["Docker"](line(1))[:30] + line(2), "[2] 0 1"},
		"at the greatest depth":        {nested(maxDepth), "[1] 0 0"},
		"too deep":                     {nested(maxDepth + 1), "[] 1 0"},
		"objects that never close":     {strings.Repeat(`{"a":`, 20_000) + "\n" + line(1), "[1] 1 0"},
		"a record that is too long":    {`{"v":1,"duration_s":1,"x":"` + strings.Repeat("x", 2*maxObject) + `"}` + "\n" + line(1), "[1] 0 1 file:1: it is longer than 1 MiB"},
	} {
		tokens, s := readFiles(t, c.text)
		if got := fmt.Sprintf("%v %d %d %s", tokens, s.Other, s.Damaged, s.FirstDamage); !strings.HasPrefix(got, c.want+" ") && got != c.want && !strings.HasPrefix(got, c.want+",") {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAnExportMayBeOfAnyLength(t *testing.T) {
	var want []int
	var lines, entries []string
	for n := range (lookahead + chunkSize) / len(line(0)) {
		want, lines = append(want, n), append(lines, line(n))
		entries = append(entries, `{"usage":{"output_tokens":1},"message":`+quoted(lines[n])+`}`)
	}
	for name, text := range map[string]string{
		"on one line":   `{"events":[` + strings.Join(entries, ",") + `]}`,
		"indented":      "{\n \"events\": [\n  " + strings.Join(entries, ",\n  ") + "\n ]\n}",
		"in one string": `{"stdout":` + quoted(strings.Join(lines, "\n")) + `}`,
	} {
		if tokens, skipped := readFiles(t, text+"\n"+proxyLog); !slices.Equal(tokens, want) || skipped != (Skipped{Other: 1}) {
			t.Errorf("%s: got %d of %d records, and %+v", name, len(tokens), len(want), skipped)
		}
	}
}

func TestARecordGivenTwiceCountsOnce(t *testing.T) {
	var members map[string]json.RawMessage
	_ = json.Unmarshal([]byte(line(2)), &members)
	members["time"], members["duration_s"] = json.RawMessage(`"2026-03-01T14:00:00.000002000+02:00"`), json.RawMessage("25e-1")
	members["labels"] = json.RawMessage(`{"ttft_s":"1","tenant":` + strconv.QuoteToASCII(tenant) + `}`)
	respelled, _ := json.MarshalIndent(members, "", "\t")
	tokens, skipped := readFiles(t, line(1)+"\n"+line(2), wrappers["Docker"](line(1))+"\n"+string(respelled)+"\n"+line(3))
	if !slices.Equal(tokens, []int{1, 2, 3}) || skipped != (Skipped{Duplicates: 2}) {
		t.Errorf("got %v and %+v", tokens, skipped)
	}

	record := func(members string) string {
		return `{"output_tokens":1,"time":"2026-03-01T12:00:00Z",` + members + "}\n"
	}
	for members, want := range map[string]int{`"id":"a"`: 1, `"request_id":"a"`: 1, `"time":"2026-03-01T12:00:00.5Z"`: 1, `"v":1`: 2} {
		if tokens, _ := readFiles(t, record(members), record(members)); len(tokens) != want {
			t.Errorf("two with %s count as %d", members, len(tokens))
		}
	}
	if tokens, _ := readFiles(t, strings.Repeat(`{"id":"chatcmpl-123","output_tokens":1}`+"\n", 2)); len(tokens) != 2 {
		t.Error("an id alone is taken to show a copy")
	}
	for _, differs := range []string{
		`"id":"b"`, `"request_id":"b"`, `"instance":"b"`, `"upstream":"b"`, `"model":"b"`, `"labels":{"t":"b"}`, `"time":"2026-03-01T12:00:00.000001Z"`,
		`"duration_s":0`, `"input_tokens":0`, `"output_tokens":2`, `"outcome":"truncated"`,
	} {
		if tokens, _ := readFiles(t, record(`"id":"a"`), record(`"id":"a",`+differs)); len(tokens) != 2 {
			t.Errorf("one with %s is taken for a copy", differs)
		}
	}
}

func TestAHashTableIsASetInLittleMemory(t *testing.T) {
	var table hashTable
	for round := range 2 {
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 20_000 {
			if isNew := table.add(random.Uint64()); isNew != (round == 0) || i > 1000 && 8*len(table.slots) > 14*table.used {
				t.Fatalf("round %d, hash %d: new is %v, with %d slots", round, i, isNew, len(table.slots))
			}
		}
	}
}

func TestStopEndsTheRead(t *testing.T) {
	var reader Reader
	enough, calls := errors.New("enough"), 0
	reader.OnRecord = func(*meter.Record) { calls++; reader.Stop(enough) }
	if err := reader.Read("file", strings.NewReader(`{"a":[`+line(1)+","+line(2)+"]}\n"+line(3))); !errors.Is(err, enough) || calls != 1 {
		t.Errorf("got %v after %d records", err, calls)
	}
}

func TestANewerRecordIsRefusedInAWrapperToo(t *testing.T) {
	for _, record := range []string{`{"v":2,"duration_s":1}`, `{"v":2,"model":"m","renamed":1}`} {
		err := new(Reader).Read("file", strings.NewReader("\n"+wrappers["Docker"](record)))
		if err == nil || !strings.Contains(err.Error(), "line 2: the record is of version 2") {
			t.Errorf("%s: got %v", record, err)
		}
	}
}

func TestShortDecimalsAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		digits := strconv.Itoa(random.IntN(1e9)) + strconv.Itoa(random.IntN(1e5))
		point := random.IntN(len(digits))
		text := digits[:point] + "." + digits[point:]
		want, _ := strconv.ParseFloat(text, 64)
		if got, ok := shortDecimal(jsonscan.Value{Raw: []byte(text)}); !ok || got != want {
			t.Fatalf("%s: got %v, %v", text, got, ok)
		}
	}
}
