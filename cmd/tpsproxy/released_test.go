package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	// releasedNames has a line for each name that programs may rely on.
	releasedNames = "testdata/released.txt"
	// releasedRecords was written by commit d810056, and has every field that it knew.
	releasedRecords = "testdata/records-v1.jsonl"
)

var release = flag.Bool("release", false, "add today's public names to "+releasedNames)

// Names may be added. None that was released may go or change.
func TestReleasedNamesStay(t *testing.T) {
	today := slices.Concat(commandNames(t), servedNames(t), reportNames(t), ruleNames())
	released := strings.FieldsFunc(string(must(os.ReadFile(releasedNames))), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, name := range released {
		if !slices.Contains(today, name) {
			t.Errorf("released, and now gone or changed: %s", name)
		}
	}
	if *release && !t.Failed() {
		slices.Sort(today)
		if err := os.WriteFile(releasedNames, []byte(strings.Join(slices.Compact(today), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if len(released) == 0 && !*release {
		t.Errorf("%s is empty", releasedNames)
	}
}

// printed returns the standard output of a command that must succeed.
func printed(t *testing.T, words ...string) string {
	t.Helper()
	in := spawn(t, nil, words...)
	status := in.status()
	stdout, stderr := in.said()
	if status != 0 {
		t.Errorf("%s exits %d: %s", words, status, stderr)
	}
	return stdout
}

func matches(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

// commandNames lists the commands, their flags, and the settings with their defaults.
func commandNames(t *testing.T) (names []string) {
	helps := map[string]string{"tpsproxy": printed(t, "-h")}
	for _, m := range matches(`(?m)^  ([a-z]+)  `, helps["tpsproxy"]) {
		names, helps[m[1]] = append(names, "command "+m[1]), printed(t, m[1], "-h")
	}
	for command, help := range helps {
		for _, m := range matches(`(?m)^  (-[\w-]+)(?:, (TPSPROXY_\w+))?.*\n.*?( \(default .*\))?$`, help) {
			names = append(names, "flag "+command+" "+m[1]+m[3])
			if m[2] != "" {
				names = append(names, "setting "+m[2]+" "+m[1])
			}
		}
	}
	return names
}

// servedNames lists the admin routes, and each metric's type, labels, fixed label
// values and bucket bounds.
func servedNames(t *testing.T) (names []string) {
	in := launch(t, engine(t, answer), "CAPACITY_TPS=100", "LABEL_HEADERS=tenant=X-Tenant", "PPROF=true")
	in.chat(chatBody, "X-Tenant", "a")
	in.record(1)
	for _, route := range []string{"/", "/metrics", "/healthz", "/readyz", "/debug/pprof/"} {
		names = append(names, fmt.Sprint("route ", route, " ", in.get(in.admin+route)))
	}

	_, scrape := in.fetch(http.MethodGet, in.admin+"/metrics", nil)
	for _, m := range matches(`(?m)^# TYPE (tpsproxy_.*)`, scrape) {
		names = append(names, "metric "+m[1])
	}
	varying := []string{"upstream", "model", "tenant", "version", "revision", "goversion"}
	bounds := map[string]string{} // by series
	for _, m := range matches(`(?m)^(tpsproxy_\w+)\{(.*?)(?:,le="(.*)")?\} `, scrape) {
		bounds[m[1]+"{"+m[2]] += " " + m[3]
		for _, label := range matches(`(\w+)="[^"]*"`, m[2]) {
			if slices.Contains(varying, label[1]) {
				label[0] = label[1]
			}
			if !strings.HasSuffix(m[1], "_sum") && !strings.HasSuffix(m[1], "_bucket") {
				names = append(names, "label "+m[1]+" "+label[0])
			}
		}
	}
	for series, list := range bounds {
		if name, _, _ := strings.Cut(series, "{"); strings.HasSuffix(name, "_bucket") {
			names = append(names, "buckets "+name+list)
		}
	}
	return names
}

// reportNames lists the paths in the report's JSON, with the type of each value.
func reportNames(t *testing.T) []string {
	// A damaged record and an engine that saturates bring out the optional fields.
	more := `{"ttft_s":-1}` + "\n"
	for i := range 20 {
		more += fmt.Sprintf(`{"model":"m","duration_s":1,"output_tokens":%d,"output_tps":20,"concurrency":%d}`+"\n", 40-20*(i%2), 1+i%2)
	}
	return jsonPaths("report ", json.RawMessage(printed(t, "report", "-format", "json", "-note", "a note", "-cold-start", "1ms",
		"-memory-gb-per-s", "1000", "-model-gb", "5", "-baseline", releasedRecords, "-max-regression", "5%",
		releasedRecords, reportFile(t, more))))
}

func jsonPaths(path string, value json.RawMessage) (paths []string) {
	var members map[string]json.RawMessage
	var elements []json.RawMessage
	switch value[0] {
	case '{':
		_ = json.Unmarshal(value, &members) // it is an object
	case '[':
		_ = json.Unmarshal(value, &elements) // it is an array
	case '"':
		return []string{path + " string"}
	case 't', 'f':
		return []string{path + " boolean"}
	case 'n':
	default:
		return []string{path + " number"}
	}
	for name, member := range members {
		paths = append(paths, jsonPaths(path+"."+name, member)...)
	}
	for _, element := range elements {
		paths = append(paths, jsonPaths(path+"[]", element)...)
	}
	return append(paths, path)
}

func ruleNames() (names []string) {
	for _, m := range matches(`- (alert|record): (\S+)`, doc("deploy/prometheus/rules.yml")) {
		names = append(names, "rule "+m[1]+" "+m[2])
	}
	return names
}

func TestReleasedRecordsKeepEveryField(t *testing.T) {
	for line := range bytes.Lines(must(os.ReadFile(releasedRecords))) {
		var record meter.Record
		var before, after map[string]json.RawMessage
		decodeJSON(t, string(line), &record)
		decodeJSON(t, string(line), &before)
		decodeJSON(t, string(must(json.Marshal(record))), &after)
		for name, value := range before {
			if !bytes.Equal(after[name], value) {
				t.Fatalf("%s was written as %s, and is read as %q", name, value, after[name])
			}
		}
	}
}

func TestReleasedRecordsAreAllReported(t *testing.T) {
	var got struct {
		Records int
		Skipped struct{ Other, Damaged int }
		Groups  []struct{ Outcomes map[string]int }
	}
	decodeJSON(t, printed(t, "report", "-format", "json", releasedRecords), &got)
	outcomes := map[string]int{}
	for _, g := range got.Groups {
		for outcome, n := range g.Outcomes {
			outcomes[outcome] += n
		}
	}
	if got.Records != 64 || got.Skipped.Other+got.Skipped.Damaged > 0 {
		t.Errorf("read %d records of 64, and skipped %+v", got.Records, got.Skipped)
	}
	if want := map[string]int{"ok": 55, "client_error": 6, "client_abort": 1, "truncated": 1, "upstream_error": 1}; !maps.Equal(outcomes, want) {
		t.Errorf("the outcomes are %v, want %v", outcomes, want)
	}
}
