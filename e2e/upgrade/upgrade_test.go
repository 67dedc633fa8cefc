//go:build linux

// Package upgrade replaces the running binary by SIGUSR2 while it serves.
package upgrade

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/server/testpaths"
	"github.com/tpsproxy/tpsproxy/meter"
)

func TestMain(m *testing.M) { os.Exit(testpaths.Both{M: m}.Run()) }

// events returns the reply to request n. Some are short, and some outlast a start-up.
func events(n int64) (all []string) {
	tokens := 2 + n%60
	for i := range tokens {
		all = append(all, fmt.Sprintf(`data: {"id":"r%d","model":"m","choices":[{"delta":{"content":" %d"}}]}`+"\n\n", n, n*i))
	}
	return append(all, fmt.Sprintf(`data: {"choices":[{"finish_reason":"stop"}],"usage":{"completion_tokens":%d}}`+"\n\n", tokens), "data: [DONE]\n\n")
}

// startEngine serves events, and calls wait after each with its index.
func startEngine(t *testing.T, wait func(r *http.Request, event int)) (url string) {
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var n int64
		body, _ := io.ReadAll(r.Body) // the client checks what it gets
		_, _ = fmt.Sscanf(string(body), `{"stream":true,"seed":%d}`, &n)
		w.Header().Set("Content-Type", "text/event-stream")
		for i, event := range events(n) {
			fmt.Fprint(w, event)
			w.(http.Flusher).Flush()
			wait(r, i)
		}
	}))
	t.Cleanup(engine.Close)
	return engine.URL
}

func never(*http.Request, int) {}

// open sends request n, and returns what reads its reply and checks every byte.
func open(client *http.Client, p *rig.Proxy, n int64) (finish func() error) {
	reply, err := client.Post(p.URL+"/v1/chat/completions", "application/json", strings.NewReader(fmt.Sprintf(`{"stream":true,"seed":%d}`, n))) //nolint:bodyclose // finish closes it
	if err != nil {
		return func() error { return err }
	}
	return func() error {
		defer reply.Body.Close()
		got, err := io.ReadAll(reply.Body)
		if err != nil || string(got) != strings.Join(events(n), "") {
			return errors.Join(fmt.Errorf("request %d got %s: %q", n, reply.Status, got), err)
		}
		return nil
	}
}

var oneShot = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTwentyUpgradesUnderLoad(t *testing.T) {
	const upgrades, clientsOfEachKind = 20, 20
	engine := startEngine(t, func(*http.Request, int) { time.Sleep(5 * time.Millisecond) })
	p := rig.StartProxy(t, rig.Binary(t), "-upstream", engine)

	h2c := new(http.Protocols)
	h2c.SetUnencryptedHTTP2(true)
	var (
		clients sync.WaitGroup
		sent    atomic.Int64
		done    atomic.Bool
	)
	stopLoad := func() {
		done.Store(true)
		clients.Wait()
	}
	defer stopLoad()
	for kind, client := range map[string]*http.Client{
		"new connections": oneShot,
		"keep-alive":      {Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: clientsOfEachKind, IdleConnTimeout: 3 * time.Second}},
		"HTTP/2":          {Timeout: time.Minute, Transport: &http.Transport{Protocols: h2c}},
	} {
		for range clientsOfEachKind {
			clients.Go(func() {
				for !done.Load() {
					if err := open(client, p, sent.Add(1))(); err != nil {
						t.Errorf("with %s: %v", kind, err)
						return
					}
				}
			})
		}
	}
	for i := range upgrades {
		p.AwaitRecords(t, int(sent.Load())+3*clientsOfEachKind) // so the clients have moved to this process
		p.Upgrade(t)
		p.AwaitLog(t, "drained after the handover", i+1)
	}
	stopLoad()
	check(t, p.Stop())

	records, ok := p.Records(t, 0), map[string]bool{}
	for _, r := range records {
		if r.Outcome == meter.OutcomeOK {
			ok[r.ID] = true
		}
	}
	if len(records) != int(sent.Load()) || len(ok) != len(records) {
		t.Errorf("%d requests have %d records, of which %d are ok and distinct", sent.Load(), len(records), len(ok))
	}
	drained := 0
	for _, found := range regexp.MustCompile(`draining","pid":\d+,"requests":(\d+)`).FindAllStringSubmatch(p.Output(), -1) {
		n, _ := strconv.Atoi(found[1]) // it is all digits
		drained += n
	}
	if drained < upgrades*clientsOfEachKind {
		t.Errorf("only %d requests were running at the handovers", drained)
	}
	t.Logf("%d upgrades, %d requests, %d of them running at a handover", upgrades, sent.Load(), drained)
}

func TestWhileTheOldProcessDrains(t *testing.T) {
	release := make(chan struct{})
	engine := startEngine(t, func(r *http.Request, _ int) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
	})
	p := rig.StartProxy(t, rig.Binary(t), "-upstream", engine)
	finish := open(oneShot, p, 1)
	if got := p.Sum(t, "tpsproxy_requests_in_flight"); got != 1 {
		t.Fatalf("%v requests are in flight, want 1", got)
	}
	p.Upgrade(t)

	newOnly := func() error {
		for range 20 {
			if strings.Contains(p.Scrape(t), `tpsproxy_requests_in_flight{model="m"`) {
				return errors.New("the old process answers scrapes")
			}
		}
		return nil
	}
	rig.Eventually(t, 10*time.Second, newOnly) // its listener closes just after its log line

	// A rotation is announced only to the new process.
	check(t, errors.Join(os.Remove(p.RecordsFile), p.Signal(syscall.SIGHUP)))
	// A further upgrade waits, so that there are never three.
	check(t, p.Signal(syscall.SIGUSR2))
	p.AwaitLog(t, "the upgrade waits for the previous process to drain", 1)

	close(release)
	check(t, errors.Join(finish(), p.Wait()))
	if r := p.Records(t, 1)[0]; r.ID != "r1" || r.Outcome != meter.OutcomeOK {
		t.Errorf("the old process's record is %+v", r)
	}
	p.AwaitLog(t, "took over from the previous process", 2)
}

