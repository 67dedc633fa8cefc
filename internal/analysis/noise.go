package analysis

import (
	"math"
	"slices"
)

// Requests that run together are slowed together, so a thousand of them are not a thousand
// trials. Noise is therefore judged by how a figure varies between blocks of consecutive
// requests, as well as by their number.
const (
	noiseBlocks = 10
	// errorsOfNoise is Student's t for 95% with the two runs' blocks.
	errorsOfNoise = 2.1
	// leastNoise is the share that is noise however many requests there are. The meter's own
	// error, and what no class can match, do not average out.
	leastNoise = 0.02
)

// A margin is how far under and over a figure chance could have put it.
type margin struct{ under, over float64 }

// withinNoise reports whether chance could account for the difference between two figures.
func withinNoise(was, is float64, wasMargin, isMargin margin) bool {
	if is < was {
		return was-is <= math.Hypot(wasMargin.under, isMargin.over)
	}
	return is-was <= math.Hypot(wasMargin.over, isMargin.under)
}

// blockVariance returns the variance of a figure from each block's pull on it, in one run or
// more. A slow spell can outlast a block, so the blocks are also taken in pairs.
func blockVariance(runs ...[noiseBlocks]float64) float64 {
	var singly, inPairs float64
	for _, pulls := range runs {
		for pair := range slices.Chunk(pulls[:], 2) {
			singly, inPairs = singly+pair[0]*pair[0]+pair[1]*pair[1], inPairs+(pair[0]+pair[1])*(pair[0]+pair[1])
		}
	}
	const pairs = noiseBlocks / 2
	return max(singly*noiseBlocks/(noiseBlocks-1), inPairs*pairs/(pairs-1))
}

// shareMargin returns the margin of the share of samples that pass a test. They must be in order of time.
func shareMargin(samples []*Sample, passes func(*Sample) bool) float64 {
	n := float64(len(samples))
	passed := float64(Count(samples, passes))
	// Two more of each kind keep a share of none or all from looking certain.
	cautious := (passed + 2) / (n + 4)
	variance := cautious * (1 - cautious) / (n + 4)
	if len(samples) >= noiseBlocks {
		var excess [noiseBlocks]float64
		for i, block := range split(samples, noiseBlocks) {
			excess[i] = (float64(Count(block, passes)) - passed/n*float64(len(block))) / n
		}
		variance = max(variance, blockVariance(excess))
	}
	return errorsOfNoise * math.Sqrt(variance)
}

// A distribution is one measure of a run's requests.
type distribution struct {
	measure Measure
	samples []*Sample // those that have it, in order of time
	sorted  []float32
}

func distributionOf(inOrder []*Sample, measure Measure) *distribution {
	d := &distribution{measure: measure, samples: Where(inOrder, func(s *Sample) bool { return Known(measure(s)) })}
	d.sorted = make([]float32, len(d.samples))
	for i, s := range d.samples {
		d.sorted[i] = measure(s)
	}
	slices.Sort(d.sorted)
	return d
}

// marginAt returns the margin of a percentile, by Woodruff's method: the margin of the share
// of requests beyond it is read back through the distribution. It has no end for one request.
func (d *distribution) marginAt(percentile int) margin {
	if len(d.sorted) < 2 {
		return margin{math.Inf(1), math.Inf(1)}
	}
	at := func(share float64) float64 {
		return float64(d.sorted[min(max(int(share*float64(len(d.sorted))), 0), len(d.sorted)-1)])
	}
	share := float64(percentile) / 100
	value := at(share)
	width := shareMargin(d.samples, func(s *Sample) bool {
		if percentile > 50 {
			return float64(d.measure(s)) > value
		}
		return float64(d.measure(s)) < value
	})
	least := leastNoise * value / math.Sqrt2 // the two runs' margins add up to leastNoise
	return margin{max(value-at(share-width), least), max(at(share+width)-value, least)}
}
