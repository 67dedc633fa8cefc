// Package demo is "tpsproxy demo": the proxy in front of a simulated engine. The users'
// load rises and falls, and at its peak the larger model nears its target.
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

	slots      = 32
	minUsers   = 3
	maxUsers   = 38
	loadPeriod = 80 * time.Second
)

// engineConfig returns the simulated engine's description.
func engineConfig() sim.Config {
	return sim.Config{
		Slots: slots, PrefillTPS: 9000,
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

// workload returns the users. They never finish.
func workload() load.Workload {
	began, models := time.Now(), engineConfig().Models
	randoms := make([]*rand.Rand, maxUsers)
	for user := range randoms {
		randoms[user] = rand.New(rand.NewPCG(1, uint64(user)))
	}
	return load.Workload{Users: maxUsers, Next: func(user int) (load.Request, time.Duration, bool) {
		random := randoms[user]
		pause := time.Duration(random.Int64N(int64(400 * time.Millisecond)))
		for float64(user) >= activeUsers(time.Since(began)+pause) {
			pause += time.Second
		}
		r := request(random)
		r.Model = models[user%len(models)].Name
		r.Header.Set(tenantHeader, []string{"search", "support", "batch"}[user%3])
		return r, pause, true
	}}
}

// activeUsers returns how many users are active. It starts part of the way up a wave.
func activeUsers(since time.Duration) float64 {
	phase := 2 * math.Pi * (since.Seconds()/loadPeriod.Seconds() + 0.12)
	return minUsers + (maxUsers-minUsers)*(1-math.Cos(phase))/2
}

// request returns mostly plain streams, and some of each kind that a meter has
// to take care with.
func request(random *rand.Rand) load.Request {
	between := func(low, high float64) int { return int(low * math.Pow(high/low, random.Float64())) }
	system := ""
	if random.IntN(2) == 0 {
		system = load.Prose(rand.New(rand.NewPCG(0, 0)), 200)
	}
	r := load.Request{
		Messages:  load.Messages(system, load.Prose(random, between(30, 9000))),
		MaxTokens: between(30, 240),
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
