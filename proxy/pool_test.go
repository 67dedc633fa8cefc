package proxy

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"
)

// The clock is synctest's, which needs pipes in place of sockets.
func TestIdleConnectionsAreClosedBeforeAnEngineWouldCloseThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const streams = 8
		upstream, idled := must(url.Parse("http://engine")), make(chan time.Duration, streams)
		p := newPool(upstream, nil, 0)
		p.dialer.dialSocket = func(context.Context, string, string) (net.Conn, error) {
			ours, engines := net.Pipe()
			go func() {
				must(http.ReadRequest(bufio.NewReader(engines)))
				must(io.WriteString(engines, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"))
				since := time.Now()
				must(io.Copy(io.Discard, engines))
				idled <- time.Since(since)
			}()
			return ours, nil
		}
		for range streams { // each gets a new connection, since the others are cooling down
			reply, err := p.roundTrip(must(http.NewRequest(http.MethodGet, upstream.String(), nil)), nil)
			if err != nil {
				t.Fatal(err)
			}
			must(io.Copy(io.Discard, reply.Body))
			if err := reply.Body.Close(); err != nil {
				t.Fatal(err)
			}
			<-time.After(cooldownAfterStream / streams)
		}
		for range streams {
			if took := <-idled; took < idleLimit || took >= 5*time.Second {
				t.Errorf("a connection was kept for %s, want at least %s and under 5s", took, idleLimit)
			}
		}
	})
}

func TestAReplyWithNoBodyFreesItsConnectionAtOnce(t *testing.T) {
	upstream, _ := keepAliveUpstream(t, "HTTP/1.1 204 No Content\r\n\r\n")
	p := newPool(must(url.Parse(upstream)), nil, 1)
	defer p.close()
	for range 2 {
		reply, err := p.roundTrip(must(http.NewRequest(http.MethodGet, upstream, nil)), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
	}
}
