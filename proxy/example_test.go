package proxy_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"time"

	"github.com/tpsproxy/tpsproxy/proxy"
)

// byteCounter is a tap that reports the size of a reply.
type byteCounter struct {
	bytes int
	total chan<- int
}

func (*byteCounter) RequestBody([]byte, time.Duration)       {}
func (*byteCounter) ReplyHeader(int, http.Header, time.Time) {}
func (c *byteCounter) ReplyBody(p []byte, _ time.Time)       { c.bytes += len(p) }
func (*byteCounter) Delivered(time.Time)                     {}
func (c *byteCounter) End(error, time.Time)                  { c.total <- c.bytes }

func Example() {
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	defer engine.Close()
	upstream, _ := url.Parse(engine.URL)

	totals := make(chan int, 1)
	p, err := proxy.New(proxy.Config{
		Upstream: upstream,
		Tap:      func(*http.Request, time.Time) proxy.Tap { return &byteCounter{total: totals} },
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer p.Close()
	front := httptest.NewServer(p)
	defer front.Close()

	reply, err := http.Get(front.URL)
	if err != nil {
		log.Print(err)
		return
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	fmt.Printf("the client got %q, and the tap saw %d bytes\n", body, <-totals)
	// Output: the client got "hello", and the tap saw 5 bytes
}
