package engines

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

// A call is one request of the official Python client.
type call struct {
	// api is chat or completions, and parameters the members of a JSON object.
	api, parameters string
}

func chatCall(prompt, parameters string) call {
	text, _ := json.Marshal(prompt)
	return call{"chat", fmt.Sprintf(`"messages":[{"role":"user","content":%s}],%s`, text, parameters)}
}

func completionCall(prompt, parameters string) call {
	text, _ := json.Marshal(prompt)
	return call{"completions", fmt.Sprintf(`"prompt":%s,%s`, text, parameters)}
}

// An item is what the client yielded: a chunk, a whole reply or an exception.
type item struct {
	raw                string
	Usage              *struct{}
	Exception, Message string
}

// items runs the client, and yields as it does. Leaving the loop kills it.
func (c call) items(t *testing.T, url string) iter.Seq[item] {
	return func(yield func(item) bool) {
		var stderr bytes.Buffer
		cmd := rig.Python(t, "python", "openai_client.py", url+"/v1", c.api, fmt.Sprintf(`{"model":%q,"temperature":0,%s}`, rig.SmolLM, c.parameters))
		cmd.Stderr = &stderr
		stdout, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			t.Error(err)
			return
		}
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			i := item{raw: lines.Text()}
			if err := json.Unmarshal(lines.Bytes(), &i); err != nil {
				t.Errorf("the client printed %q: %v", i.raw, err)
			}
			if !yield(i) {
				_, _ = cmd.Process.Kill(), cmd.Wait() // it may have ended already
				return
			}
		}
		if err := cmd.Wait(); err != nil {
			t.Errorf("the client failed: %v\n%s", err, &stderr)
		}
	}
}

// all returns a call's items, of which there must be one or more.
func (c call) all(t *testing.T, url string) []item {
	t.Helper()
	items := slices.Collect(c.items(t, url))
	if len(items) == 0 {
		t.Fatal("the client printed nothing")
	}
	return items
}
