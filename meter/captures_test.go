package meter_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

var update = flag.Bool("update", false, "rewrite the golden file")

type capture struct {
	name    string
	Request struct{ Path, Body string }
	Reply   struct {
		Status  int
		Headers [][2]string
		Chunks  []struct {
			Milliseconds float64 `json:"t_ms"`
			Data         string
		}
	} `json:"response"`
	Truth struct {
		Input  *int `json:"input_tokens"`
		Output *int `json:"output_tokens"`
		Cached *int `json:"cached_tokens"`
	}
}

func captures(t testing.TB) (all []capture) {
	files, _ := filepath.Glob("testdata/captures/*/*.json")
	if len(files) != 70 {
		t.Fatalf("found %d captures, want 70", len(files))
	}
	for _, file := range files {
		c := capture{name: strings.TrimSuffix(strings.TrimPrefix(filepath.ToSlash(file), "testdata/captures/"), ".json")}
		text, err := os.ReadFile(file)
		if err == nil {
			err = json.Unmarshal(text, &c)
		}
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, c)
	}
	return all
}

func captureNamed(t testing.TB, name string) *capture {
	all := captures(t)
	return &all[slices.IndexFunc(all, func(c capture) bool { return c.name == name })]
}

func (c *capture) script() script {
	s := script{path: c.Request.Path, body: c.Request.Body, status: c.Reply.Status}
	for _, h := range c.Reply.Headers {
		if strings.EqualFold(h[0], "Content-Type") {
			s.contentType = h[1]
		}
	}
	for _, chunk := range c.Reply.Chunks {
		s.reads = append(s.reads, read{at: chunk.Milliseconds / 1000, data: chunk.Data})
	}
	return s
}

// uncountedCaptures have no count from the server. Each has the most tokens by
// which its estimate may be off, when nothing is known of the model.
var uncountedCaptures = map[string]float64{
	"ollama/chat_stream": 1, "vllm/chat_stream": 1, "vllm/chat_stream_max1": 0, "vllm/chat_stream_stop": 1,
	"vllm/chat_stream_spec_numbers": 61, "vllm/chat_stream_tool_required": 11,
}

func TestCapturesGiveTheTrueCounts(t *testing.T) {
	for _, c := range captures(t) {
		t.Run(c.name, func(t *testing.T) {
			r := newBench(meter.Config{}).play(c.script())
			want := map[int]string{2: "outcome=ok", 4: "outcome=client_error", 5: "outcome=upstream_error"}[c.Reply.Status/100]
			if c.name == "vllm/error_in_stream" {
				want = "outcome=client_error"
			}
			if most, ok := uncountedCaptures[c.name]; ok {
				if expect(t, r, want+" token_source=estimate"); math.Abs(float64(*r.OutputTokens-*c.Truth.Output)) > most {
					t.Errorf("estimated %d tokens, want %d within %v", *r.OutputTokens, *c.Truth.Output, most)
				}
				return
			}
			if strings.HasPrefix(c.name, "vllm/") && value(c.Truth.Cached) == 0 {
				c.Truth.Cached = nil // it leaves a zero out
			}
			for name, truth := range map[string]*int{"input": c.Truth.Input, "output": c.Truth.Output, "cached": c.Truth.Cached} {
				if truth != nil {
					want += fmt.Sprintf(" %s_tokens=%d", name, *truth)
				} else if name != "cached" {
					want += fmt.Sprintf(" %s_tokens=-", name)
				}
			}
			if c.Truth.Output != nil {
				want += " token_source=server input_token_source=server"
			}
			expect(t, r, want)
		})
	}
}

func TestCapturesGiveTheGoldenRecords(t *testing.T) {
	const golden = "testdata/captures.golden"
	var got []string
	for _, c := range captures(t) {
		line, err := json.Marshal(newBench(meter.Config{}).play(c.script()))
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, fmt.Sprintf("%s %s\n", c.name, line))
	}
	if *update {
		if err := os.WriteFile(golden, []byte(strings.Join(got, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	all := strings.ReplaceAll(string(text), "\r\n", "\n")
	for _, line := range got {
		if !strings.Contains(all, line) {
			name, record, _ := strings.Cut(line, " ")
			_, want, _ := strings.Cut("\n"+all, "\n"+name+" ")
			want, _, _ = strings.Cut(want, "\n")
			t.Errorf("%s differs from %s:\n got %swant %s", name, golden, record, want)
		}
	}
}
