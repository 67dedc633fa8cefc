package proxy

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tpsproxy/tpsproxy/meter"
)

type fault int

const (
	noFault fault = iota
	upstreamCloses
	upstreamResets
	badFraming
	clientLeaves
	faults
)

// A script is one exchange, with all that its two ends do.
type script struct {
	fault                     fault
	overUnix, http10, filters bool
	writes                    []string // by the upstream
	// data is what the reply holds before any fault that falls between chunks.
	data string
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func randomEvents(random *rand.Rand) (events []string) {
	const start = `data: {"id":"c-1","object":"chat.completion.chunk","model":"m","choices":[`
	tokens := 1 + random.IntN(30)
	for range tokens {
		text := pick(random, " word", "0\\r\\n", "é", " and")
		if random.IntN(100) == 0 {
			text = strings.Repeat(text, 30_000) // more than one read takes
		}
		events = append(events, start+`{"index":0,"delta":{"content":"`+text+`"}}]}`+"\n\n")
	}
	events = append(events, start+`{"index":0,"delta":{},"finish_reason":"stop"}]}`+"\n\n")
	if random.IntN(3) > 0 {
		events = append(events, fmt.Sprintf(start+`],"usage":{"prompt_tokens":9,"completion_tokens":%d}}`+"\n\n", tokens))
	}
	return append(events, "data: [DONE]\n\n")
}

// splitRandomly cuts a text into about so many pieces.
func splitRandomly(random *rand.Rand, text string, pieces int) (split []string) {
	for mean := len(text)/pieces + 1; text != ""; {
		size := min(1+random.IntN(2*mean), len(text))
		split, text = append(split, text[:size]), text[size:]
	}
	return split
}

func newScript(seed uint64) script {
	random := rand.New(rand.NewPCG(seed, 0))
	s := script{fault: fault(seed) % faults, overUnix: random.IntN(4) > 0, http10: random.IntN(5) == 0, filters: random.IntN(4) == 0}
	chunks := randomEvents(random)
	if s.fault != noFault {
		chunks = chunks[:1+random.IntN(len(chunks))]
	}
	if s.data = strings.Join(chunks, ""); random.IntN(2) == 0 {
		chunks = splitRandomly(random, s.data, 40)
	}
	var body string
	for _, chunk := range chunks {
		body += fmt.Sprintf(pick(random, "%x", "%x", "%X", "%08x", "%x;a=b", "%x ")+"\r\n%s\r\n", len(chunk), chunk)
	}
	switch s.fault {
	case noFault:
		body += pick(random, "0", "000", "0;last") + "\r\n" + pick(random, "", "", "X-Sum: 1\r\nX-Other: 2\r\n") + "\r\n"
	case upstreamCloses, upstreamResets:
		body = pick(random, body, body[:random.IntN(len(body))], body+"0\r\n")
	case badFraming:
		body += pick(random, "zz\r\n", "1\n!\r\n", "1\r\n!!\r\n", "\r\n", "0\r\nno colon\r\n", "-1\r\n") + "0\r\n\r\n"
	}
	head := "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n" +
		pick(random, "", "", "Trailer: X-Sum\r\n", "Connection: close\r\n") + "\r\n"
	s.writes = splitRandomly(random, head+body, pick(random, 2, 10, 200))
	return s
}

// serve waits after each write until it has been acknowledged or, on a Unix socket, read.
func (s script) serve(c net.Conn) {
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(waitTimeout))
	from := bufio.NewReader(c)
	readRequest(from)
	for _, piece := range s.writes {
		send(c, piece)
		for queued := 1; queued > 0; runtime.Gosched() {
			_ = must(c.(syscall.Conn).SyscallConn()).Control(func(fd uintptr) {
				if queued, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ); poll(fd, unix.POLLRDHUP) {
					queued = 0
				}
			})
		}
	}
	if tcp, ok := c.(*net.TCPConn); ok && s.fault == upstreamResets {
		_ = tcp.SetLinger(0)
	}
	if s.fault == badFraming || s.fault == clientLeaves {
		_, _ = io.Copy(io.Discard, from) // only the proxy can end these
	}
}

func poll(fd uintptr, events int16) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
	return n > 0
}

// upperLines is a filter that holds back the start of a line.
func upperLines() Filter {
	var held []byte
	return func(piece []byte, last bool) []byte {
		held = append(held, piece...)
		end := bytes.LastIndexByte(held, '\n') + 1
		if last {
			end = len(held)
		}
		out := bytes.ToUpper(held[:end])
		held = held[end:]
		return out
	}
}

