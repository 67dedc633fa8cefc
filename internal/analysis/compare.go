package analysis

import "slices"

// A Comparison sets the groups of a run beside those of an earlier one.
type Comparison struct {
	Pairs []Pair
	// OnlyCurrent and OnlyBaseline are the groups that could not be paired.
	OnlyCurrent, OnlyBaseline []*Group
}

// A Pair is a group of this run and its like in the baseline.
type Pair struct {
	Upstream          string   `json:"upstream"`
	Model             string   `json:"model"`
	BaselineUpstream  string   `json:"baseline_upstream"`
	BaselineModel     string   `json:"baseline_model"`
	Changes           []Change `json:"changes"`
	Current, Baseline *Group   `json:"-"`
}

// A Change is one figure in both runs.
type Change struct {
	Figure   string   `json:"figure"`
	Baseline *float64 `json:"baseline"`
	Current  *float64 `json:"current"`
	// Change is Current / Baseline − 1.
	Change *float64 `json:"change"`
	// Regressed is set if the figure got worse by more than is allowed.
	Regressed bool `json:"regressed"`
}

// A metric is a figure that two runs are compared by, with its value in one of them.
type metric struct {
	name  string
	value *float64
	// worse is the sign of a change for the worse, or 0 for a figure that
	// follows the load and so is not judged.
	worse float64
	// noise is a difference too small to count, whatever its share.
	noise float64
	// optional is set if a sound run may lack the figure.
	optional bool
}

func metricsOf(g *Group) []metric {
	const ttftNoise = 0.01
	provenCapacity := g.CapacityTPS
	if g.CapacityIsLowerBound {
		provenCapacity = nil
	}
	return []metric{
		{name: "output_tps.p50", value: g.OutputTPS.At(50), worse: -1},
		{name: "output_tps.p5", value: g.OutputTPS.At(5), worse: -1},
		{name: "ttft_s.p50", value: g.TTFT.At(50), worse: 1, noise: ttftNoise},
		{name: "ttft_s.p95", value: g.TTFT.At(95), worse: 1, noise: ttftNoise},
		{name: "served_share", value: Ratio(g.Requests-g.Failed, g.Requests), worse: -1},
		{name: "capacity_tps", value: provenCapacity, worse: -1, optional: true},
		{name: "aggregate_tps", value: g.AggregateTPS},
		{name: "input_tokens.p50", value: g.InputTokens.At(50)},
		{name: "output_tokens.p50", value: g.OutputTokens.At(50)},
		{name: "concurrency.p50", value: g.Concurrency.At(50)},
		{name: "requests", value: new(float64(g.Requests))},
	}
}

// Compare pairs the groups of two runs by upstream and model, or else by model.
// limit is the share by which a figure may get worse. With nil, nothing regresses.
func Compare(run, baseline []*Group, limit *float64) (c Comparison) {
	current, earlier := slices.Clone(run), slices.Clone(baseline)
	for _, alike := range []func(a, b *Group) bool{
		func(a, b *Group) bool { return a.Upstream == b.Upstream && a.Model == b.Model },
		func(a, b *Group) bool { return a.Model == b.Model },
		// Two quantizations of a model seldom share a name.
		func(a, b *Group) bool { return len(c.Pairs) == 0 && a.Failed < a.Requests && b.Failed < b.Requests },
	} {
		for _, g := range slices.Clone(current) {
			if b := only(earlier, g, alike); b != nil && only(current, b, alike) == g {
				c.Pairs = append(c.Pairs, pair(g, b, limit))
				current = slices.DeleteFunc(current, func(other *Group) bool { return other == g })
				earlier = slices.DeleteFunc(earlier, func(other *Group) bool { return other == b })
			}
		}
	}
	c.OnlyCurrent, c.OnlyBaseline = current, earlier
	return c
}

// only returns the group that is like g, if there is just one.
func only(groups []*Group, g *Group, alike func(a, b *Group) bool) *Group {
	isAlike := func(other *Group) bool { return alike(g, other) }
	if i := slices.IndexFunc(groups, isAlike); i >= 0 && !slices.ContainsFunc(groups[i+1:], isAlike) {
		return groups[i]
	}
	return nil
}

func pair(g, baseline *Group, limit *float64) Pair {
	p := Pair{Upstream: g.Upstream, Model: g.Model, BaselineUpstream: baseline.Upstream, BaselineModel: baseline.Model}
	p.Current, p.Baseline = g, baseline
	earlier := metricsOf(baseline)
	for i, m := range metricsOf(g) {
		if was := earlier[i].value; was != nil || m.value != nil {
			p.Changes = append(p.Changes, m.changeFrom(was, limit))
		}
	}
	return p
}

func (m metric) changeFrom(was, limit *float64) Change {
	c := Change{Figure: m.name, Baseline: was, Current: m.value}
	is, judged := m.value, limit != nil && m.worse != 0
	switch {
	case was == nil:
	case is == nil:
		c.Regressed = judged && !m.optional
	default:
		c.Change = Ratio(*is-*was, *was)
		c.Regressed = judged && c.Change != nil && *c.Change*m.worse > *limit && (*is-*was)*m.worse > m.noise
	}
	return c
}

// Apart reports whether a property of two workloads differs by over 20% at P50 or P95.
func Apart(was, is *Percentiles) bool {
	apart := func(a, b float64) bool { return max(a, b) > 1.2*min(a, b) }
	return was != nil && is != nil && (apart(was.P50, is.P50) || apart(was.P95, is.P95))
}
