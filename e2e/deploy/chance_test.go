package deploy

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"
)

var (
	months    = flag.Int("months", 12, "the months of traffic in which to count false alarms")
	modelStep = flag.Duration("step", 30*time.Second, "the interval of the model's scrapes and evaluations, from 15s to 30s")
)

// falseAlarms counts how often the P5 alert would start to fire with so many
// requests a minute, 4% of them slow by chance, and how often its long windows alone would.
func falseAlarms(perMinute float64, length time.Duration) (alarms, ofLongWindows int) {
	m, traffic := &ruleModel{step: *modelStep}, newRandomTraffic(1, perMinute, 0.04)
	var alert, longWindows alertState
	for at := m.step; at <= length; at += m.step {
		m.scrape(traffic.next(m.step))
		if at < 6*hour {
			continue // the windows are filling
		}
		if alert.evaluate(at, m.breach()) {
			alarms++
		}
		if longWindows.evaluate(at, m.longWindowsBreach()) {
			ofLongWindows++
		}
	}
	return alarms, ofLongWindows
}

func TestFalseAlarmsAreRare(t *testing.T) {
	for _, perMinute := range []float64{0.5, 1, 2, 4, 6, 10, 20, 30, 40, 60, 100, 300} {
		t.Run(fmt.Sprint(perMinute, " a minute"), func(t *testing.T) {
			t.Parallel()
			alarms, ofLongWindows := falseAlarms(perMinute, time.Duration(*months)*30*day)
			perMonth := float64(alarms) / float64(*months)
			t.Logf("%g a minute: %.3f false alarms in 30 days, %d in all; the long windows alone give %d", perMinute, perMonth, alarms, ofLongWindows)
			if perMonth > 2 || alarms > ofLongWindows {
				t.Error("want at most 2 in 30 days, and no more than the long windows give")
			}
		})
	}
}

// timeToPage follows 6 hours without a miss with the slowdown. It gives up after 3 more.
func timeToPage(seed uint64, s slowdown, breach func(*ruleModel) bool) (after time.Duration) {
	m, traffic := &ruleModel{step: *modelStep}, newRandomTraffic(seed, s.before, 0)
	for range m.steps(6 * hour) {
		m.scrape(traffic.next(m.step))
	}
	traffic.change(s.perMinute, s.share)
	var alert alertState
	for after = m.step; after < 3*hour; after += m.step {
		if m.scrape(traffic.next(m.step)); alert.evaluate(after, breach(m)) {
			break
		}
	}
	return after + m.step/2 // an evaluation is that long after its scrape, on average
}

func TestRandomSlowRequestsPageInTime(t *testing.T) {
	const trials = 1000
	percentiles := func(s slowdown, breach func(*ruleModel) bool) (p50, p90, p99 time.Duration) {
		var times []time.Duration
		for seed := range uint64(trials) {
			times = append(times, timeToPage(seed, s, breach))
		}
		slices.Sort(times)
		return times[trials/2], times[trials*9/10], times[trials*99/100]
	}
	for _, s := range slices.Concat(slowdowns, []slowdown{
		{before: 10, perMinute: 10, share: 1, within: 6 * minute},
		{before: 10, perMinute: 10, share: 0.2, within: 25 * minute},
		{before: 4, perMinute: 4, share: 1, within: 8 * minute},
		{before: 2, perMinute: 2, share: 1, within: 10 * minute},
	}) {
		p50, p90, p99 := percentiles(s, (*ruleModel).breach)
		long50, long90, _ := percentiles(s, (*ruleModel).longWindowsBreach)
		t.Logf("%s: P50 %s, P90 %s, P99 %s; the long windows alone give P50 %s, P90 %s", s, p50, p90, p99, long50, long90)
		if p50 > s.within {
			t.Errorf("%s: the median page comes after %s, want at most %s", s, p50, s.within)
		}
	}
}

// The traffic reaches each part of the rule in turn, and the alert must fire and
// resolve at the same evaluations in the model as in promtool.
func TestTheModelAgreesWithPromtool(t *testing.T) {
	const step = 30 * time.Second
	type spell struct {
		length           time.Duration
		perMinute, share float64
	}
	for name, spells := range map[string][]spell{
		"busy": {
			{40 * minute, 100, 0.01}, {15 * minute, 100, 0.1}, {15 * minute, 100, 0}, {minute, 100, 1}, {12 * minute, 100, 0.03},
			{4 * minute, 10, 1}, {20 * minute, 100, 0.08},
		},
		"moderate": {{30 * minute, 10, 0.01}, {45 * minute, 10, 0.15}},
		"quiet":    {{35 * minute, 1, 0}, {minute, 12, 1}, {31 * minute, 1, 0}, {35 * minute, 1, 0.3}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, traffic := &ruleModel{step: step}, newRandomTraffic(3, 0, 0)
			s := scenario{scrapeDelay: step / 2, evaluateEvery: step, fires: []firing{{p5Alert, "p0"}}}
			ticks := []tick{{}}
			var alert alertState
			for _, sp := range spells {
				traffic.change(sp.perMinute, sp.share)
				for range sp.length / step {
					requests, misses := traffic.next(step)
					m.scrape(requests, misses)
					ticks = append(ticks, tick{fast: requests - misses, slow: misses})
					s.length = time.Duration(len(ticks)) * step
					alert.evaluate(s.length, m.breach())
					s.queries = append(s.queries, firingAt(inSeconds(s.length), p5Alert, map[bool]float64{true: 1}[alert.firing]))
				}
			}
			s.proxies = []history{func(at time.Duration) tick { return ticks[at/step] }}
			if output, err := s.run(t, onlyGroup(t, "tpsproxy.objectives")); err != nil {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}
