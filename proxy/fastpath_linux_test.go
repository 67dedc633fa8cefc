package proxy

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/server/testpaths"
)

func requireFastPath(t *testing.T) {
	if !testpaths.Fast() || runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		t.Skip("it is for the fast path")
	}
}

// goroutinesIn counts those that are inside a function.
func goroutinesIn(function string) int {
	stacks := make([]byte, 16<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), function+"(")
}

func awaitGoroutines(t *testing.T, function string, want int) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); goroutinesIn(function) != want; runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatalf("%d goroutines are in %s, want %d", goroutinesIn(function), function, want)
		}
	}
}

const inLoop, inServer = "relay.(*loop).run", "http.(*conn).serve"

func TestStreamsShareLoopsAndHaveNoGoroutines(t *testing.T) {
	requireFastPath(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	u := newStreamer(t)
	f := newFront(t, u.url)
	var (
		upstreams []net.Conn
		replies   []*http.Response
	)
	for _, step := range []struct{ streams, loops int }{{64, 1}, {65, 2}, {400, 3}} {
		for len(replies) < step.streams {
			_, from := f.dial(t, get)
			upstream, reply := u.await(t, from)                                      //nolint:bodyclose // collect closes it
			upstreams, replies = append(upstreams, upstream), append(replies, reply) //nolint:bodyclose // collect closes it
		}
		awaitGoroutines(t, inServer, 0)
		awaitGoroutines(t, inLoop, step.loops)
	}
	for _, upstream := range upstreams {
		send(upstream, chunk(upstream.RemoteAddr().String())+streamEnd)
	}
	for i, reply := range replies {
		checkEqual(t, "a body", collect(reply, nil).body, upstreams[i].RemoteAddr().String())
	}
	awaitGoroutines(t, inLoop, 0)
}

// A timedTap reports each piece with its write. hold, unless it is nil, stops it at the piece "hold".
type timedTap struct {
	brokenTap
	pieces chan timedPiece
	hold   chan bool
	last   timedPiece
}

type timedPiece struct {
	size               int
	arrived, delivered time.Time
}

func (p *timedTap) ReplyBody(piece []byte, at time.Time) {
	if p.last = (timedPiece{size: len(piece), arrived: at}); string(piece) == "hold" {
		p.hold <- true
		<-p.hold
	}
}

func (p *timedTap) Delivered(at time.Time) {
	p.last.delivered = at
	p.pieces <- p.last
}

func (p *timedTap) End(error, time.Time) { close(p.pieces) }

func newTimedStream(t *testing.T) (tap *timedTap, upstream net.Conn, reply *http.Response) {
	requireFastPath(t)
	u := newStreamer(t)
	tap = &timedTap{pieces: make(chan timedPiece, 100_000), hold: make(chan bool)}
	f := newFront(t, u.url, func(cfg *Config, _ *httptest.Server) { cfg.Tap = func(*http.Request, time.Time) Tap { return tap } })
	_, from := f.dial(t, get)
	upstream, reply = u.await(t, from)
	return tap, upstream, reply
}

func TestAPieceIsTimedByItsArrivalAndNotByItsRead(t *testing.T) {
	tap, upstream, reply := newTimedStream(t)
	defer reply.Body.Close()
	defer upstream.Close()
	// The kernel starts to stamp packets a moment after the first socket asks it to.
	for deadline := time.Now().Add(waitTimeout / 2); ; {
		send(upstream, chunk("hold"))
		receive(t, tap.hold)
		before := time.Now()
		send(upstream, chunk("timed"))
		sent := time.Now()
		tap.hold <- true
		receive(t, tap.pieces)
		got := receive(t, tap.pieces)
		if !got.delivered.Equal(got.arrived) {
			t.Fatalf("the client is blamed for %v", got.delivered.Sub(got.arrived))
		}
		if got.arrived.After(before) && got.arrived.Before(sent) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("a piece that was sent within %v arrived after %v", sent.Sub(before), got.arrived.Sub(before))
		}
	}
}

