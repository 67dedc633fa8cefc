package proxy

import (
	"fmt"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// A Tap watches one request. It runs in the request's path, so it must be
// quick, and it may neither keep nor change what it is shown.
//
// RequestBody is called from another goroutine than the other methods, at any
// time, even after End.
type Tap interface {
	// RequestBody shows a piece of the request, and how long the client took
	// to provide it.
	RequestBody(p []byte, waited time.Duration)
	// ReplyHeader shows the final status that the client is sent.
	ReplyHeader(status int, header http.Header, at time.Time)
	// ReplyBody shows a piece of the reply, and when the read of it returned.
	ReplyBody(p []byte, at time.Time)
	// Delivered follows each ReplyBody once the write to the client is over.
	Delivered(at time.Time)
	// End is called exactly once. The cause is nil after a whole reply,
	// [context.Canceled] if the client left, [http.ErrServerClosed] at
	// shutdown, the reason for a refusal as [Config.OnOverload] is told it, and
	// else the upstream's failure.
	End(cause error, at time.Time)
}

// guardedTap keeps a tap's panics from the request. After one, the tap is told
// only of the end.
type guardedTap struct {
	tap     Tap
	onPanic func(error)
	off     atomic.Bool
	ended   bool
}

func (g *guardedTap) open(cfg *Config, r *http.Request, at time.Time) {
	g.onPanic = cfg.OnTapPanic
	defer g.recoverPanic()
	if cfg.Tap != nil {
		g.tap = cfg.Tap(r, at)
	}
}

// call runs f, which calls the tap, unless there is none or it has panicked.
func (g *guardedTap) call(f func(Tap)) {
	if g.tap != nil && !g.off.Load() {
		defer g.recoverPanic()
		f(g.tap)
	}
}

func (g *guardedTap) end(cause error, at time.Time) {
	if g.tap != nil && !g.ended {
		g.ended = true
		defer g.recoverPanic()
		g.tap.End(cause, at)
	}
}

func (g *guardedTap) recoverPanic() {
	if v := recover(); v != nil {
		g.off.Store(true)
		if g.onPanic != nil {
			g.onPanic(fmt.Errorf("panic in a tap: %v\n%s", v, debug.Stack()))
		}
	}
}
