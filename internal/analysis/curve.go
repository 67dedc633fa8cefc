package analysis

import (
	"maps"
	"math"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A Curve gathers one model's requests by their concurrency. The zero value is
// empty.
type Curve struct {
	bins map[int]*bin
	// Requests counts those added, and Assumed those whose [EngineTime] was assumed.
	Requests, Assumed int
}

type bin struct {
	lowest, highest int
	samples         []*Sample
	concurrency     float64 // the sum over samples
	// seen leaves out the requests whose engine time was assumed.
	all, seen work
}

type work struct{ seconds, tokens float64 }

func (w work) plus(v work) work  { return work{w.seconds + v.seconds, w.tokens + v.tokens} }
func (w work) minus(v work) work { return work{w.seconds - v.seconds, w.tokens - v.tokens} }

// binOf rounds a concurrency to three digits, which bounds the number of bins.
func binOf(concurrency float64) int {
	level := slo.ConcurrencyLevel(concurrency)
	for unit := 10; level > 100*unit; unit *= 10 {
		level = (level + unit/2) / unit * unit
	}
	return level
}

// Add takes a request, unless it was served and its tokens are unknown.
func (c *Curve) Add(s *Sample, share EngineTime) {
	if !Known(s.Output) && s.Outcome() == meter.OutcomeOK {
		return
	}
	level := binOf(share.Concurrency)
	b := c.bins[level]
	if b == nil {
		if c.bins == nil {
			c.bins = map[int]*bin{}
		}
		b = &bin{lowest: level, highest: level}
		c.bins[level] = b
	}
	b.samples = append(b.samples, s)
	b.concurrency += float64(level)
	done := work{share.Seconds, s.servedTokens() + share.OtherTokens}
	b.all = b.all.plus(done)
	c.Requests++
	if share.Assumed {
		c.Assumed++
	} else {
		b.seen = b.seen.plus(done)
	}
}

const (
	// maxLevels keeps the curve of ordinary traffic readable.
	maxLevels = 24
	// alwaysEnough is the requests with which a level is not sparse, however many there are in all.
	alwaysEnough = 20
	// alikeWithin is the divisor of a concurrency that gives how far its like may be from it.
	alikeWithin = 16
)

// Levels returns the curve, by rising concurrency.
func (c *Curve) Levels(t Targets) []Level {
	bins := make([]bin, 0, len(c.bins))
	for _, level := range slices.Sorted(maps.Keys(c.bins)) {
		bins = append(bins, *c.bins[level])
	}
	bins = joinAlike(bins)
	for len(bins) > maxLevels {
		bins = joinClosest(bins)
	}
	enough := min(max(c.Requests/50, 3), alwaysEnough)
	levels := make([]Level, len(bins))
	for i, b := range bins {
		levels[i] = b.level(t)
		levels[i].Sparse = len(b.samples) < enough
	}
	return levels
}

func (b *bin) mean() float64 { return b.concurrency / float64(len(b.samples)) }

// joinAlike gives each level, the busiest first, those of its neighbours that are alike.
// Thirty users are at 29 as often as at 30, and two such levels would pass for a curve.
// It reuses the slice.
func joinAlike(bins []bin) []bin {
	if len(bins) == 0 {
		return bins
	}
	busiest := 0
	for i := range bins {
		if len(bins[i].samples) >= len(bins[busiest].samples) {
			busiest = i
		}
	}
	level, from, to := bins[busiest].lowest, busiest, busiest+1
	for from > 0 && level-bins[from-1].lowest <= level/alikeWithin {
		from--
	}
	for to < len(bins) && bins[to].lowest-level <= level/alikeWithin {
		to++
	}
	return append(append(joinAlike(bins[:from]), join(bins[from:to])), joinAlike(bins[to:])...)
}

// join returns neighbours as one.
func join(bins []bin) bin {
	sum := bins[0]
	sum.samples = slices.Clip(sum.samples) // the curve keeps its own
	for _, b := range bins[1:] {
		sum = bin{sum.lowest, b.highest, append(sum.samples, b.samples...), sum.concurrency + b.concurrency, sum.all.plus(b.all), sum.seen.plus(b.seen)}
	}
	return sum
}

// joinClosest joins the two neighbours that lose least by it. Levels with many
// requests, such as the steps of a load test, are the last to go.
func joinClosest(bins []bin) []bin {
	closest, least := 0, math.Inf(1)
	for i := range len(bins) - 1 {
		m, n := float64(len(bins[i].samples)), float64(len(bins[i+1].samples))
		apart := math.Log(bins[i+1].mean() / bins[i].mean())
		if loss := m * n / (m + n) * apart * apart; loss < least {
			closest, least = i, loss
		}
	}
	return slices.Replace(bins, closest, closest+2, join(bins[closest:closest+2]))
}

func (b *bin) level(t Targets) Level {
	l := Level{
		Concurrency: b.lowest, Lowest: b.lowest, Highest: b.highest,
		Requests: len(b.samples), Failed: Count(b.samples, (*Sample).Failed), Seconds: Round(b.all.seconds),
		OutputTPS: PercentilesOf(b.samples, Speed), TTFT: PercentilesOf(b.samples, TTFT), Speed: t.JudgeSpeed(b.samples),
		Wait: t.JudgeTTFT(b.samples), Gap: t.JudgeGap(b.samples), Abandoned: Count(b.samples, t.Abandoned),
	}
	if b.lowest != b.highest {
		l.Concurrency = int(math.Round(b.mean()))
	}
	l.Queued, l.running = t.queueAmong(b.samples, float64(l.Concurrency))
	done := b.all
	if b.seen.seconds > b.all.seconds/2 {
		done = b.seen
	}
	if done.seconds > 0 {
		l.AggregateTPS = Round(done.tokens / done.seconds)
	}
	l.unsettled = aheadOfACrowd(b.samples, l)
	return l
}
