package analysis

import (
	"maps"
	"reflect"
	"slices"
)

// A Comparison sets the groups of a run beside those of an earlier one.
type Comparison struct {
	Pairs []Pair
	// OnlyCurrent and OnlyBaseline are the groups that could not be paired.
	OnlyCurrent, OnlyBaseline []*Group
	// Served is the share of all requests that were served, unless the only pair gives it.
	// Requests that got no reply may have no model, and so be in a group apart.
	Served *Change
}

// A Pair is a group of this run and its like in the baseline.
type Pair struct {
	Upstream          string            `json:"upstream"`
	Model             string            `json:"model"`
	Labels            map[string]string `json:"labels,omitempty"`
	BaselineUpstream  string            `json:"baseline_upstream"`
	BaselineModel     string            `json:"baseline_model"`
	Changes           []Change          `json:"changes"`
	LikeForLike       LikeForLike       `json:"like_for_like"`
	Current, Baseline *Group            `json:"-"`
}

// A Change is one figure in both runs.
type Change struct {
	Figure   string   `json:"figure"`
	Baseline *float64 `json:"baseline"`
	Current  *float64 `json:"current"`
	// Change is Current / Baseline − 1.
	Change *float64 `json:"change"`
	// WithinNoise says whether chance could account for the change. It is nil if that was not judged.
	WithinNoise *bool `json:"within_noise"`
	// Regressed is set if the figure got worse by more than is allowed.
	Regressed bool `json:"regressed"`
}

// A metric is a figure that two runs are compared by, with its value in one of them.
type metric struct {
	name  string
	value *float64
	// margin is nil for a figure whose noise is not judged.
	margin *margin
	// worse is the sign of a change for the worse, or 0 for a figure that
	// follows the load and so is not judged.
	worse float64
	// trifle is a difference too small to be a regression, whatever its share.
	trifle float64
	// optional is set if a sound run may lack the figure.
	optional bool
	// atLeast is what is known of a value that the run did not reach.
	atLeast *float64
}

const ttftTrifle = 0.01

// metricsOf takes a group's warm requests in order of time.
func metricsOf(g *Group, warm []*Sample) []metric {
	capacity := func(name string, tps *float64, lowerBound bool) metric {
		if lowerBound {
			return metric{name: name, atLeast: tps, worse: -1, optional: true}
		}
		return metric{name: name, value: tps, worse: -1, optional: true}
	}
	// Replies that have no speed, such as unstreamed ones and embeddings, must still be judged by something.
	var endToEnd, duration, coldShare *float64
	if g.OutputTPS == nil {
		if endToEnd = g.EndToEndTPS.At(50); endToEnd == nil {
			duration = g.Duration.At(50)
		}
	}
	if g.ColdStarts != nil {
		coldShare = new(Round(g.ColdShare()))
	}
	speed, ttft := distributionOf(warm, Speed), distributionOf(warm, TTFT)
	return []metric{
		servedMetric([]*Group{g}),
		{name: "output_tps.p50", value: g.OutputTPS.At(50), margin: new(speed.marginAt(50)), worse: -1},
		{name: "output_tps.p5", value: g.OutputTPS.At(5), margin: new(speed.marginAt(5)), worse: -1},
		{name: "ttft_s.p50", value: g.TTFT.At(50), margin: new(ttft.marginAt(50)), worse: 1, trifle: ttftTrifle},
		{name: "ttft_s.p95", value: g.TTFT.At(95), margin: new(ttft.marginAt(95)), worse: 1, trifle: ttftTrifle},
		{name: "e2e_tps.p50", value: endToEnd, worse: -1, optional: true},
		{name: "duration_s.p50", value: duration, worse: 1, trifle: ttftTrifle, optional: true},
		{name: "gap_met_share", value: Ratio(g.GapObjective.Judged-g.GapObjective.Missed, g.GapObjective.Judged), worse: -1, optional: true},
		capacity("goodput_capacity_tps", g.GoodputCapacityTPS, g.GoodputCapacityIsLowerBound),
		capacity("capacity_tps", g.CapacityTPS, g.CapacityIsLowerBound),
		{name: "cold_start_share", value: coldShare},
		{name: "aggregate_tps", value: g.AggregateTPS},
		{name: "input_tokens.p50", value: g.InputTokens.At(50)},
		{name: "output_tokens.p50", value: g.OutputTokens.At(50)},
		{name: "concurrency.p50", value: g.Concurrency.At(50)},
		{name: "requests", value: new(float64(g.Requests))},
	}
}

// servedMetric has no margin: failures come in outages, and one outage is no noise.
func servedMetric(groups []*Group) metric {
	requests, unserved := 0, 0
	for _, g := range groups {
		requests, unserved = requests+g.Requests, unserved+g.Unserved()
	}
	return metric{name: "served_share", value: Ratio(requests-unserved, requests), worse: -1}
}