func TestIdleConnectionsAreLeftToTheirClientsUntilASignal(t *testing.T) {
	p := rig.StartProxy(t, rig.Binary(t), "-upstream", startEngine(t, never))
	returning, silent := &http.Client{Transport: &http.Transport{}}, &http.Client{Transport: &http.Transport{}}
	check(t, errors.Join(open(returning, p, 1)(), open(silent, p, 2)()))
	old := p.PID()
	p.Upgrade(t)
	check(t, p.Signal(syscall.SIGUSR2))
	p.AwaitLog(t, "the upgrade waits for the previous process to drain", 1)

	check(t, open(returning, p, 3)())
	if got := p.Sum(t, "tpsproxy_requests_total"); got != 0 {
		t.Errorf("the new process has served %v requests, so the old one closed a connection", got)
	}
	check(t, syscall.Kill(old, syscall.SIGTERM))
	p.AwaitLog(t, "drained after the handover", 1)
	check(t, p.Wait())
}

func TestAnUpgradeReadsTheSettingsAndTheProgramAgain(t *testing.T) {
	binary, settings := rig.Binary(t), filepath.Join(t.TempDir(), "settings")
	upstream := "TPSPROXY_UPSTREAM=" + startEngine(t, never) + "\n"
	write := func(text string) { check(t, os.WriteFile(settings, []byte(upstream+text), 0o600)) }
	write("TPSPROXY_INSTANCE=first")
	p := rig.StartProxy(t, binary, "-env-file", settings)
	served := 0
	expectInstance := func(want string) {
		t.Helper()
		served++
		check(t, open(oneShot, p, 0)())
		if got := p.Records(t, served)[served-1].Instance; got != want {
			t.Errorf("the instance is %q, want %q", got, want)
		}
	}
	failures := 0
	expectFailure := func(cause string) {
		t.Helper()
		failures++
		check(t, p.Signal(syscall.SIGUSR2))
		p.AwaitLog(t, "the upgrade failed", failures)
		p.AwaitLog(t, cause, 1)
		expectInstance("first")
	}

	write("TPSPROXY_INSTANCE=second\nTPSPROXY_DRAIN_TIMEOUT=soon")
	expectFailure(`"soon"`)

	write("TPSPROXY_INSTANCE=second")
	check(t, os.Rename(binary, binary+".new"))
	expectFailure("no such file")

	check(t, os.Rename(binary+".new", binary))
	p.Upgrade(t)
	check(t, p.Wait())
	expectInstance("second")
}

func TestSystemdIsToldWhichProcessIsTheService(t *testing.T) {
	address := &net.UnixAddr{Net: "unixgram", Name: fmt.Sprint("@tpsproxy-notify-", os.Getpid())}
	socket, err := net.ListenUnixgram(address.Net, address)
	check(t, err)
	defer socket.Close()
	check(t, socket.SetReadDeadline(time.Now().Add(time.Minute)))
	expect := func(want string) {
		t.Helper()
		message := make([]byte, 100)
		if n, err := socket.Read(message); err != nil || string(message[:n]) != want {
			t.Fatalf("systemd got %q and %v, want %q", message[:n], err, want)
		}
	}

	p := rig.StartProxy(t, rig.Tool(t, "env"), "NOTIFY_SOCKET="+address.Name, rig.Binary(t), "-upstream", startEngine(t, never))
	expect(fmt.Sprintf("MAINPID=%d\nREADY=1", p.PID()))
	p.Upgrade(t)
	check(t, p.Wait())
	expect(fmt.Sprintf("MAINPID=%d\nREADY=1", p.PID()))
	p.Upgrade(t) // the old process's exit has not been called a stop
	expect(fmt.Sprintf("MAINPID=%d\nREADY=1", p.PID()))
	check(t, p.Stop())
	expect("STOPPING=1")
}

func TestAnUpgradeThatWouldEndTheServiceIsDeclined(t *testing.T) {
	binary, engine := rig.Binary(t), startEngine(t, never)
	container, shell := []string{rig.Tool(t, "unshare"), "-rpf", "--mount-proc"}, rig.Tool(t, "sh")
	for reason, command := range map[string][]string{
		"this is PID 1":              container,
		"PID 1 runs this program":    append(container, shell, "-c", `"$0" "$@"; exit`),
		"the unit needs Type=notify": {shell, "-c", `SYSTEMD_EXEC_PID=$$ exec "$0" "$@"`},
	} {
		t.Run(reason, func(t *testing.T) {
			p := rig.StartProxy(t, command[0], append(command[1:], binary, "-upstream", engine)...)
			check(t, syscall.Kill(lastDescendant(p.PID()), syscall.SIGUSR2))
			p.AwaitLog(t, reason, 1)
			check(t, open(oneShot, p, 0)())
			if strings.Contains(p.Output(), "starting a new process") {
				t.Error("it upgraded all the same")
			}
		})
	}
}

func lastDescendant(pid int) int {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid)) // without it, the signal goes astray and the test fails
	if child, err := strconv.Atoi(strings.TrimSpace(string(children))); err == nil {
		return lastDescendant(child)
	}
	return pid
}
