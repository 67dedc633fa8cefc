package accuracy

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

const withUsage = `"stream_options":{"include_usage":true}`

func prompt(text string) string {
	quoted, _ := json.Marshal(text) // strings always encode
	return `"prompt":` + string(quoted)
}

// A client sends vLLM one request at a time, through a proxy of its own.
type client struct {
	proxy *rig.Proxy
	sent  int
}

func newClient(b *testing.B, engine *rig.Engine) *client {
	return &client{proxy: rig.StartProxy(b, rig.Binary(b), "-upstream", engine.URL)}
}

// stream posts a JSON object with the given members, and returns its record.
func (c *client) stream(b *testing.B, path string, members ...string) meter.Record {
	b.Helper()
	body := fmt.Sprintf(`{"model":%q,"stream":true,"temperature":0,%s}`, rig.SmolLM, strings.Join(members, ","))
	reply, err := http.Post(c.proxy.URL+path, "application/json", strings.NewReader(body))
	if err != nil {
		b.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	c.sent++
	r := c.proxy.Records(b, c.sent)[c.sent-1]
	if err != nil || r.Outcome != meter.OutcomeOK {
		b.Fatalf("the outcome is %s and the read error %v, want ok and none\n%s", r.Outcome, err, text)
	}
	return r
}