func TestTimeBlockedOnTheClientIsShownApart(t *testing.T) {
	tap, upstream, reply := newTimedStream(t)
	defer reply.Body.Close()
	receive(t, flood(upstream, floodSize))
	stuck := time.Now()
	must(io.Copy(io.Discard, reply.Body))
	var last time.Time
	size, covered := 0, false
	for p := range tap.pieces {
		if p.arrived.Before(last) || p.delivered.Before(p.arrived) || p.size > 0 && !p.delivered.Equal(p.arrived) {
			t.Fatalf("after %v came %+v", last, p)
		}
		last, size, covered = p.delivered, size+p.size, covered || p.arrived.Before(stuck) && p.delivered.After(stuck)
	}
	checkEqual(t, "the bytes shown", size, floodSize)
	checkEqual(t, "whether a write covers the moment when the upstream was stuck", covered, true)
}

func TestADrainWaitsForADetachedStream(t *testing.T) {
	requireFastPath(t)
	u := newStreamer(t)
	f := newFront(t, u.url)
	c, from := f.dial(t, get)
	upstream, reply := u.await(t, from)
	awaitGoroutines(t, inServer, 0)
	over, cancel := context.WithCancel(t.Context())
	cancel()
	checkEqual(t, "whether all requests have ended", f.own.Drain(over, 0), false)

	send(upstream, chunk("ok")+streamEnd)
	checkEqual(t, "the body", collect(reply, nil).body, "ok")
	receive(t, f.ended)
	// That reply promised to keep the connection, so one more request is served.
	send(c, get)
	u.finish(t, f, from)
	checkClosed(t, from)
	checkEqual(t, "whether all requests have ended", f.own.Drain(t.Context(), 0), true)
}

func TestAShutdownCutsDetachedStreams(t *testing.T) {
	requireFastPath(t)
	u := newStreamer(t)
	f := newFront(t, u.url)
	var replies []*http.Response
	for _, blocked := range []bool{false, true} {
		_, from := f.dial(t, get)
		upstream, reply := u.await(t, from)            //nolint:bodyclose // collect closes it
		if replies = append(replies, reply); blocked { //nolint:bodyclose // collect closes it
			receive(t, flood(upstream, floodSize))
		}
	}
	f.cutShort(http.ErrServerClosed)
	for range replies {
		checkEqual(t, "the cause", receive(t, f.ended).cause, http.ErrServerClosed)
		receive(t, u.closed)
	}
	for _, reply := range replies {
		if collect(reply, nil).err == nil {
			t.Error("a cut stream ended cleanly")
		}
	}
}

func TestWithNoDescriptorForTheFastPathAStreamTakesThePortableOne(t *testing.T) {
	requireFastPath(t)
	asked := make(chan net.Conn)
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		readRequest(from)
		asked <- c
		readRequest(from)
	}))
	_, from := f.dial(t, get)
	upstream := receive(t, asked)
	defer useUpDescriptors(t)()
	send(upstream, streamHead)
	reply := must(http.ReadResponse(from, nil))
	checkEqual(t, "the number of handlers", goroutinesIn(inServer), 1)
	send(upstream, chunk("ok")+streamEnd)
	checkEqual(t, "the body", collect(reply, nil).body, "ok")
}

// The speed leaves out the tokens of the first piece, so that must hold all that had come by its time.
func TestWhatCameWithTheHeadIsOnePiece(t *testing.T) {
	requireFastPath(t)
	const events, size = 40, 250
	tap := &timedTap{pieces: make(chan timedPiece, events)}
	upstream, _ := keepAliveUpstream(t, streamHead+strings.Repeat(chunk(strings.Repeat("x", size)), events))
	f := newFront(t, upstream, func(cfg *Config, _ *httptest.Server) { cfg.Tap = func(*http.Request, time.Time) Tap { return tap } })
	f.dial(t, get)
	checkEqual(t, "the first piece's size", receive(t, tap.pieces).size, events*size)
}
