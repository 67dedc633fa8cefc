package sweep

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyPromptsAreTakenForPrompts(t *testing.T) {
	const (
		one, two = `{"prompt":"one"}` + "\n", `{"prompt":"two"}` + "\n"
		both     = `[[{"role":"user","content":"one"}] [{"role":"user","content":"two"}]] <nil>`
	)
	for _, c := range []struct{ file, want string }{
		{"```json\n" + one + two + "```\n", "[] line 1 is a Markdown fence"},
		{one + two + "```", "[] line 3 is a Markdown fence"},
		{"Here they are:\r\n\r\n~~~\r\none\r\n~~~\r\n", "[] line 3 is a Markdown fence"},
		{"# exported today\n" + one + two, "[] line 1 has text that is not JSON, though line 2 is"},
		{one + "\n" + two + "2 rows\n", "[] line 4 has text that is not JSON, though line 1 is"},
		{"[\n \"one\",\n \"two\",\n]\n", "[] line 1: the JSON that starts here is not valid"},
		{"[\n \"one\",\n \"two\"", "[] line 1: the JSON that starts here is cut short"},
		{one + `{"prompt":7}`, `[] line 2: "prompt" must be a string`},
		{`[{"role":"user","content":"one"}]`, `[] line 1: element 1: it has no "prompt"`},
		{"one\ntw\x00o", "[] line 2 has a NUL byte"},
		{"[]", "[] it holds no prompt"},
		{"{\n  \"prompt\": \"one\"\n}\n{\n  \"prompt\": \"two\"\n}\n", both},
		{"\ufeff" + one + "\ufeff" + two, both},
		{"\ufeffone\r\n\ufefftwo\r\n", both},
		{"[INST] one\n\"two\", she said\nwhat does ```x``` do", `"[INST] one"}] [{"role":"user","content":"\"two\", she said"}] [{`},
		{`{"prompt":"a\n` + "```" + `\nb"}`, "a\\n```\\nb\"}]] <nil>"},
	} {
		path := filepath.Join(t.TempDir(), "prompts")
		if err := os.WriteFile(path, []byte(c.file), 0o600); err != nil {
			t.Fatal(err)
		}
		prompts, err := ReadPrompts(path)
		if got := fmt.Sprintf("%s %v", prompts, err); !strings.Contains(got, c.want) {
			t.Errorf("%q gives %s, want %s", c.file, got, c.want)
		}
	}
}
