package soak

import (
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type ending int

const (
	completes ending = iota
	clientLeaves
	engineResets
)

// A plan is one request and its reply. Both ends derive it from its number.
type plan struct {
	request string
	pieces  []string
	ending  ending
	cutAt   int // the piece after which the client leaves or the engine resets
}

func planFor(n int) plan {
	random := rand.New(rand.NewPCG(uint64(n), 0))
	streamed, tokens := random.IntN(5) > 0, 3+random.IntN(20)
	p := plan{request: fmt.Sprintf(`{"messages":[{"content":"%s"}],"model":"m%d","stream":%t}`, strings.Repeat("say ", random.IntN(2000)), n%3, streamed)}
	head := fmt.Sprintf(`{"id":"r%d","model":"m%d",`, n, n%3)
	usage := fmt.Sprintf(`"usage":{"prompt_tokens":9,"completion_tokens":%d}}`, tokens+random.IntN(3))
	if streamed {
		for range tokens {
			p.pieces = append(p.pieces, fmt.Sprintf(`data: %s"choices":[{"delta":{"content":" %x"}}]}`+"\n\n", head, random.Uint32()))
		}
		p.pieces = append(p.pieces, "data: "+head+`"choices":[{"finish_reason":"stop"}]}`+"\n\n")
		if random.IntN(10) > 0 {
			p.pieces = append(p.pieces, "data: "+head+usage+"\n\n")
		}
		p.pieces = append(p.pieces, "data: [DONE]\n\n")
	} else {
		p.pieces = []string{head, `"choices":[{"message":{"content":"text"},"finish_reason":"stop"}],`, usage}
	}
	if chance := random.IntN(20); chance < 2 {
		p.ending, p.cutAt = clientLeaves+ending(chance), random.IntN(2)
	}
	return p
}

// An engine plays plans, and can be restarted on the same address.
type engine struct {
	t        *testing.T
	addr     string
	server   *http.Server
	received []atomic.Int32 // by plan
	// barrier holds the first requests until all of the clients are in.
	barrier chan struct{}
	held    atomic.Int32
	clients int
	// headsRead has a channel for each running plan, which is closed when its client has the head.
	headsRead sync.Map
}

func (e *engine) start() {
	l, err := net.Listen("tcp", e.addr)
	if err != nil {
		e.t.Error(err)
		return
	}
	server := &http.Server{Handler: e, ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Second}
	e.server = server
	go func() { _ = server.Serve(l) }() // it ends with Close
}

func (e *engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n, _ := strconv.Atoi(r.Header.Get("X-Plan"))
	p := planFor(n)
	if e.received[n].Add(1) > 1 {
		e.t.Errorf("request %d was sent twice", n)
	}
	sum := crc32.NewIEEE()
	if _, err := io.Copy(sum, r.Body); err != nil {
		return
	}
	if got, want := sum.Sum32(), crc32.ChecksumIEEE([]byte(p.request)); got != want {
		e.t.Errorf("request %d was changed: its checksum is %08x, want %08x", n, got, want)
	}
	if e.barrier != nil && int(e.held.Add(1)) <= e.clients {
		<-e.barrier
	}

	w.Header().Set("Content-Type", "application/json")
	if strings.HasPrefix(p.pieces[0], "data") {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	control := http.NewResponseController(w)
	for i, piece := range p.pieces {
		fmt.Fprint(w, piece)
		_ = control.Flush()
		switch {
		case p.ending == clientLeaves && i == p.cutAt:
			<-r.Context().Done() // or the soak hangs: the proxy must pass it on
			return
		case p.ending == engineResets && i == p.cutAt:
			if c, _, err := control.Hijack(); err == nil {
				_, _ = c.(*net.TCPConn).SetLinger(0), c.Close()
			}
			return
		case i == 0 && n%4 > 0: // a reply that has all come with its head would not take the fast path
			if read, ok := e.headsRead.Load(n); ok {
				<-read.(chan struct{})
			}
		}
	}
}
