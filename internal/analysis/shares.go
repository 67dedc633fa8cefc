package analysis

// smallGroup is the most requests of a group whose [Curve] is put off until it is described.
// A small group has a bin for nearly every request, which is too much to hold for
// thousands of tenants at once.
const smallGroup = 500

// manyGroups is the number of groups from which that is worth doing.
const manyGroups = 100

// A share is a request's [EngineTime] in 24 bytes, to the precision of a [Sample].
type share struct {
	sample                            *Sample
	concurrency, seconds, otherTokens float32
	assumed                           bool
}

// addShare takes the engine time of one of the warm requests of one of so many groups.
func (g *Group) addShare(s *Sample, t EngineTime, groups int) {
	g.SharedEngine = g.SharedEngine || t.OtherTokens >= 1
	if len(g.Warm) > smallGroup || groups < manyGroups {
		g.addToCurve(s, t)
		return
	}
	if g.shares == nil {
		g.shares = make([]share, 0, len(g.Warm))
	}
	g.shares = append(g.shares, share{s, float32(t.Concurrency), float32(t.Seconds), float32(t.OtherTokens), t.Assumed})
}

// finishCurve adds the shares that were put off.
func (g *Group) finishCurve() {
	for _, s := range g.shares {
		g.addToCurve(s.sample, EngineTime{float64(s.concurrency), float64(s.seconds), float64(s.otherTokens), s.assumed})
	}
	g.shares = nil
}

func (g *Group) addToCurve(s *Sample, t EngineTime) {
	if g.concurrencies == nil {
		g.concurrencies = make([]float32, 0, len(g.Warm))
	}
	g.Curve.Add(s, t)
	g.concurrencies = append(g.concurrencies, float32(t.Concurrency))
}
