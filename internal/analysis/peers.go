package analysis

import (
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A serviceByLevel counts requests and the unserved ones at each level of concurrency. A failure
// is the engine's, whichever tenant got it, so a group's curve is also judged by those of its peers.
type serviceByLevel map[int]*service

type service struct{ requests, unserved int }

func (by serviceByLevel) add(share EngineTime, unserved bool) {
	level := binOf(share.Concurrency)
	at := by[level]
	if at == nil {
		at = new(service)
		by[level] = at
	}
	if at.requests++; unserved {
		at.unserved++
	}
}

// peers is the requests to a group's model on its upstream, and those to that upstream that have no model.
type peers struct{ named, nameless serviceByLevel }

// setPeers gives groups that are peers the same counts to add to.
func setPeers(groups []*Group) {
	shared := map[subject]serviceByLevel{}
	of := func(upstream, model string) serviceByLevel {
		key := subject{upstream: upstream, model: model}
		if shared[key] == nil {
			shared[key] = serviceByLevel{}
		}
		return shared[key]
	}
	for _, g := range groups {
		if g.peers.named = of(g.Upstream, g.Model); g.Model != meter.UnknownModel {
			g.peers.nameless = of(g.Upstream, meter.UnknownModel)
		}
	}
}

// countAmongPeers leaves out a client's error that has no model, since it may have asked for another.
func (g *Group) countAmongPeers(s *Sample, share EngineTime, t Targets) {
	if g.Model != meter.UnknownModel || s.Outcome() != meter.OutcomeClientError {
		g.peers.named.add(share, s.Failed() || t.Abandoned(s))
	}
}

// judge marks the levels at which over 5% of the peers were not served.
func (p peers) judge(levels []Level) {
	for i, l := range levels {
		var sum service
		for _, by := range [...]serviceByLevel{p.named, p.nameless} {
			for level, at := range by {
				if level >= l.Lowest && level <= l.Highest {
					sum = service{sum.requests + at.requests, sum.unserved + at.unserved}
				}
			}
		}
		levels[i].peersFailing = !slo.WithinBudget(sum.unserved, sum.requests)
	}
}
