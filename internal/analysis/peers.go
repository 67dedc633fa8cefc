package analysis

import (
	"math"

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

// within adds up the peers from one level to another.
func (p peers) within(lowest, highest int) (sum service) {
	for _, by := range [...]serviceByLevel{p.named, p.nameless} {
		for level, at := range by {
			if level >= lowest && level <= highest {
				sum = service{sum.requests + at.requests, sum.unserved + at.unserved}
			}
		}
	}
	return sum
}

func (s service) failing() bool { return !slo.WithinBudget(s.unserved, s.requests) }

// limitsOf is [LimitsOf], once the levels at which the peers were failing are marked. A refused
// request is one more than the engine takes, so failures may lie above every level of the group.
func (p peers) limitsOf(levels []Level) Limits {
	above := 0
	for i, l := range levels {
		levels[i].peersFailing, above = p.within(l.Lowest, l.Highest).failing(), l.Highest+1
	}
	limits := LimitsOf(levels)
	if rest := p.within(above, math.MaxInt); rest.requests >= alwaysEnough && rest.failing() {
		for _, note := range []*string{&limits.CapacityNote, &limits.GoodputCapacityNote} {
			if *note == neverReached {
				*note = failedElsewhere
			}
		}
	}
	return limits
}