// A pathTap sees the fast path by this: it counts no time for a write.
type pathTap struct {
	Tap
	read time.Time
	fast *atomic.Bool
}

func (p *pathTap) ReplyBody(piece []byte, at time.Time) {
	p.read = at
	p.Tap.ReplyBody(piece, at)
}

func (p *pathTap) Delivered(at time.Time) {
	if at.Equal(p.read) {
		p.fast.Store(true)
	}
	p.Tap.Delivered(at)
}

// An observation is what the client and the operator get, without what depends on time.
type observation struct {
	Status          int
	Header, Trailer http.Header
	Body            string
	Whole, Closes   bool
	Record          meter.Record
}

func (s script) run(t *testing.T, allowFastPath bool) (got observation, tookFastPath bool) {
	var (
		l        net.Listener
		upstream string
		served   sync.WaitGroup
		fast     atomic.Bool
	)
	if s.overUnix {
		l = listenUnix(t)
		upstream = "unix://" + l.Addr().String()
	} else {
		l = must(net.Listen("tcp", "127.0.0.1:0"))
		upstream = "http://" + l.Addr().String()
	}
	defer l.Close()
	served.Go(func() { s.serve(must(l.Accept())) })
	defer served.Wait()

	m, records := meter.New(meter.Config{}), make(chan *meter.Record, 1)
	keep := func(r *meter.Record) { records <- r }
	m.Observe(meter.Observer{Record: keep, Other: keep})
	f := newFrontOn(t, allowFastPath, upstream, func(cfg *Config, server *httptest.Server) {
		cfg.Tap = func(r *http.Request, at time.Time) Tap { return &pathTap{Tap: m.Begin(r, at), fast: &fast} }
		if s.filters {
			filteredBy(upperLines)(cfg, server)
		}
	})

	const request = `{"model":"m","stream":true,"messages":[{"role":"user","content":"Hello"}]}`
	version := map[bool]string{false: "1.1", true: "1.0"}[s.http10]
	c, from := f.dial(t, fmt.Sprintf("POST /v1/chat/completions HTTP/%s\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", version, len(request), request))
	reply := must(http.ReadResponse(from, nil))
	body := io.Reader(reply.Body)
	if s.fault == clientLeaves {
		body = io.LimitReader(body, int64(len(s.data)))
	}
	data, err := io.ReadAll(body)
	_ = c.Close()
	r := receive(t, records)
	return observation{reply.StatusCode, reply.Header, reply.Trailer, string(data), err == nil, reply.Close, meter.Record{
		Model: r.Model, Endpoint: r.Endpoint, Status: r.Status, Outcome: r.Outcome, ID: r.ID, FinishReason: r.FinishReason, Streamed: r.Streamed,
		Events: r.Events, InputTokens: r.InputTokens, OutputTokens: r.OutputTokens, InputTokenSource: r.InputTokenSource, TokenSource: r.TokenSource,
	}}, fast.Load()
}

func TestBothPathsGiveTheSameBytesAndRecords(t *testing.T) {
	requireFastPath(t)
	const scripts = 300
	var onFast int
	var outcomes []meter.Outcome
	for seed := range uint64(scripts) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newScript(seed)
			want, wronglyFast := s.run(t, false)
			got, fast := s.run(t, true)
			if !reflect.DeepEqual(got, want) {
				t.Errorf("the fast path gave\n%.3000s\nand the portable one\n%.3000s", must(json.Marshal(got)), must(json.Marshal(want)))
			}
			checkEqual(t, "whether the portable run took the fast path", wronglyFast, false)
			checkEqual(t, "whether the reply is whole", got.Whole, s.fault == noFault || s.fault == clientLeaves)
			if s.fault == noFault && !s.filters {
				checkEqual(t, "the body", got.Body, s.data)
			}
			if outcomes = append(outcomes, got.Record.Outcome); fast {
				onFast++
			}
		})
	}
	if len(outcomes) < scripts {
		return // some were chosen by name
	}
	if onFast < scripts*8/10 {
		t.Errorf("only %d of %d scripts took the fast path", onFast, scripts)
	}
	for _, outcome := range []meter.Outcome{meter.OutcomeOK, meter.OutcomeTruncated, meter.OutcomeClientAbort} {
		if !slices.Contains(outcomes, outcome) {
			t.Errorf("no script ended as %s", outcome)
		}
	}
}
