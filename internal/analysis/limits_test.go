package analysis

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// closedLoop adds a minute in which each user sends one request after another to an engine
// whose slots each give 50 tokens a second. The rest queue.
func closedLoop(ds *Dataset, from float64, users, slots int, changes ...func(*meter.Record)) *Dataset {
	return rampedLoop(ds, from, 0, users, slots, changes...)
}

// rampedLoop has the users join over so many seconds.
func rampedLoop(ds *Dataset, from, ramp float64, users, slots int, changes ...func(*meter.Record)) *Dataset {
	random := rand.New(rand.NewPCG(uint64(users), 1))
	ready, free := slices.Repeat([]float64{from}, users), slices.Repeat([]float64{from}, slots)
	for i := range ready {
		ready[i] += ramp * float64(i) / float64(users)
	}
	for {
		slices.Sort(ready)
		slices.Sort(free)
		if ready[0] > from+60 {
			return ds
		}
		tokens := 40 + random.IntN(20)
		start, first := ready[0], max(ready[0], free[0])
		end := first + float64(tokens)/50
		r := meter.Record{
			Time: at(start), Model: "m", Outcome: meter.OutcomeOK, Streamed: true,
			DurationSeconds: end - start, TTFTSeconds: new(first - start), OutputTokens: &tokens, OutputTPS: new(50.0),
		}
		for _, change := range changes {
			change(&r)
		}
		ds.Add(&r)
		ready[0], free[0] = end+0.1*random.Float64()*float64(users/16), end
	}
}

func onlyGroup(t *testing.T, ds *Dataset, o Options) *Group {
	t.Helper()
	groups, err := ds.Analyze(o)
	if err != nil || len(groups) != 1 {
		t.Fatalf("%d groups, %v", len(groups), err)
	}
	return groups[0]
}

func TestACrowdOnTwoSlotsIsOverTheLimit(t *testing.T) {
	g := onlyGroup(t, closedLoop(new(Dataset), 0, 30, 2), Options{})
	if g.Saturation == nil || !strings.Contains(g.SaturationNote, "over the engine's limit") || !strings.Contains(g.SaturationNote, "about 2 ran") {
		t.Fatalf("saturation %v: %s", g.Saturation, g.SaturationNote)
	}
	near(t, "the capacity", *g.CapacityTPS, 100, 0.05)
	if g.CapacityIsLowerBound || g.GoodputCapacityTPS != nil || !g.CapacitiesDiffer() || !strings.Contains(g.GoodputCapacityNote, "TTFT") {
		t.Errorf("got %+v", g.Limits)
	}
}

func TestGoodputCapacityIsWhereTTFTStillHolds(t *testing.T) {
	ds := closedLoop(closedLoop(closedLoop(new(Dataset), 0, 1, 4), 100, 3, 4), 200, 40, 4)
	g := onlyGroup(t, ds, Options{})
	near(t, "the capacity", *g.CapacityTPS, 200, 0.05)
	near(t, "the goodput capacity", *g.GoodputCapacityTPS, 150, 0.02)
	if g.GoodputCapacityConcurrency != 3 || g.GoodputCapacityIsLowerBound || g.CapacityIsLowerBound {
		t.Errorf("got %+v", g.Limits)
	}
	if patient := onlyGroup(t, ds, Options{TargetTTFT: 60e9}); patient.CapacitiesDiffer() {
		t.Errorf("with a minute for TTFT: %+v", patient.Limits)
	}
}

func TestTheFirstRequestsOfABurstAreNoCapacity(t *testing.T) {
	ds := closedLoop(new(Dataset), 0, 1, 2)
	for burst := range 30 { // of 30 requests on two slots, a second each
		for i := range 30 {
			wait := float64(i / 2)
			ds.Add(&meter.Record{
				Time: at(100 * float64(burst+1)), Model: "m", Streamed: true,
				DurationSeconds: wait + 1, TTFTSeconds: &wait, OutputTokens: new(50), OutputTPS: new(50.0),
			})
		}
	}
	g := onlyGroup(t, ds, Options{})
	near(t, "the capacity", *g.CapacityTPS, 100, 0.001)
	near(t, "the goodput capacity", *g.GoodputCapacityTPS, 50, 0.001)
}

