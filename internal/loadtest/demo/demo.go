// Package demo is "tpsproxy demo": the proxy in front of a simulated engine. The users'
// load rises and falls, and now and then an incident gives the meter something to explain.
package demo

import (
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
)

const (
	// tenantHeader says which of the made-up teams a request is from.
	tenantHeader = "X-Tenant"
	// targetTPS is the speed that the users expect.
	targetTPS = 20
	// targetGap is the longest silence that they put up with.
	targetGap = time.Second

	slots = 32
)

// engineConfig returns the simulated engine's description.
func engineConfig() sim.Config {
	return sim.Config{
		Slots: slots, PrefillTPS: 12_000, PrefillBlocks: true,
		Models: []sim.Model{
			{Name: "sim-8b", Step: 7 * time.Millisecond, PerSlot: 400 * time.Microsecond},
			{Name: "sim-70b", Step: 18 * time.Millisecond, PerSlot: 900 * time.Microsecond},
		},
	}
}

// capacityTPS is what the engine gives with its slots split evenly between the
// models, which is how the users split.
func capacityTPS() int {
	cfg, total := engineConfig(), 0.0
	for _, m := range cfg.Models {
		total += slots / float64(len(cfg.Models)) / m.StepTime(slots).Seconds()
	}
	return int(total)
}

// workload returns the users of a demo that began at a time. They never finish.
func workload(began time.Time) load.Workload {
	randoms := make([]*rand.Rand, allUsers)
	for user := range randoms {
		randoms[user] = rand.New(rand.NewPCG(1, uint64(user)))
	}
	return load.Workload{Users: allUsers, Next: func(user int) (load.Request, time.Duration, bool) {
		r, pause := next(user, time.Since(began), randoms[user])
		return r, pause, true
	}}
}

// next returns a user's next request, and the pause before it.
func next(user int, since time.Duration, random *rand.Rand) (r load.Request, pause time.Duration) {
	pause = time.Duration(random.Int64N(int64(400 * time.Millisecond)))
	if user == batchUser {
		pause += 2 * time.Second // the streams move between its prompts
	}
	for !active(user, since+pause) {
		pause += time.Second
	}
	models := engineConfig().Models
	tenant := []string{"search", "support", "docs"}[user%3]
	switch {
	case user == batchUser:
		r, tenant = plainRequest(random, between(random, 28_000, 34_000)), "batch"
	case user > batchUser:
		r = plainRequest(random, between(random, 20, 60))
	default:
		r = regularRequest(random)
	}
	r.Model = models[user%len(models)].Name
	r.Header.Set(tenantHeader, tenant)
	return r, pause
}

// between draws a number, with each doubling as likely as any other.
func between(random *rand.Rand, low, high float64) int {
	return int(low * math.Pow(high/low, random.Float64()))
}

func plainRequest(random *rand.Rand, words int) load.Request {
	return load.Request{Messages: load.Messages("", load.Prose(random, words)), MaxTokens: between(random, 60, 180), Header: http.Header{}}
}

// regularRequest returns mostly plain streams, and some of each kind that a meter has
// to take care with.
func regularRequest(random *rand.Rand) load.Request {
	system := ""
	if random.IntN(2) == 0 {
		system = load.Prose(rand.New(rand.NewPCG(0, 0)), 200)
	}
	r := load.Request{
		Messages:  load.Messages(system, load.Prose(random, between(random, 30, 800))),
		MaxTokens: between(random, 40, 240),
		Header:    http.Header{},
	}
	switch random.IntN(30) {
	case 0:
		r.Unstreamed = true
	case 1:
		r.NoUsage = true
	case 2:
		r.Timeout = 1500 * time.Millisecond
	case 3:
		r.Header.Set("X-Stainless-Retry-Count", "1")
	}
	return r
}
