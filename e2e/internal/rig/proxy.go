package rig

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/server/testpaths"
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
	if !testpaths.Fast() {
		cmd.Env = append(cmd.Env, "TPSPROXY_FAST_PATH=false")
	}
	p.Process = Start(t, cmd)
	AwaitOK(t, p.Admin+"/readyz")
	return p
}

// AwaitLog waits until the log holds the text at least n times.
func (p *Proxy) AwaitLog(t testing.TB, text string, n int) {
	t.Helper()
	Eventually(t, time.Minute, func() error {
		if have := strings.Count(p.Output(), text); have < n {
			return fmt.Errorf("the log has %q %d times, want %d", text, have, n)
		}
		return nil
	})
}

var tookOver = regexp.MustCompile(`took over from the previous process","pid":(\d+)`)

// Upgrade sends SIGUSR2, and returns when a new process serves and the old one drains.
func (p *Proxy) Upgrade(t testing.TB) {
	t.Helper()
	before := len(tookOver.FindAllString(p.Output(), -1))
	if err := p.Signal(syscall.SIGUSR2); err != nil {
		t.Fatal(err)
	}
	p.AwaitLog(t, "took over from the previous process", before+1)
	pid, _ := strconv.ParseInt(tookOver.FindAllStringSubmatch(p.Output(), -1)[before][1], 10, 64) // it is all digits
	p.pid.Store(pid)
	p.AwaitLog(t, "handed over to the new process", before+1)
}

// StopRepeatedly stops the proxy and lets it run, in turn, until done is closed. It returns
// the time between the signals that stopped and continued it.
func (p *Proxy) StopRepeatedly(t testing.TB, stop, run time.Duration, done <-chan struct{}) (stopped time.Duration) {
	signal := func(s syscall.Signal) time.Time {
		if err := p.Signal(s); err != nil {
			t.Error(err)
		}
		return time.Now()
	}
	for {
		from := signal(syscall.SIGSTOP)
		time.Sleep(stop)
		stopped += signal(syscall.SIGCONT).Sub(from)
		select {
		case <-done:
			return stopped
		case <-time.After(run):
		}
	}
}

// Records waits until at least n records have been written, and returns all.
func (p *Proxy) Records(t testing.TB, n int) []meter.Record {
	t.Helper()
	return slices.Collect(p.EachRecord(t, n))
}

// EachRecord is Records for more than memory should hold.
func (p *Proxy) EachRecord(t testing.TB, n int) iter.Seq[meter.Record] {
	t.Helper()
	p.AwaitRecords(t, n)
	return func(yield func(meter.Record) bool) {
		for line := range p.recordLines(t) {
			var r meter.Record
			if err := json.Unmarshal(line, &r); err != nil {
				t.Fatalf("record %q: %v", line, err)
			}
			if !yield(r) {
				return
			}
		}
	}
}

// AwaitRecords waits until at least n records have been written.
func (p *Proxy) AwaitRecords(t testing.TB, n int) {
	t.Helper()
	Eventually(t, time.Minute, func() error {
		have := 0
		for range p.recordLines(t) {
			have++
		}
		if have < n {
			return fmt.Errorf("%d records of %d", have, n)
		}
		return nil
	})
}

// recordLines yields the lines that are whole, each valid until the next.
func (p *Proxy) recordLines(t testing.TB) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		file, err := os.Open(p.RecordsFile)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		for lines := bufio.NewReaderSize(file, 1<<20); ; {
			line, err := lines.ReadSlice('\n')
			if err != nil && err != io.EOF {
				t.Fatal(err)
			}
			if err != nil || !yield(line) {
				return
			}
		}
	}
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

// Sum scrapes the proxy, and adds up a metric's samples that have all of the labels,
// each given as name="value".
func (p *Proxy) Sum(t testing.TB, name string, labels ...string) (sum float64) {
	t.Helper()
	found := false
	for line := range strings.Lines(p.Scrape(t)) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		found = true
		if !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			v, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			if err != nil {
				t.Fatal(err)
			}
			sum += v
		}
	}
	if !found {
		t.Fatalf("no %s in the scrape", name)
	}
	return sum
}