// Four slots serve four requests a second, so no more than 4 × (target + 1) users can all start in time.
func TestRequestsAheadOfACrowdAreNoCapacity(t *testing.T) {
	for _, ramp := range []float64{0.5, 1, 2, 3} {
		for users := 60; users <= 100; users += 10 {
			ds := rampedLoop(closedLoop(new(Dataset), 0, 1, 4), 100, ramp, users, 4)
			for target := 3; target <= 7; target++ {
				g := onlyGroup(t, ds, Options{TargetTTFT: time.Duration(target) * time.Second, Until: at(115)}) // the queue is still there
				if g.GoodputCapacityConcurrency > 2*4*(target+1) || g.GoodputCapacityTPS == nil {
					t.Errorf("%d users who join over %v s, with a target of %d s: concurrency %d", users, ramp, target, g.GoodputCapacityConcurrency)
				}
			}
		}
	}
}

func TestAWaitAtEveryLoadIsNoQueue(t *testing.T) {
	slowPrompt := func(r *meter.Record) { r.TTFTSeconds = new(0.7) }
	g := onlyGroup(t, closedLoop(closedLoop(new(Dataset), 0, 1, 8, slowPrompt), 100, 8, 8, slowPrompt), Options{TargetTTFT: 5e8})
	if g.Saturation != nil || !g.CapacityIsLowerBound || g.GoodputCapacityTPS != nil || strings.Contains(g.CapacityNote, "never reached") {
		t.Errorf("got %+v", g.Limits)
	}
}

func TestLevelsOneApartAreOneOnlyAtHighConcurrency(t *testing.T) {
	for _, c := range []struct{ users, levels int }{{3, 2}, {29, 1}, {100, 1}} {
		ds := new(Dataset)
		for round, streams := range []int{c.users, c.users + 1} {
			for range streams {
				ds.Add(&meter.Record{Time: at(10 * float64(round)), DurationSeconds: 10, OutputTokens: new(500), OutputTPS: new(50.0)})
			}
		}
		g := onlyGroup(t, ds, Options{})
		if len(g.ByConcurrency) != c.levels || (g.CapacityTPS != nil) != (c.levels > 1) {
			t.Errorf("%d and one more: %d levels, want %d; %s", c.users, len(g.ByConcurrency), c.levels, g.CapacityNote)
		}
	}
}

func TestALevelThatLeavesManyUnservedIsNoCapacity(t *testing.T) {
	for name, spoil := range map[string]func(*meter.Record){
		"failed":    func(r *meter.Record) { r.Outcome = meter.OutcomeUpstreamError },
		"abandoned": func(r *meter.Record) { r.Outcome, r.MaxGapSeconds = meter.OutcomeClientAbort, new(30.0) },
	} {
		n := 0
		ds := closedLoop(closedLoop(closedLoop(new(Dataset), 0, 1, 8), 100, 4, 8), 200, 8, 8, func(r *meter.Record) {
			if n++; n%10 == 0 {
				spoil(r)
			}
		})
		g := onlyGroup(t, ds, Options{})
		near(t, name, *g.CapacityTPS, 200, 0.02)
		if g.CapacityIsLowerBound || g.CapacitiesDiffer() {
			t.Errorf("%s: %+v", name, g.Limits)
		}
	}
}

