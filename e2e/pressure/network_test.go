//go:build linux

package pressure

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/server/testpaths"
)

func TestMain(m *testing.M) { os.Exit(testpaths.Both{M: m}.Run()) }

// inOwnNetwork runs the test again in network and mount namespaces of its own,
// which reach nothing outside. It calls test there, with the path of tpsproxy.
func inOwnNetwork(t *testing.T, test func(binary string)) {
	const variable = "TEST_BINARY_IN_OWN_NETWORK"
	if binary := os.Getenv(variable); binary != "" {
		runIP(t, "link set lo up")
		test(binary)
		return
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(rig.Tool(t, "unshare"), "-rnm", self, "-test.run=^"+t.Name()+"$", "-test.v", "-test.parallel=16", "-test.timeout=3m")
	cmd.Env = append(os.Environ(), variable+"="+rig.Binary(t), "PATH="+os.Getenv("PATH")+":/usr/sbin")
	output := rig.Run(t, cmd)
	if t.Log(output); strings.Contains(output, "--- SKIP: "+t.Name()+" ") {
		t.SkipNow()
	}
}

func runIP(t *testing.T, arguments string) {
	t.Helper()
	rig.Run(t, exec.Command(rig.Tool(t, "ip"), strings.Fields(arguments)...))
}

func setNetworkOption(t *testing.T, name, value string) {
	t.Helper()
	if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil {
		t.Fatal(err)
	}
}

// limitPorts leaves n ports for connections to each address. They stay taken
// after a close, as they do for an upstream on another machine.
func limitPorts(t *testing.T, n int) {
	setNetworkOption(t, "ipv4/ip_local_port_range", fmt.Sprint(40000, 40000+n-1))
	setNetworkOption(t, "ipv4/tcp_tw_reuse", "0")
}

const (
	networkEvent  = `data: {"model":"m","choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}` + "\n\n"
	networkStream = networkEvent + "data: [DONE]\n\n"
	networkChat   = `{"model":"m","stream":true,"messages":[{"role":"user","content":"Hello"}]}`
)

// startNetworkEngine serves handler at addr, and counts its connections.
func startNetworkEngine(t *testing.T, addr string, handler http.HandlerFunc) (connections *atomic.Int32) {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	connections = new(atomic.Int32)
	s := &httptest.Server{Listener: l, Config: &http.Server{Handler: handler, ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}}}
	s.Start()
	t.Cleanup(func() { _ = s.Config.Close() })
	return connections
}

func sendNetworkEvents(w http.ResponseWriter, events string) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(w, events)
	w.(http.Flusher).Flush()
}

func answerShortStream(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err == nil {
		sendNetworkEvents(w, networkStream)
	}
}

var networkClient = &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 16, MaxConnsPerHost: 16}}

func openNetworkChat(p *rig.Proxy, body string) (*http.Response, error) {
	return networkClient.Post(p.URL+"/v1/chat/completions", "application/json", strings.NewReader(body))
}

// checkNetworkChat returns an error unless the reply has the status and holds the text.
func checkNetworkChat(p *rig.Proxy, body string, status int, text string) error {
	reply, err := openNetworkChat(p, body)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	got, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != status || !bytes.Contains(got, []byte(text)) {
		return errors.Join(fmt.Errorf("got %d %q, want %d with %q", reply.StatusCode, got, status, text), err)
	}
	return nil
}

func TestShortStreamsWithFewPorts(t *testing.T) {
	const clients, each = 16, 400
	inOwnNetwork(t, func(binary string) {
		// With 1,000 the shorter cooldown saves ports. With 40 they run out before it starts.
		for _, ports := range []int{1000, 40} {
			limitPorts(t, ports)
			addr := rig.FreeAddr(t)
			connections := startNetworkEngine(t, addr, answerShortStream)
			p := rig.StartProxy(t, binary, "-upstream", addr)
			if err := checkNetworkChat(p, networkChat, 200, networkStream); err != nil {
				t.Fatal(err)
			}
			<-time.After(1100 * time.Millisecond) // a full cooldown shows that the engine keeps its connections
			var all sync.WaitGroup
			start := time.Now()
			for range clients {
				all.Go(func() {
					for range each {
						if err := checkNetworkChat(p, networkChat, 200, networkStream); err != nil {
							t.Errorf("with %d ports: %v", ports, err)
							return
						}
					}
				})
			}
			all.Wait()
			rate := clients * each / time.Since(start).Seconds()
			waiting := strings.Count(rig.Run(t, exec.Command(rig.Tool(t, "ss"), "-Htn", "state", "time-wait", "dst", addr)), "\n")
			t.Logf("%d ports: %d streams at %.0f a second took %d connections, and left %d in TIME_WAIT",
				ports, clients*each, rate, connections.Load(), waiting)
			// A connection is needed for each stream that ends within one cooldown of 20 ms.
			if most := 200 + int32(rate*.06); connections.Load() > most || waiting > 100 {
				t.Errorf("want at most %d connections, and 100 in TIME_WAIT", most)
			}
		}
	})
}

