package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestManyShortStreamsShareConnections(t *testing.T) {
	for spacing, want := range map[time.Duration]int32{
		time.Millisecond:       manyCooling,
		200 * time.Microsecond: 100, // those of one short cooldown
	} {
		upstream, connections := keepAliveUpstream(t, streamedReply)
		f := newFront(t, upstream)
		clock := f.stopClock()
		f.checkServed(t)
		clock.advance(cooldownAfterStream) // which shows that the upstream keeps its connections
		for range 300 {
			f.checkServed(t)
			clock.advance(spacing)
		}
		checkEqual(t, "the number of connections", connections.Load(), want)
	}
}

// A closingUpstream closes a connection after one stream, as llama.cpp does.
type closingUpstream struct {
	url         string
	connections atomic.Int32
	// While it is prompt it closes at once. Otherwise it loses every race, and
	// closes when the next request is on the connection, unless it is reformed.
	prompt, reformed atomic.Bool
	closed           chan error // when the proxy has closed its side too
}

func newClosingUpstream(t *testing.T) *closingUpstream {
	u := &closingUpstream{closed: make(chan error, 1)}
	u.url = rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		u.connections.Add(1)
		for served := false; readRequest(from) && (!served || u.reformed.Load()); served = true {
			prompt := u.prompt.Swap(false)
			if send(c, streamedReply); prompt {
				_ = c.(*net.TCPConn).CloseWrite()
				_, err := from.ReadByte()
				u.closed <- err
			}
		}
	})
	return u
}

func (u *closingUpstream) closeOnePromptly(t *testing.T, f *front) {
	t.Helper()
	u.prompt.Store(true)
	f.checkServed(t)
	if err := receive(t, u.closed); !errors.Is(err, io.EOF) {
		t.Fatalf("the upstream read %v, want EOF", err)
	}
}

func TestAnUpstreamThatClosesAfterStreamsKeepsTheFullCooldown(t *testing.T) {
	u := newClosingUpstream(t)
	f := newFront(t, u.url)
	clock := f.stopClock()
	burst := func() (connections int32) {
		before := u.connections.Load()
		for range 3 * manyCooling {
			f.checkServed(t)
			clock.advance(time.Millisecond)
		}
		return u.connections.Load() - before
	}
	u.closeOnePromptly(t, f)
	burst()
	clock.advance(time.Hour) // which shows nothing about the upstream
	burst()

	u.reformed.Store(true)
	clock.advance(cooldownAfterStream)
	f.checkServed(t) // on a connection that has outlasted its cooldown
	clock.advance(time.Hour)
	checkEqual(t, "the number of new connections", burst(), manyCooling)
}

func TestAnUpstreamIsNotTrustedBeforeItHasKeptAConnection(t *testing.T) {
	f := newFront(t, newClosingUpstream(t).url)
	clock := f.stopClock()
	for range 3 * manyCooling {
		f.checkServed(t)
		clock.advance(time.Millisecond)
	}
}

func TestAFailedEarlyReuseEndsTheTrust(t *testing.T) {
	u := newClosingUpstream(t)
	u.reformed.Store(true)
	f := newFront(t, u.url)
	clock := f.stopClock()
	f.checkServed(t)
	clock.advance(cooldownAfterStream)
	for range manyCooling {
		f.checkServed(t)
	}
	clock.advance(shortCooldown)
	u.reformed.Store(false)
	checkEqual(t, "the status on a connection that closes", f.post(strings.NewReader("{}")).status, http.StatusBadGateway)
	for range manyCooling {
		f.checkServed(t)
	}
}

func TestInAShortageAConnectionThatMayCloseIsFreedAndNotReused(t *testing.T) {
	u := newClosingUpstream(t)
	f := newLimitedFront(t, u.url, 0)
	f.stopClock()
	failing := f.failDials(syscall.EMFILE)
	u.closeOnePromptly(t, f.front)
	f.checkServed(t)
	failing.Store(true)
	f.checkRefused(t, f.post(strings.NewReader("{}")), syscall.EMFILE.Error())

	// Now there is room for one connection.
	failing.Store(false)
	f.checkServed(t)
	dial := f.proxy.conns.dialer.dialSocket
	f.proxy.conns.dialer.dialSocket = func(ctx context.Context, network, address string) (net.Conn, error) {
		failing.Store(f.proxy.conns.open.Load() > 1)
		return dial(ctx, network, address)
	}
	f.checkServed(t)
}
