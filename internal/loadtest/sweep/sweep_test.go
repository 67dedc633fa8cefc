package sweep

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
)

func TestTheSearchFindsTheCapacity(t *testing.T) {
	for _, slots := range []int{1, 3, 12, 100, 700, 1 << 20} {
		for target := 5.0; target < 99; target *= 1.1 {
			level := func(users int) analysis.Level {
				running := float64(min(users, slots))
				speed := 1 / (.01 + .0001*running)
				l := analysis.Level{Concurrency: users, Requests: 100, AggregateTPS: running * speed, Speed: analysis.Objective{Judged: 100}}
				if speed < target {
					l.Speed.Missed = 100
				}
				return l
			}
			best := func(capacity float64, l analysis.Level) float64 {
				if l.Speed.Met() {
					return max(capacity, l.AggregateTPS)
				}
				return capacity
			}
			var (
				truth, found float64
				levels       []analysis.Level
			)
			for users := 1; users <= MaxConcurrency; users++ {
				truth = best(truth, level(users))
			}
			for users := search(nil); users > 0; users = search(levels) {
				levels, found = append(levels, level(users)), best(found, level(users))
				slices.SortFunc(levels, byConcurrency)
			}
			if found < .95*truth || len(levels) > maxSteps {
				t.Errorf("%d slots, target %.0f: found %.0f of %.0f in %d steps", slots, target, found, truth, len(levels))
			}
		}
	}
}

func TestFailuresAreALimit(t *testing.T) {
	met := analysis.Objective{Judged: 50}
	levels := []analysis.Level{
		{Concurrency: 4, Requests: 50, AggregateTPS: 100, Speed: met},
		{Concurrency: 8, Requests: 100, Failed: 50, AggregateTPS: 150, Speed: met},
	}
	if next := search(levels); next != 6 {
		t.Errorf("the next step is %d, want 6", next)
	}
}

func TestReadPrompts(t *testing.T) {
	const both = `[[{"role":"user","content":"one"}] [{"role":"user","content":"two"}]]`
	for file, want := range map[string]string{
		"one\ntwo":                     both,
		"\uFEFFone\r\n\r\n  two  \r\n": both,
		"one\rtwo\r":                   both,
		`{"prompt":"one","id":1}` + "\n" + `{"messages":[{"role":"user", "content":"two"}]}`: both,
		"[\n \"one\",\n {\"prompt\": \"two\"}\n]":                                            both,
		"\n": "no prompt",
		"\xff\xfeo\x00n\x00e\x00\n\x00t\x00w\x00o\x00": both,
		"caf\xe9":             "UTF-8",
		"one\n{\"prompt\":":   "line 2",
		`{"question":"what"}`: `line 1: it has no "prompt"`,
		`["one",2]`:           "element 2",
	} {
		path := filepath.Join(t.TempDir(), "prompts")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		prompts, err := ReadPrompts(path)
		if got := fmt.Sprintf("%s %v", prompts, err); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", file, got, want)
		}
	}
}