// Compare pairs the groups of two runs that have the same labels by upstream and model, or else
// by model, or else as a model that was renamed. limit is the share by which a figure may get
// worse. With nil, nothing regresses.
func Compare(run, baseline []*Group, limit *float64) (c Comparison) {
	partners, taken := map[*Group]*Group{}, map[*Group]bool{}
	// pairBy pairs two groups that alone have a key among those that count, if they fit.
	pairBy := func(key func(subject) subject, counts func(*Group) bool, fit func(g, b *Group) bool) {
		earlier := onlyOnes(baseline, key, counts)
		for k, g := range onlyOnes(run, key, counts) {
			if b := earlier[k]; b != nil && !taken[g] && !taken[b] && fit(g, b) {
				partners[g], taken[g], taken[b] = b, true, true
			}
		}
	}
	free, always := func(g *Group) bool { return !taken[g] }, func(_, _ *Group) bool { return true }
	pairBy(func(s subject) subject { return s }, free, always)
	pairBy(func(s subject) subject { return subject{model: s.model, labels: s.labels} }, free, always)
	// Two versions or quantizations of a model seldom share a name.
	runModels, baselineModels := modelsServed(run), modelsServed(baseline)
	renamed := func(g, b *Group) bool { return !baselineModels[g.Model] && !runModels[b.Model] }
	pairBy(func(s subject) subject { return subject{upstream: s.upstream, labels: s.labels} }, (*Group).ServedAny, renamed)
	pairBy(func(s subject) subject { return subject{labels: s.labels} }, (*Group).ServedAny, renamed)
	for _, g := range run {
		if b := partners[g]; b != nil {
			c.Pairs = append(c.Pairs, pair(g, b, limit))
		} else {
			c.OnlyCurrent = append(c.OnlyCurrent, g)
		}
	}
	c.OnlyBaseline = slices.DeleteFunc(slices.Clone(baseline), func(g *Group) bool { return taken[g] })
	if len(c.Pairs) != 1 || len(c.OnlyCurrent)+len(c.OnlyBaseline) > 0 {
		c.Served = new(servedMetric(run).changeFrom(servedMetric(baseline), limit))
	}
	return c
}

// ServedAny reports whether a request of the group was neither failed nor abandoned.
func (g *Group) ServedAny() bool { return g.Unserved() < g.Requests }

func modelsServed(groups []*Group) map[string]bool {
	models := map[string]bool{}
	for _, g := range groups {
		models[g.Model] = models[g.Model] || g.ServedAny()
	}
	return models
}

// onlyOnes returns the eligible groups by their keys, leaving out those that share one.
func onlyOnes(groups []*Group, key func(subject) subject, eligible func(*Group) bool) map[subject]*Group {
	found := map[subject]*Group{}
	for _, g := range groups {
		if !eligible(g) {
			continue
		}
		if _, shared := found[key(g.subject)]; shared {
			found[key(g.subject)] = nil
		} else {
			found[key(g.subject)] = g
		}
	}
	maps.DeleteFunc(found, func(_ subject, g *Group) bool { return g == nil })
	return found
}

func pair(g, baseline *Group, limit *float64) Pair {
	before, after := inOrder(baseline.Warm), inOrder(g.Warm)
	p := Pair{
		Upstream: g.Upstream, Model: g.Model, Labels: g.Labels, BaselineUpstream: baseline.Upstream, BaselineModel: baseline.Model,
		LikeForLike: likeForLike(before, after), Current: g, Baseline: baseline,
	}
	earlier := metricsOf(baseline, before)
	for i, m := range metricsOf(g, after) {
		if m.name == "gap_met_share" && !reflect.DeepEqual(g.TargetGapSeconds, baseline.TargetGapSeconds) {
			continue
		}
		if earlier[i].value != nil || m.value != nil {
			p.Changes = append(p.Changes, m.changeFrom(earlier[i], limit))
		}
	}
	p.LikeForLike.Speed.judge(metric{worse: -1}, limit)
	p.LikeForLike.TTFT.judge(metric{worse: 1, trifle: ttftTrifle}, limit)
	return p
}

func (m *Match) judge(as metric, limit *float64) {
	if m != nil {
		m.Regressed = !m.WithinNoise && as.regressed(m.Baseline, m.Current, limit)
	}
}

func (m metric) regressed(was, is float64, limit *float64) bool {
	change := Ratio(is-was, was)
	return limit != nil && change != nil && *change*m.worse > *limit && (is-was)*m.worse > m.trifle
}

func (m metric) changeFrom(earlier metric, limit *float64) Change {
	was, is := earlier.value, m.value
	if earlier.atLeast != nil && is != nil && *is < *earlier.atLeast { // it fell by this much or more
		was = earlier.atLeast
	}
	c := Change{Figure: m.name, Baseline: was, Current: is}
	switch {
	case was == nil:
	case is == nil:
		c.Regressed = limit != nil && m.worse != 0 && !m.optional
	default:
		c.Change, c.Regressed = Ratio(*is-*was, *was), m.regressed(*was, *is, limit)
		if m.margin != nil {
			c.WithinNoise = new(withinNoise(*was, *is, *earlier.margin, *m.margin))
		}
	}
	return c
}

// Apart reports whether a property of two workloads differs by over 20% at P50 or P95.
func Apart(was, is *Percentiles) bool {
	apart := func(a, b float64) bool { return max(a, b) > 1.2*min(a, b) }
	return was != nil && is != nil && (apart(was.P50, is.P50) || apart(was.P95, is.P95))
}
