package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// sendRaw writes a request on a new connection.
func sendRaw(t *testing.T, url, request string) net.Conn {
	c := must(net.Dial("tcp", strings.TrimPrefix(url, "http://")))
	t.Cleanup(func() { _ = c.Close() })
	fmt.Fprint(c, request)
	return c
}

func TestARefusalByTheHTTPServerIsTheClientsError(t *testing.T) {
	in := launch(t, engine(t, answer))
	for code, request := range map[string]string{"400": "utter-nonsense\r\n\r\n", "505": "GET / HTTP/3.0\r\n\r\n"} {
		equal(t, "status", string(must(io.ReadAll(sendRaw(t, in.urls[0], request)))[9:12]), code)
		equal(t, code+"s", in.metric("requests_total", `code="`+code+`"`, `endpoint="other"`, `outcome="client_error"`), 1)
		in.stderr.lines(t, 1, `"status":`+code)
	}
	equal(t, "requests", in.metric("requests_total"), 2)
}

func TestPastMaxConnections(t *testing.T) {
	cue := make(chan bool, 1)
	in := launch(t, engine(t, answerOnCue(cue)), "MAX_CONNECTIONS=1")
	rest := in.stream()
	if status, body := in.chat(chatBody); status != 503 || !strings.Contains(body, "proxy_overloaded") {
		t.Errorf("got %d and %s", status, body)
	}
	equal(t, "outcome", in.record(1).Outcome, meter.OutcomeProxyError)
	equal(t, "refusals", in.metric("requests_total", `code="503"`, `outcome="proxy_error"`), 1)
	in.stderr.lines(t, 1, "the limit is 1")
	cue <- true
	equal(t, "the stream", wordEvent+string(must(io.ReadAll(rest))), wholeStream)
}

func TestMaxConnectionsBeyondTheDescriptors(t *testing.T) {
	launch(t, engine(t, answer), "MAX_CONNECTIONS=2000000").stderr.lines(t, 1, "allows fewer connections")
}

func TestProbesPassTheAdminLimit(t *testing.T) {
	in := launch(t, engine(t, answer), "HEADER_TIMEOUT=1h")
	for { // each is in mid-request, so none gives up its place
		c := sendRaw(t, in.admin, "GET /nothing HTTP/1.1\r\nHost: a\r\n\r\n")
		reply := must(http.ReadResponse(bufio.NewReader(c), nil))
		if _ = reply.Body.Close(); reply.StatusCode == http.StatusServiceUnavailable {
			break
		}
		fmt.Fprint(c, "GET")
	}
	equal(t, "/healthz", in.get(in.admin+"/healthz"), 200)
	equal(t, "/readyz", in.get(in.admin+"/readyz"), 200)
}

func TestAResetDuringABlockedUpload(t *testing.T) {
	arrived, over := make(chan bool, 1), make(chan bool)
	defer close(over)
	in := launch(t, engine(t, func(http.ResponseWriter, *http.Request) {
		arrived <- true
		<-over
	}))
	c := sendRaw(t, in.urls[0], "POST "+chatPath+" HTTP/1.1\r\nHost: a\r\nContent-Length: 600000000\r\n\r\n")
	for piece := make([]byte, 64<<10); ; { // until the buffers are full
		_ = c.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
		if _, err := c.Write(piece); err != nil {
			break
		}
	}
	receive(t, arrived)
	_, _ = c.(*net.TCPConn).SetLinger(0), c.Close()
	equal(t, "outcome", in.record(1).Outcome, meter.OutcomeClientAbort)
}
