package analysis

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Options select and judge the requests. The zero value takes them all.
type Options struct {
	// TargetTPS, TargetTTFT and TargetGap override the targets in the records.
	TargetTPS             float64
	TargetTTFT, TargetGap time.Duration

	// A request is taken if it starts from Since and before Until, and not
	// within Warmup of the first that does.
	Since, Until time.Time
	Warmup       time.Duration
	// ColdStart is the load time from which a request is set apart. Zero means
	// [DefaultColdStart].
	ColdStart time.Duration
	// Steps, if any, are the steady parts of a load test on one instance. They
	// become the curve's levels, and all else is left out.
	Steps []Step

	// MemoryGBPerS and ModelGB together give the memory-bandwidth ceiling.
	MemoryGBPerS, ModelGB float64
	// Prices, if set, give each group a cost.
	Prices *Prices
	// Detailed, if set, is how many groups keep their ByConcurrency and ByInput, the busiest
	// first. Those tables are most of the memory of a small group.
	Detailed int
}

// ErrNoRecords means that there is nothing to analyse.
var ErrNoRecords = errors.New("no usable record")

// An EmptyWindowError is [ErrNoRecords] where there are records, and all lie outside the window.
type EmptyWindowError struct {
	// Records is the time that they span. It is zero if none is timed.
	Records Window
}

func (e *EmptyWindowError) Error() string {
	if e.Records.From.IsZero() {
		return fmt.Sprintf("%v in the window: none has a time and a duration_s", ErrNoRecords)
	}
	return fmt.Sprintf("%v in the window: the records run from %s to %s",
		ErrNoRecords, e.Records.From.UTC().Format(time.RFC3339), e.Records.To.UTC().Format(time.RFC3339))
}

func (e *EmptyWindowError) Unwrap() error { return ErrNoRecords }

// Analyze returns a group for each upstream, model and value of By, the busiest first. It may
// be called again after more records have been added.
func (ds *Dataset) Analyze(o Options) ([]*Group, error) {
	all, names := ds.snapshot()
	if len(all) == 0 {
		return nil, ds.nothingIn(all)
	}
	for _, s := range o.Steps {
		if s.Concurrency < 1 && s.Rate <= 0 || !s.To.After(s.From) {
			return nil, fmt.Errorf("the step at concurrency %d needs a concurrency and a length above zero", s.Concurrency)
		}
	}
	o.ColdStart = cmp.Or(o.ColdStart, DefaultColdStart)
	if o.Warmup > 0 {
		o.Since = cmp.Or(Span(Where(all, o.inWindow)).From, o.Since).Add(o.Warmup) // an empty window stays empty
	}
	groups := o.group(all, names, ds.By)
	if len(groups) == 0 {
		return nil, ds.nothingIn(all)
	}
	slices.SortFunc(groups, func(a, b *Group) int {
		return cmp.Or(len(b.Samples)-len(a.Samples), cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.Model, b.Model),
			slices.Compare(a.subject.labels[:], b.subject.labels[:]))
	})
	inParallel(2*len(groups), func(job int) { // a group's two jobs write different fields
		g := groups[job/2]
		if job%2 == 0 {
			if o.describe(g); o.Detailed > 0 && job/2 >= o.Detailed {
				g.ByConcurrency, g.ByInput = nil, nil
			}
			return
		}
		g.Counts, g.Causes = CountsOf(g.Samples, o.targets()), ds.causesOf(g.Samples, o.targets())
		g.Usage, g.Builds = UsageOf(g.Samples, o.Prices), buildsOf(g.Samples, names)
		if len(o.Steps) == 0 {
			g.Suggested = new(o.targets().suggest(inOrder(g.Warm)))
		}
	})
	return groups, nil
}

// inParallel does jobs 0 to n-1, two at a time. Each takes memory, so further cores are left idle.
func inParallel(n int, do func(job int)) {
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range 2 {
		workers.Go(func() {
			for job := int(taken.Add(1)) - 1; job < n; job = int(taken.Add(1)) - 1 {
				do(job)
			}
		})
	}
	workers.Wait()
}

func (o *Options) inWindow(s *Sample) bool {
	if len(o.Steps) > 0 && !slices.ContainsFunc(o.Steps, func(step Step) bool { return step.Overlaps(s) }) {
		return false
	}
	if o.Since.IsZero() && o.Until.IsZero() {
		return true
	}
	start := s.Start()
	return !start.IsZero() && !start.Before(o.Since) && (o.Until.IsZero() || start.Before(o.Until))
}

func (o *Options) targets() Targets {
	return Targets{float32(o.TargetTPS), float32(o.TargetTTFT.Seconds()), float32(o.TargetGap.Seconds()), len(o.Steps) > 0}
}

func (o *Options) cold(s *Sample) bool { return s.Cold(o.ColdStart) }
func (o *Options) warm(s *Sample) bool { return !o.cold(s) }

