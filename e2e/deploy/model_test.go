package deploy

import (
	"math"
	"math/rand/v2"
	"time"
)

// A ruleModel restates the P5 alert in Go, because promtool is too slow for months.
// The rules are evaluated once for each scrape, between that one and the next.
// TestTheModelAgreesWithPromtool holds it to the rules file.
type ruleModel struct {
	step time.Duration
	// The counters at the latest scrapes, which cover 6 hours at a step of 15 s.
	requests, misses [2048]float64
	scrapes          int
}

func (m *ruleModel) scrape(requests, misses int) {
	last, next := m.scrapes%len(m.misses), (m.scrapes+1)%len(m.misses)
	m.requests[next], m.misses[next] = m.requests[last]+float64(requests), m.misses[last]+float64(misses)
	m.scrapes++
}

func (m *ruleModel) steps(d time.Duration) int { return int(d / m.step) }

// increase is PromQL's, so many steps ago. The samples in a window span one step
// less than it does, and their difference is scaled up to its length.
func (m *ruleModel) increase(window time.Duration, ago int) (requests, misses float64) {
	steps := m.steps(window)
	last, first := max(m.scrapes-ago, 0)%len(m.misses), max(m.scrapes-ago-steps+1, 0)%len(m.misses)
	scale := float64(steps) / float64(steps-1)
	return scale * (m.requests[last] - m.requests[first]), scale * (m.misses[last] - m.misses[first])
}

func (m *ruleModel) exceeds(window time.Duration, ago int, least, deviations float64) bool {
	n, missed := m.increase(window, ago)
	return missed >= least && missed > 0.05*n+deviations*math.Sqrt(0.0475*n)
}

func (m *ruleModel) significant(window time.Duration) bool { return m.exceeds(window, 0, 5, 2) }

func (m *ruleModel) severe(window time.Duration, ago int) bool { return m.exceeds(window, ago, 10, 5) }

func (m *ruleModel) burstRatio(window time.Duration) float64 {
	var worst float64
	for ago := range m.steps(window) + 1 {
		_, missed := m.increase(2*minute, ago)
		worst = max(worst, missed)
	}
	_, missed := m.increase(window, 0)
	return worst / missed
}

func (m *ruleModel) quietServerBreach() bool {
	n, _ := m.increase(30*minute, 0)
	return n < 120 && m.significant(30*minute) && m.significant(6*hour)
}

// breach is whether breach_ratio has a value.
func (m *ruleModel) breach() bool {
	return m.significant(5*minute) && (m.significant(hour) || m.severe(10*minute, 0)) && m.burstRatio(10*minute) < 0.5 ||
		m.severe(2*minute, 0) && m.severe(2*minute, m.steps(minute)) ||
		m.quietServerBreach() && m.burstRatio(30*minute) < 0.75
}

// longWindowsBreach is the rule with only its two pairs of long windows. The severe
// windows may not make false alarms more common than they are with this one.
func (m *ruleModel) longWindowsBreach() bool {
	return m.significant(5*minute) && m.significant(hour) || m.quietServerBreach()
}

// An alertState applies the alert's "for" and "keep_firing_for".
type alertState struct {
	firing, breached bool
	// changed is when breached last did.
	changed time.Duration
}

// evaluate reports whether the alert starts to fire.
func (a *alertState) evaluate(at time.Duration, breached bool) (starts bool) {
	if breached != a.breached {
		a.breached, a.changed = breached, at
	}
	switch {
	case breached && !a.firing && at-a.changed >= 2*minute:
		a.firing = true
		return true
	case !breached && at-a.changed >= 5*minute:
		a.firing = false
	}
	return false
}

// randomTraffic is requests at even intervals, each of which is slow by chance.
type randomTraffic struct {
	random           *rand.Rand
	perMinute, share float64
	// due is the part of a request that earlier steps left over.
	due float64
	// fastAhead is how many requests come before the next slow one.
	fastAhead float64
}

func newRandomTraffic(seed uint64, perMinute, share float64) *randomTraffic {
	r := &randomTraffic{random: rand.New(rand.NewPCG(seed, 2))}
	r.change(perMinute, share)
	return r
}

func (r *randomTraffic) change(perMinute, share float64) {
	r.perMinute, r.share = perMinute, share
	r.fastAhead = r.drawFastRun()
}

// drawFastRun draws from the geometric distribution, which saves a draw for each request.
func (r *randomTraffic) drawFastRun() float64 {
	if r.share == 0 {
		return math.Inf(1)
	}
	return math.Floor(r.random.ExpFloat64() / -math.Log1p(-r.share))
}

func (r *randomTraffic) next(step time.Duration) (requests, misses int) {
	n, rest := math.Modf(r.due + r.perMinute*step.Minutes())
	r.due = rest
	for r.fastAhead -= n; r.fastAhead < 0; r.fastAhead += 1 + r.drawFastRun() {
		misses++
	}
	return int(n), misses
}
