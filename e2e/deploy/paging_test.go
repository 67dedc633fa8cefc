package deploy

import (
	"fmt"
	"slices"
	"time"
)

// A slowdown follows healthy traffic of so many requests a minute before it.
type slowdown struct {
	before, perMinute, share float64
	within                   time.Duration
}

func (s slowdown) String() string {
	return fmt.Sprintf("%g percent of %g a minute are slow after %g a minute", 100*s.share, s.perMinute, s.before)
}

// slowdowns are those for which the runbook promises a time to the page.
var slowdowns = []slowdown{
	{before: 100, perMinute: 10, share: 1, within: 6 * minute},
	{before: 100, perMinute: 100, share: 0.2, within: 6 * minute},
	{before: 100, perMinute: 100, share: 0.1, within: 12 * minute},
}

// from gives the slowdown's ticks of 30 s, with the slow requests at even intervals.
func (s slowdown) from(start time.Duration) history {
	totals := func(at time.Duration) (requests, slow int) {
		since := s.perMinute * max(at-start, 0).Minutes()
		return int(s.before*min(at, start).Minutes() + since), int(s.share * since)
	}
	return func(at time.Duration) tick {
		requests, slow := totals(at)
		requestsBefore, slowBefore := totals(at - 30*time.Second)
		return tick{fast: requests - requestsBefore - (slow - slowBefore), slow: slow - slowBefore}
	}
}

// staleScrapes makes each evaluation, once a minute, read a scrape that is 29 s old.
const staleScrapes = time.Second

// pagedBy expects the alert to fire at the last evaluation before the deadline.
func pagedBy(deadline time.Duration, name string) queryTest {
	return firingAt(inSeconds(deadline.Truncate(minute)), name, 1)
}

func slowdownScenarios() (all []scenario) {
	for _, s := range slowdowns {
		// A start just before an evaluation leaves the least time, since the deadline is too.
		start := hour + 59*time.Second
		all = append(all, scenario{
			name: s.String(), proxies: []history{s.from(start)}, length: start + s.within, scrapeDelay: staleScrapes,
			fires: []firing{{p5Alert, "p0"}}, queries: []queryTest{pagedBy(start+s.within, p5Alert)},
		})
	}
	return all
}

const noProgressAlert = "TpsproxyNoProgress"

// hang has clients that each send an unstreamed request at start, give up after the
// timeout, and retry 2 s later. The engine answers again at end.
func hang(start, end time.Duration, clients int, timeout time.Duration) history {
	const backoff = 2 * time.Second
	return func(at time.Duration) (k tick) {
		if at < start || at >= end {
			return tick{whole: clients}
		}
		since := at - start
		k.noProgressSeconds, k.noProgressRequests = int(since.Seconds()), clients*int((since+backoff)/(timeout+backoff))
		if since%(timeout+backoff) < timeout {
			k.unstreamedNow = clients
		}
		return k
	}
}

// withoutProgress has the gauge climb from 5 minutes on, and leaves the rest to k.
func withoutProgress(length time.Duration, k func(since time.Duration) tick) []history {
	return []history{func(at time.Duration) tick {
		since := at - 5*minute
		if since < 0 || since >= length {
			return tick{}
		}
		now := k(since)
		now.noProgressSeconds = int(since.Seconds())
		return now
	}}
}