// group sorts the requests in the window into groups, and gives them their engine time.
// Requests outside the window still count as load on their engine.
func (o *Options) group(all []*Sample, names []series, by []string) (groups []*Group) {
	groupOf, count := numberBy(names, func(n series) series { return series{subject: n.subject} })
	engineOf, engines := numberBy(names, func(n series) series { return series{subject{upstream: n.upstream}, n.instance, ""} })

	numbered := make([]*Group, count)
	for number, samples := range partition(Where(all, o.inWindow), groupOf, count) {
		if len(samples) > 0 {
			numbered[number] = o.newGroup(samples, names, by)
			groups = append(groups, numbered[number])
		}
	}
	setPeers(groups)
	targets := o.targets()
	for _, samples := range partition(all, engineOf, engines) {
		attributeEngineTime(samples, func(s *Sample) uint32 { return uint32(groupOf[s.Series]) }, func(s *Sample, share EngineTime) {
			if g := numbered[groupOf[s.Series]]; o.inWindow(s) && o.warm(s) {
				g.addShare(s, share, len(groups))
				g.countAmongPeers(s, share, targets)
			}
		})
	}
	return groups
}

func (o *Options) newGroup(samples []*Sample, names []series, by []string) *Group {
	about := names[samples[0].Series].subject
	g := &Group{Upstream: about.upstream, Model: about.model, subject: about}
	g.Samples, g.Warm = samples, Where(samples, o.warm)
	if len(by) > 0 {
		g.Labels = map[string]string{}
		for i, name := range by {
			g.Labels[name] = about.labels[i]
		}
	}
	instances := map[string]bool{}
	for i, s := range samples {
		if i == 0 || s.Series != samples[i-1].Series {
			instances[names[s.Series].instance] = true
		}
	}
	g.Instances = len(instances)
	return g
}

// numberBy gives series with the same key the same number, and returns how many
// numbers there are. Their order is fixed, so that sums always round alike.
func numberBy(names []series, key func(series) series) (numbers []int, count int) {
	known := map[series]int{}
	for _, n := range names {
		if _, ok := known[key(n)]; !ok {
			known[key(n)] = len(known)
		}
		numbers = append(numbers, known[key(n)])
	}
	return numbers, len(known)
}

// partition splits samples by the part that their series is in. It takes no more
// memory than the parts need, and none if one part has every sample.
func partition(samples []*Sample, partOf []int, count int) [][]*Sample {
	parts, sizes := make([][]*Sample, count), make([]int, count)
	for _, s := range samples {
		sizes[partOf[s.Series]]++
	}
	if whole := slices.Index(sizes, len(samples)); whole >= 0 {
		parts[whole] = slices.Clip(samples)
		return parts
	}
	for part, size := range sizes {
		parts[part] = make([]*Sample, 0, size)
	}
	for _, s := range samples {
		parts[partOf[s.Series]] = append(parts[partOf[s.Series]], s)
	}
	return parts
}

// describe works out a group's figures, but for those that Analyze does beside it.
func (o *Options) describe(g *Group) {
	targets := o.targets()
	span, last := Span(g.Samples), targets.For(g.Samples[len(g.Samples)-1])
	g.From, g.To, g.TargetTPS, g.TargetTTFTSeconds = span.From, span.To, Round(float64(last.TPS)), Round(float64(last.TTFT))
	for _, s := range slices.Backward(g.Samples) {
		if gap := targets.For(s).Gap; gap > 0 {
			g.TargetGapSeconds = new(Round(float64(gap)))
			break
		}
	}
	g.TargetsChanged = slices.ContainsFunc(g.Samples, func(s *Sample) bool { return targets.For(s) != last })
	g.Untimed = Count(g.Samples, func(s *Sample) bool { return !s.Timed() })
	g.Stepped = len(o.Steps) > 0
	g.Speeds, g.WarmSpeed, g.WarmWait = SpeedsOf(g.Warm), targets.JudgeSpeed(g.Warm), targets.JudgeTTFT(g.Warm)
	g.finishCurve()
	g.Concurrency, g.concurrencies = PercentilesOfValues(g.concurrencies), nil
	if g.Stepped {
		g.Throughput = StepThroughput(g.Samples, o.Steps, targets)
		g.ByConcurrency = StepLevels(g.Warm, o.Steps, targets)
		g.Limits = LimitsOf(g.ByConcurrency)
	} else {
		g.Throughput = ThroughputOf(g.Samples, targets)
		g.ByConcurrency = g.Curve.Levels(targets)
		g.Limits = g.peers.limitsOf(g.ByConcurrency)
	}
	g.Curve.bins = nil
	if cold := Where(g.Samples, o.cold); len(cold) > 0 {
		load := PercentilesOf(cold, func(s *Sample) float32 { return s.Load })
		g.ColdStarts = &ColdStarts{len(cold), load, PercentilesOf(cold, TTFT)}
	}
	if o.MemoryGBPerS > 0 && o.ModelGB > 0 {
		g.CeilingTPS = Ratio(o.MemoryGBPerS, o.ModelGB)
		if g.OutputTPS != nil {
			g.CeilingShare = Ratio(g.OutputTPS.P50, o.MemoryGBPerS/o.ModelGB)
		}
	}
}