func TestPortsUsedUp(t *testing.T) {
	inOwnNetwork(t, func(binary string) {
		// The first of this name's addresses refuses, which must not hide the shortage at the second.
		hosts := filepath.Join(t.TempDir(), "hosts")
		if err := errors.Join(
			os.WriteFile(hosts, []byte("::1 localhost\n127.0.0.1 localhost\n"), 0o600),
			syscall.Mount(hosts, "/etc/hosts", "", syscall.MS_BIND, ""),
		); err != nil {
			t.Fatal(err)
		}
		limitPorts(t, 40)
		for _, host := range []string{"127.0.0.1", "localhost"} {
			addr := rig.FreeAddr(t)
			startNetworkEngine(t, addr, answerShortStream)
			p := rig.StartProxy(t, binary, "-upstream", strings.Replace(addr, "127.0.0.1", host, 1))
			release := takeAllPorts(t, addr)
			if err := checkNetworkChat(p, networkChat, 503, `"code":"proxy_overloaded"`); err != nil {
				t.Errorf("%s, with no port: %v", host, err)
			}
			release()
			if err := checkNetworkChat(p, networkChat, 200, networkStream); err != nil {
				t.Errorf("%s, with ports again: %v", host, err)
			}
		}

		// The system's error is the same here, but nothing has run out.
		setNetworkOption(t, "ipv6/conf/lo/disable_ipv6", "1")
		p := rig.StartProxy(t, binary, "-upstream", "http://[::1]:8000")
		if err := checkNetworkChat(p, networkChat, 502, `"code":"upstream_unavailable"`); err != nil {
			t.Errorf("with IPv6 off: %v", err)
		}
	})
}

func takeAllPorts(t *testing.T, addr string) (release func()) {
	var taken []*net.TCPConn
	for {
		c, err := net.Dial("tcp", addr)
		if errors.Is(err, syscall.EADDRNOTAVAIL) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		taken = append(taken, c.(*net.TCPConn))
	}
	return func() {
		for _, c := range taken {
			if err := errors.Join(c.SetLinger(0), c.Close()); err != nil { // a reset frees the port at once
				t.Fatal(err)
			}
		}
	}
}

// vanishLimit is how soon a vanished upstream must be noticed.
const vanishLimit = 30 * time.Second

// A vanishingEngine has an address that is local until it vanishes. From then on
// packets for it leave by a link where nothing answers.
type vanishingEngine struct {
	t           *testing.T
	ip          string
	proxy       *rig.Proxy
	connections *atomic.Int32
	reached     chan bool // a chat's headers have arrived
	vanished    time.Time
}

var vanishingEngines atomic.Int32

func startVanishingEngine(t *testing.T, binary string, chat http.HandlerFunc) *vanishingEngine {
	t.Parallel()
	e := &vanishingEngine{t: t, ip: fmt.Sprint("192.0.2.", 1+vanishingEngines.Add(1)), reached: make(chan bool, 1)}
	runIP(t, "route add local "+e.ip+" dev lo src 192.0.2.1")
	e.connections = startNetworkEngine(t, e.ip+":8000", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			e.reached <- true
			chat(w, r)
		}
	})
	e.proxy = rig.StartProxy(t, binary, "-upstream", e.ip+":8000")
	return e
}