func hangScenarios() (all []scenario) {
	for _, c := range []struct {
		clients int
		phase   time.Duration
	}{{1, 0}, {1, 11 * time.Second}, {1, 12 * time.Second}, {1, 30 * time.Second}, {1, 59 * time.Second}, {8, 11 * time.Second}} {
		start := 3*minute + c.phase
		all = append(all, scenario{
			name:    fmt.Sprintf("a hang from %s with %d unstreamed clients", start, c.clients),
			proxies: []history{hang(start, 10*minute, c.clients, minute)}, length: 11 * minute, scrapeDelay: staleScrapes,
			fires:   []firing{{noProgressAlert, "p0"}},
			queries: []queryTest{pagedBy(start+4*minute, noProgressAlert), firingAt("10m", noProgressAlert, 1), firingAt("11m", noProgressAlert, 0)},
		})
	}
	return append(all, scenario{
		name: "a hang whose clients wait 10 minutes", proxies: []history{hang(minute, forever, 2, 10*minute)}, length: 20 * minute,
		fires: []firing{{noProgressAlert, "p0"}}, queries: []queryTest{firingAt("10m", noProgressAlert, 0)},
		alerts: []alertTest{{noProgressAlert, "19m", []alert{{
			map[string]string{"job": "tpsproxy", "instance": "p0", "upstream": "vllm", "severity": "critical"},
			map[string]string{
				"summary": "The engine has work and produces nothing.", "runbook_url": "docs/runbook.md#tpsproxynoprogress",
				"description": "vllm behind p0 has given no token and no successful reply for 18m 0s, while requests fail or their clients give up.",
			},
		}}}},
	}, scenario{
		name: "a dead engine with too few requests for a share", length: 12 * minute, fires: []firing{{noProgressAlert, "p0"}},
		proxies: withoutProgress(forever, func(since time.Duration) tick { return tick{noProgressRequests: 1 + int(since/(55*time.Second))} }),
	}, scenario{
		name: "one long unstreamed reply", length: 25 * minute,
		proxies: withoutProgress(15*minute, func(time.Duration) tick { return tick{unstreamedNow: 1} }),
	}, scenario{
		name: "one long unstreamed reply and one request given up", length: 25 * minute,
		proxies: withoutProgress(15*minute, func(since time.Duration) tick {
			return tick{unstreamedNow: 1, noProgressRequests: min(int(since/(5*minute)), 1)}
		}),
	}, scenario{
		name: "two requests given up and then silence", length: 15 * minute, evaluateEvery: 30 * time.Second,
		proxies: withoutProgress(3*minute, func(since time.Duration) tick {
			return tick{unstreamedNow: 1 - int(since/(2*minute)), noProgressRequests: int(since / minute)}
		}),
	}, scenario{
		name: "a restart and then one long unstreamed reply", length: 25 * minute, evaluateEvery: 30 * time.Second,
		proxies: withoutProgress(15*minute, func(since time.Duration) tick {
			return tick{unstreamedNow: 1, noProgressRequests: 2 + 2*min(int(since/(30*time.Second)), 1)}
		}),
	})
}

// restart is an engine that goes away for 30 s at start, in ticks of 15 s. Its streams
// are cut, clients retry their 502s, and the requests after it are late or slow.
func restart(usual history, start time.Duration, streams int) history {
	const step = 15 * time.Second
	return usual.
		during(start, start+step, tick{cut: streams, failed: 2 * streams, stalledNow: 1, noProgressSeconds: 5, noProgressRequests: 3 * streams}).
		during(start+step, start+2*step, tick{failed: 3 * streams, longestWait: 15, noProgressSeconds: 20, noProgressRequests: 6 * streams}).
		during(start+2*step, start+3*step, tick{failed: streams, longestWait: 30, slowNow: streams}).
		during(start+3*step, start+4*step, tick{fast: streams, slow: streams / 2, late: streams, frozen: streams / 2})
}

func restartScenarios() []scenario {
	const step = 15 * time.Second
	busy := always(tick{fast: 25})
	imperfect := always(tick{fast: 24, slow: 1, late: 1, failed: 1})
	all := []scenario{
		{name: "a restart of a busy engine", proxies: slices.Repeat([]history{restart(busy, 10*minute, 25)}, 2)},
		{name: "a restart of an engine with 4 percent of misses and errors", proxies: []history{restart(imperfect, 10*minute, 25)}},
		{name: "a restart of an engine that is otherwise idle", proxies: []history{restart(idle, 10*minute, 12)}},
		{name: "a minute in which all are slow or fail", proxies: []history{busy.during(10*minute, 11*minute+step, tick{slow: 20, failed: 20})}},
		{name: "a minute in which all are slow among 4 percent", proxies: []history{imperfect.during(10*minute, 11*minute, tick{slow: 25})}},
		{name: "half a minute in which all are slow among 4 percent", proxies: []history{imperfect.during(10*minute, 10*minute+2*step, tick{slow: 25})}},
		{
			name: "an engine that restarts every 4 minutes", fires: []firing{{"TpsproxyUpstreamErrors", "p0"}},
			proxies: []history{func(at time.Duration) tick {
				return busy.during(3*minute, 3*minute+2*step, tick{failed: 25})(at % (4 * minute))
			}},
			queries: []queryTest{firingAt("10m", "TpsproxyUpstreamErrors", 1)},
		},
		{
			name: "an engine that stays down", fires: []firing{{"TpsproxyUpstreamErrors", "p0"}},
			proxies: []history{busy.during(10*minute, forever, tick{failed: 25})},
			queries: []queryTest{firingAt("13m30s", "TpsproxyUpstreamErrors", 1)},
		},
	}
	for i := range all {
		all[i].length, all[i].scrapeEvery, all[i].scrapeDelay, all[i].evaluateEvery = 22*minute, step, step/3, step
	}
	return all
}
