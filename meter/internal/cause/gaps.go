package cause

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

const (
	// A freeze is a gap of minFreeze or more, and at least freezeFactor times the usual one.
	minFreeze    = 250 * time.Millisecond
	freezeFactor = 4
	// loneFreeze is the shortest freeze in a stream that has no usual gap.
	loneFreeze = 2 * time.Second
	// MaxFreezes is how many of a stream's freezes are kept with their times.
	MaxFreezes = 8
	// A stream stood still alone if the others had this many outputs each meanwhile.
	aloneOutputs = 4
	// It was outpaced if they had this many for each of its own.
	outpacedFactor = 1.1

	// Each class of gaps starts at twice the length of the one before, and minFreeze starts one.
	gapClasses  = 16
	freezeClass = 8
	gapUnit     = minFreeze >> (freezeClass - 1)
)

// A Gap is the time between two reads with output.
type Gap struct {
	From, To time.Duration
	// Length leaves out what the client or a pause of this process took.
	Length time.Duration
	// Held says that the engine may have made tokens in it and held them back.
	Held bool
}

// Gaps sums up one stream's gaps in constant memory. The zero value is empty.
type Gaps struct {
	classes [gapClasses]struct {
		n uint32
		// alone is the part of seconds in which other streams flowed, and held that in Held gaps.
		seconds, alone, held float32
	}
	n     int
	total time.Duration
	// The sums over the gaps of the upstream's load, and of the mean square of its prompts.
	load, squaredContext float64

	longest      Gap
	longestAlone bool
	// long is the longest gaps of minFreeze or more, in milliseconds and in no order.
	long [MaxFreezes]struct{ from, to, length int32 }
	// origin is what long counts from.
	origin time.Duration
	// reading is the most that the stream's prompt can take to read.
	reading time.Duration

	// The model's outputs and the upstream's load at the latest output. outputs is the
	// model's since the first.
	lastOutputs, outputs uint64
	lastLoad             int64
}

// Begin takes a stream's first output.
func (g *Gaps) Begin(t *Timeline, m *Model, r *Request, at time.Duration) {
	*g = Gaps{origin: at, reading: r.reading.limit, lastOutputs: m.outputs.Add(1), lastLoad: t.load.Load()}
}

// Add takes the gap before a later output. It allocates nothing and takes no lock.
func (g *Gaps) Add(t *Timeline, m *Model, gap Gap) {
	load := max(t.load.Load(), 1)
	g.n++
	g.classes[classOf(gap.Length)].n++
	g.load, g.squaredContext = g.load+float64(load), g.squaredContext+float64(t.squaredTokens.Load())/float64(load)
	outputs := m.outputs.Add(1)
	g.outputs += outputs - g.lastOutputs
	if alone := g.addTime(outputs, load, gap); alone && !gap.Held && gap.Length >= minFreeze {
		t.resumed.Add(int64(g.reading))
	}
}

// AddOpen takes a silence that no output has ended. It is no step, so it has no part in
// the usual gap. Nothing may be added after it.
func (g *Gaps) AddOpen(t *Timeline, m *Model, gap Gap) {
	if g.n > 0 && gap.Length >= g.shortestFreeze() || gap.Length >= loneFreeze && g.n == 0 {
		g.addTime(m.outputs.Load(), max(t.load.Load(), 1), gap)
	}
}

func classOf(gap time.Duration) int { return min(bits.Len64(uint64(gap/gapUnit)), gapClasses-1) }

// addTime reports whether other streams flowed during the gap.
func (g *Gaps) addTime(outputs uint64, load int64, gap Gap) (alone bool) {
	alone = int64(outputs-g.lastOutputs) > aloneOutputs*max(load, g.lastLoad)
	g.lastOutputs, g.lastLoad, g.total = outputs, load, g.total+gap.Length

	class, seconds := &g.classes[classOf(gap.Length)], float32(gap.Length)/float32(time.Second)
	class.seconds += seconds
	if gap.Held {
		class.held += seconds
	} else if alone {
		class.alone += seconds
	}
	if gap.Length > g.longest.Length {
		g.longest, g.longestAlone = gap, alone
	}
	if gap.Length >= minFreeze {
		least := &g.long[0]
		for i := range g.long {
			if g.long[i].length < least.length {
				least = &g.long[i]
			}
		}
		if length := int32(gap.Length.Milliseconds()); length > least.length {
			least.from, least.to, least.length = int32((gap.From - g.origin).Milliseconds()), int32((gap.To - g.origin).Milliseconds()), length
		}
	}
	return alone
}

// outpaced reports whether the model's other streams were quicker. On one engine, all keep step.
func (g *Gaps) outpaced() bool { return float64(g.outputs) > outpacedFactor*g.load }

// usual is the median gap, as the mean of its class, or 0 if there has been none.
func (g *Gaps) usual() time.Duration {
	below := 0
	for _, class := range g.classes {
		if below += int(class.n); class.n > 0 && 2*below >= g.n {
			return fromSeconds(class.seconds / float32(class.n))
		}
	}
	return 0
}

// shortestFreeze is the start of the first class whose gaps are freezes.
func (g *Gaps) shortestFreeze() time.Duration {
	shortest := minFreeze
	for usual := g.usual(); shortest < freezeFactor*usual; {
		shortest *= 2
	}
	return shortest
}

// frozen returns the time in freezes, and the parts of it that were alone and held.
func (g *Gaps) frozen() (all, alone, held time.Duration) {
	for _, class := range g.classes[min(bits.Len64(uint64(g.shortestFreeze()/gapUnit)), gapClasses):] {
		all, alone, held = all+fromSeconds(class.seconds), alone+fromSeconds(class.alone), held+fromSeconds(class.held)
	}
	return all, alone, held
}

// Frozen returns the time in gaps far longer than the stream's usual one.
func (g *Gaps) Frozen() time.Duration {
	all, _, _ := g.frozen()
	return all
}

// Freezes returns the longest of those gaps, in order of time.
func (g *Gaps) Freezes() (freezes []Gap) {
	if g.longest.Length < minFreeze {
		return nil
	}
	shortest := g.shortestFreeze()
	for _, long := range g.long {
		if length := fromMillis(long.length); length >= shortest {
			freezes = append(freezes, Gap{From: g.origin + fromMillis(long.from), To: g.origin + fromMillis(long.to), Length: length})
		}
	}
	slices.SortFunc(freezes, func(a, b Gap) int { return cmp.Compare(a.From, b.From) })
	return freezes
}

func fromSeconds(s float32) time.Duration { return time.Duration(float64(s) * float64(time.Second)) }
func fromMillis(ms int32) time.Duration   { return time.Duration(ms) * time.Millisecond }