// leaveIdleConnection gives the proxy a connection, and checks that it makes no other.
func (e *vanishingEngine) leaveIdleConnection() {
	if _, err := rig.Get(e.proxy.URL + "/health"); err != nil {
		e.t.Fatal(err)
	}
	e.t.Cleanup(func() {
		if n := e.connections.Load(); n != 1 {
			e.t.Errorf("the engine had %d connections, want one that was reused", n)
		}
	})
}

func (e *vanishingEngine) vanish() {
	runIP(e.t, "route del local "+e.ip+" dev lo")
	e.vanished = time.Now()
}

// vanishOnRequest expects a 502 for a chat that has been at the engine for a while.
func (e *vanishingEngine) vanishOnRequest(body string, after time.Duration) {
	result := make(chan error, 1)
	go func() { result <- checkNetworkChat(e.proxy, body, 502, "upstream_unavailable") }()
	select {
	case <-e.reached:
	case err := <-result:
		e.t.Fatalf("the request ended before it reached the engine: %v", err)
	}
	<-time.After(after)
	e.vanish()
	e.checkNoticed(<-result, "upstream_error")
}

func (e *vanishingEngine) checkNoticed(err error, outcome string) {
	took := time.Since(e.vanished)
	if e.t.Logf("noticed after %.1f s", took.Seconds()); err != nil || took > vanishLimit {
		e.t.Fatalf("want that within %s, and no error: %v", vanishLimit, err)
	}
	rig.Eventually(e.t, 10*time.Second, func() error {
		records := e.proxy.Records(e.t, 1)
		if got := string(records[len(records)-1].Outcome); got != outcome {
			return fmt.Errorf("the outcome is %s, want %s", got, outcome)
		}
		return nil
	})
}

func TestAVanishedUpstream(t *testing.T) {
	inOwnNetwork(t, func(binary string) {
		runIP(t, "link add name near arp off type veth peer name far")
		runIP(t, "address add 192.0.2.1/24 dev near")
		runIP(t, "link set near up")
		runIP(t, "link set far up")
		upload := networkChat + strings.Repeat(" ", 32<<20) // more than the sockets hold
		hang := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

		for name, reused := range map[string]bool{"new": false, "reused": true} {
			start := func(t *testing.T, chat http.HandlerFunc) *vanishingEngine {
				e := startVanishingEngine(t, binary, chat)
				if reused {
					e.leaveIdleConnection()
				}
				return e
			}
			t.Run(name+", before the request", func(t *testing.T) {
				e := start(t, hang)
				e.vanish()
				e.checkNoticed(checkNetworkChat(e.proxy, networkChat, 502, "upstream_unavailable"), "upstream_error")
			})
			t.Run(name+", before the reply", func(t *testing.T) { start(t, hang).vanishOnRequest(networkChat, time.Second) })
			t.Run(name+", during the reply", func(t *testing.T) {
				e := start(t, func(w http.ResponseWriter, r *http.Request) {
					sendNetworkEvents(w, `data: {"choices":[{"delta":{"content":"Hi"}}]}`+"\n\n")
					hang(w, r)
				})
				reply, err := openNetworkChat(e.proxy, networkChat)
				if err != nil {
					t.Fatal(err)
				}
				defer reply.Body.Close()
				e.vanish()
				if _, err := io.ReadAll(reply.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
					t.Errorf("the reply ended with %v, want a broken transfer", err)
				}
				e.checkNoticed(nil, "truncated")
			})
		}

		t.Run("during an upload that it was not reading", func(t *testing.T) {
			// After 13 s the kernel's own probes are too far apart, unless it can be told otherwise.
			unread := time.Second
			if _, err := os.Stat("/proc/sys/net/ipv4/tcp_rto_max_ms"); err == nil {
				unread = 14 * time.Second
			}
			startVanishingEngine(t, binary, hang).vanishOnRequest(upload, unread)
		})

		for name, body := range map[string]string{"silent": networkChat, "not reading": upload} {
			t.Run("but not one that is alive and "+name, func(t *testing.T) {
				e := startVanishingEngine(t, binary, func(w http.ResponseWriter, r *http.Request) {
					<-time.After(vanishLimit)
					answerShortStream(w, r)
				})
				if err := checkNetworkChat(e.proxy, body, 200, networkStream); err != nil {
					t.Error(err)
				}
			})
		}
	})
}
