package sweep

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

// A plan is a step to take: so many users, or else arrivals a second, measured for so long.
type plan struct {
	users  int
	rate   float64
	length time.Duration
}

// A liveStep is a step whose load is on.
type liveStep struct {
	analysis.Step
	// stop cuts off the requests that are left.
	stop    func()
	failure atomic.Pointer[error] // the first
}

func (s *liveStep) fail(err error) { s.failure.CompareAndSwap(nil, &err) }

// step holds a load, and returns false if it was stopped too soon to measure anything.
//
// The load goes on until the requests that cross the end of the steady part are
// over, so that they have true counts and ran at full load throughout. That
// takes at most as long again, or as long as it takes to tell a hang.
func (r *run) step(ctx context.Context, p plan) bool {
	if p.length >= 2*r.Duration {
		fmt.Fprintf(r.Stderr, "The next step is measured for %s, to have enough requests.\n", p.length.Round(time.Second))
	}
	from := r.Now().Add(r.Warmup)
	patience := patienceFor(r.Meter.Targets(r.Model), p.length)
	r.cutOffs.reset(patience)

	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	live := &liveStep{
		Step: analysis.Step{Concurrency: p.users, Rate: p.rate, Window: analysis.Window{From: from, To: from.Add(p.length)}},
		stop: sync.OnceFunc(func() {
			r.cutOffs.cut(r.Meter.NoProgress(r.Now()).For)
			cancel()
		}),
	}
	limited, release := context.WithTimeout(ctx, r.Warmup+p.length+max(p.length, 2*patience))
	defer release()
	context.AfterFunc(limited, live.stop)
	var ticking sync.WaitGroup
	if terminal.Is(r.Stderr) {
		ticking.Go(func() { r.countDown(running, live.Step) })
	}

	overran := false
	if p.rate > 0 {
		overran = r.offerArrivals(running, live)
	} else {
		r.holdUsers(running, live)
	}
	live.stop()
	ticking.Wait()
	step := live.Step
	if now := r.Now(); now.Before(step.To) {
		step.To = now
	}
	r.Meter.Wait()
	if !step.To.After(step.From) {
		return false
	}
	step.Overran, step.Silent = overran, r.cutOffs.engineSilent()
	r.steps = append(r.steps, step)
	r.printStep(step, live.failure.Load())
	return true
}

// holdUsers has each user send one request after another.
func (r *run) holdUsers(ctx context.Context, step *liveStep) {
	var (
		users          = step.Concurrency
		begun, pastEnd = make([]bool, users), make([]bool, users)
		usersPastEnd   atomic.Int64
	)
	r.driver.Run(ctx, load.Workload{
		Users: users, OnError: step.fail, OnReply: r.replies.asked,
		Next: func(user int) (load.Request, time.Duration, bool) {
			var pause time.Duration
			if !begun[user] { // spread out, or all would read their prompts at once
				begun[user], pause = true, r.Warmup/4*time.Duration(user)/time.Duration(users)
			}
			if !pastEnd[user] && r.Now().After(step.To) {
				if pastEnd[user] = true; usersPastEnd.Add(1) == int64(users) {
					step.stop()
					return load.Request{}, 0, false
				}
			}
			return r.nextRequest(), pause, true
		},
	})
}