func TestAFailureCountsAgainstALevelWhoeverGotIt(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*meter.Record)
		want  float64
	}{
		"another tenant": {func(r *meter.Record) {
			r.Outcome, r.Labels = meter.OutcomeUpstreamError, map[string]string{"tenant": "b"}
		}, 200},
		"no model":        {func(r *meter.Record) { r.Outcome, r.Model = meter.OutcomeUpstreamError, meter.UnknownModel }, 200},
		"a mistyped name": {func(r *meter.Record) { r.Outcome, r.Model = meter.OutcomeClientError, meter.UnknownModel }, 360},
	} {
		n := 0
		groups, err := closedLoop(closedLoop(closedLoop(&Dataset{By: []string{"tenant"}}, 0, 1, 8), 100, 4, 8), 200, 8, 8, func(r *meter.Record) {
			if n++; n%10 == 0 {
				c.spoil(r)
			}
		}).Analyze(Options{})
		if err != nil {
			t.Fatal(err)
		}
		if near(t, name, *groups[0].CapacityTPS, c.want, 0.02); groups[0].CapacityIsLowerBound != (c.want > 200) {
			t.Errorf("%s: %+v", name, groups[0].Limits)
		}
	}
}

func TestAnotherTenantsRefusalsAreNotAnEngineAtEase(t *testing.T) {
	ds := closedLoop(closedLoop(&Dataset{By: []string{"tenant"}}, 0, 1, 8), 100, 4, 8)
	for i := range 40 {
		ds.Add(&meter.Record{Time: at(110 + float64(i)), Model: "m", Labels: map[string]string{"tenant": "b"}, Status: 503, DurationSeconds: 0.01})
	}
	if groups, err := ds.Analyze(Options{}); err != nil || groups[0].CapacityNote != failedElsewhere || groups[0].GoodputCapacityNote != failedElsewhere {
		t.Errorf("got %+v, %v", groups[0].Limits, err)
	}
}

func TestACapacityUnderTheBaselinesLowerBoundHasRegressed(t *testing.T) {
	withSlots := func(slots int) []*Group {
		return []*Group{onlyGroup(t, closedLoop(closedLoop(closedLoop(new(Dataset), 0, 1, slots), 100, 4, slots), 200, 16, slots), Options{})}
	}
	regressed := func(run, baseline []*Group) bool {
		return slices.ContainsFunc(Compare(run, baseline, new(0.05)).Pairs[0].Changes, func(c Change) bool { return c.Figure == "capacity_tps" && c.Regressed })
	}
	if few, many := withSlots(4), withSlots(16); !many[0].CapacityIsLowerBound || !regressed(few, many) || regressed(many, few) {
		t.Errorf("the limits are %+v and %+v", few[0].Limits, many[0].Limits)
	}
}

func TestAbandonedIsGivenUpAfterAWait(t *testing.T) {
	for name, c := range map[string]struct {
		record meter.Record
		want   bool
	}{
		"no output for 60 s":          {meter.Record{DurationSeconds: 60}, true},
		"left at once":                {meter.Record{DurationSeconds: 1}, false},
		"stopped a flowing reply":     {meter.Record{DurationSeconds: 60, TTFTSeconds: new(0.2), MaxGapSeconds: new(0.1)}, false},
		"froze, then left":            {meter.Record{DurationSeconds: 60, TTFTSeconds: new(0.2), MaxGapSeconds: new(50.0)}, true},
		"froze within its gap target": {meter.Record{DurationSeconds: 60, TTFTSeconds: new(0.2), MaxGapSeconds: new(5.0), TargetGapSeconds: 10}, false},
		"hung until a shutdown":       {meter.Record{DurationSeconds: 300, Outcome: meter.OutcomeShutdown}, true},
		"failed":                      {meter.Record{DurationSeconds: 60, Outcome: meter.OutcomeUpstreamError}, false},
		"could not be read":           {meter.Record{DurationSeconds: 60, NoRate: meter.NoRateUnmeasured}, false},
	} {
		if c.record.Outcome == "" {
			c.record.Outcome = meter.OutcomeClientAbort
		}
		if got := (Targets{}).Abandoned(new(SampleOf(&c.record))); got != c.want {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}
