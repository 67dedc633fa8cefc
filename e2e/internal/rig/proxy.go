package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// Binary builds tpsproxy and returns the program.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, ".", "./cmd/tpsproxy")
}

// A Proxy is a running tpsproxy.
type Proxy struct {
	*Process
	// URL is for clients. Admin has /metrics.
	URL, Admin  string
	RecordsFile string
}

// StartProxy runs the binary with the given command and flags, on free ports and
// with its records in a file.
func StartProxy(t testing.TB, binary string, args ...string) *Proxy {
	t.Helper()
	listen, admin, dir := FreeAddr(t), FreeAddr(t), t.TempDir()
	p := &Proxy{URL: "http://" + listen, Admin: "http://" + admin, RecordsFile: filepath.Join(dir, "records.jsonl")}
	cmd := exec.Command(binary, args...)
	cmd.Dir = dir
	cmd.Env = []string{"TPSPROXY_LISTEN=" + listen, "TPSPROXY_ADMIN_LISTEN=" + admin, "TPSPROXY_RECORDS=" + p.RecordsFile}
	p.Process = Start(t, cmd)
	AwaitOK(t, p.Admin+"/readyz")
	return p
}

// Records waits until at least n records have been written, and returns all.
func (p *Proxy) Records(t testing.TB, n int) (records []meter.Record) {
	t.Helper()
	var text []byte
	Eventually(t, time.Minute, func() (err error) {
		text, err = os.ReadFile(p.RecordsFile)
		if have := bytes.Count(text, []byte("\n")); err == nil && have < n {
			err = fmt.Errorf("%d records of %d", have, n)
		}
		return err
	})
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var r meter.Record
		if err := json.Unmarshal(line, &r); err != nil {
			t.Fatalf("record %q: %v", line, err)
		}
		records = append(records, r)
	}
	return records
}

// Scrape returns the metrics as text.
func (p *Proxy) Scrape(t testing.TB) string {
	t.Helper()
	text, err := Get(p.Admin + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	return text
}
