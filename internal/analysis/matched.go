package analysis

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
)

// LikeForLike compares two runs only between requests of about the same prompt size and
// concurrency, so that a change in the traffic does not pass for a change in the engine.
type LikeForLike struct {
	Matches
	// Classes has the same for each class of prompt size and concurrency that both runs have.
	Classes []MatchedClass `json:"classes"`
}

// Matches has a figure's change, or nil if too few requests have their like in the other run.
type Matches struct {
	Speed *Match `json:"output_tps"`
	TTFT  *Match `json:"ttft_s"`
}

// A MatchedClass is the requests in one class of prompt size and one of concurrency. A
// range is nil for requests whose records do not have the figure.
type MatchedClass struct {
	Input       *Range `json:"input_tokens"`
	Concurrency *Range `json:"concurrency"`
	Matches
}

// A Range is the whole numbers of a class. The last class has no UpTo.
type Range struct {
	From int `json:"from"`
	UpTo int `json:"up_to,omitempty"`
}

// A Match is one figure in two runs, with both weighted to the same mix of requests.
type Match struct {
	// Baseline and Current are geometric means, and Change is Current / Baseline − 1.
	Baseline float64 `json:"baseline"`
	Current  float64 `json:"current"`
	Change   float64 `json:"change"`
	// Low and High bound the change with 95% confidence.
	Low         float64 `json:"low"`
	High        float64 `json:"high"`
	WithinNoise bool    `json:"within_noise"`
	// The requests of each run that have their like in the other, and their share of
	// those in the current run that have the figure.
	BaselineRequests int     `json:"baseline_requests"`
	Requests         int     `json:"requests"`
	Share            float64 `json:"share"`
	// Regressed is set, for a whole run, if the change is for the worse, beyond noise and over what is allowed.
	Regressed bool `json:"regressed"`
}

// MinMatched is how many requests each run needs for a [Match].
const MinMatched = 10

// A class is a pair of indexes into the classes of package slo, or -1 for unknown.
type class struct{ input, concurrency int8 }

// A stratum is requests that are alike. A class is too wide for that: five streams and
// sixteen are in one, and run at very different speeds.
type stratum struct {
	class
	size, load int8
}

func classOf(s *Sample) class {
	c := class{-1, -1}
	if Known(s.Input) {
		c.input = int8(slo.InputClass(int(s.Input)))
	}
	if Known(s.Concurrency) {
		c.concurrency = int8(slo.ConcurrencyClass(float64(s.Concurrency)))
	}
	return c
}

// stratumOf divides concurrency into steps of about a fifth, and a size as finely as it is asked to.
func stratumOf(s *Sample, size, stepsPerDoubling float64) stratum {
	return stratum{classOf(s), int8(math.Ceil(stepsPerDoubling * math.Log2(size))), int8(math.Round(4 * math.Log2(max(orZero(s.Concurrency), 1))))}
}

// Speed falls slowly as the context grows. TTFT follows the part of the prompt that has to be read.
func speedStratum(s *Sample) stratum { return stratumOf(s, max(orZero(s.Input), 512), 2) }
func ttftStratum(s *Sample) stratum {
	return stratumOf(s, max(orZero(s.Input)-orZero(s.Cached), 32), 3)
}

// likeForLike takes the requests of each run in order of time.
func likeForLike(baseline, current []*Sample) LikeForLike {
	runs := [2][]*Sample{baseline, current}
	l := LikeForLike{matchesOf(runs), []MatchedClass{}}
	// A class is cut into blocks of its own. All of it may lie in one of the run's, and then seem not to vary.
	byClass := make([][2][]*Sample, inputClasses*concurrencyClasses)
	for run, samples := range runs {
		for _, s := range samples {
			in := &byClass[classOf(s).index()][run]
			*in = append(*in, s)
		}
	}
	for i, runs := range byClass {
		if m, c := matchesOf(runs), classAt(i); m != (Matches{}) {
			l.Classes = append(l.Classes, MatchedClass{rangeOf(slo.InputBounds, c.input, 0), rangeOf(slo.ConcurrencyBounds, c.concurrency, 1), m})
		}
	}
	return l
}

func matchesOf(runs [2][]*Sample) Matches {
	return Matches{matchOf(tallyStrata(runs, Speed, speedStratum)), matchOf(tallyStrata(runs, TTFT, ttftStratum))}
}

// The classes of each kind are one more than their bounds, and then there is unknown.
var inputClasses, concurrencyClasses = len(slo.InputBounds) + 2, len(slo.ConcurrencyBounds) + 2

func (c class) index() int { return int(c.input+1)*concurrencyClasses + int(c.concurrency+1) }
func classAt(i int) class {
	return class{int8(i/concurrencyClasses - 1), int8(i%concurrencyClasses - 1)}
}

func rangeOf(bounds []int, class int8, least int) *Range {
	if class < 0 {
		return nil
	}
	r := &Range{From: least}
	if class > 0 {
		r.From = bounds[class-1] + 1
	}
	if int(class) < len(bounds) {
		r.UpTo = bounds[class]
	}
	return r
}

// logs sums the logarithms of a figure.
type logs struct{ n, sum, squares float64 }

func (l *logs) add(m logs) { l.n, l.sum, l.squares = l.n+m.n, l.sum+m.sum, l.squares+m.squares }

func (l logs) mean() float64 { return l.sum / l.n }

// A stratumTally is one stratum's figures in the baseline and the current run, whole and by block of time.
type stratumTally struct {
	runs   [2]logs
	blocks [2][noiseBlocks]logs
}

// weight is what the stratum can tell of a change. It is zero unless both runs have it.
func (t *stratumTally) weight() float64 {
	return t.runs[0].n * t.runs[1].n / (t.runs[0].n + t.runs[1].n)
}

// tallyStrata returns the strata in a fixed order.
func tallyStrata(runs [2][]*Sample, measure Measure, stratumOf func(*Sample) stratum) (strata []*stratumTally) {
	tallies := map[stratum]*stratumTally{}
	for run, samples := range runs {
		for block, requests := range split(samples, noiseBlocks) {
			for _, s := range requests {
				if v := measure(s); v > 0 {
					key, y := stratumOf(s), math.Log(float64(v))
					t := tallies[key]
					if t == nil {
						t = new(stratumTally)
						tallies[key] = t
					}
					t.runs[run].add(logs{1, y, y * y})
					t.blocks[run][block].add(logs{1, y, y * y})
				}
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(tallies), func(a, b stratum) int {
		return cmp.Or(a.index()-b.index(), cmp.Compare(a.size, b.size), cmp.Compare(a.load, b.load))
	}) {
		strata = append(strata, tallies[key])
	}
	return strata
}

// matchOf fits the logarithm of a figure as a level for each stratum, plus one change between the runs.
func matchOf(strata []*stratumTally) *Match {
	var matched []*stratumTally
	var weight, was, is, current float64
	var requests [2]float64
	for _, t := range strata {
		current += t.runs[1].n
		if w := t.weight(); w > 0 {
			matched = append(matched, t)
			weight, was, is = weight+w, was+w*t.runs[0].mean(), is+w*t.runs[1].mean()
			requests[0], requests[1] = requests[0]+t.runs[0].n, requests[1]+t.runs[1].n
		}
	}
	if min(requests[0], requests[1]) < MinMatched {
		return nil
	}
	change := (is - was) / weight
	noise := max(errorsOfNoise*standardError(matched, change, weight), leastNoise)
	share := func(logarithm float64) float64 { return math.Round(1e6*math.Expm1(logarithm)) / 1e6 }
	return &Match{
		Baseline: Round(math.Exp(was / weight)), Current: Round(math.Exp(is / weight)),
		Change: share(change), Low: share(change - noise), High: share(change + noise), WithinNoise: math.Abs(change) <= noise,
		BaselineRequests: int(requests[0]), Requests: int(requests[1]), Share: Round(requests[1] / current),
	}
}

// standardError returns the larger of two errors of a fitted change: that of independent
// requests, and that of independent blocks.
func standardError(matched []*stratumTally, change, weight float64) float64 {
	var squares, requests float64
	var pull [2][noiseBlocks]float64 // each block's on the change
	for _, t := range matched {
		n := t.runs[0].n + t.runs[1].n
		requests += n
		for run, whole := range t.runs {
			offset := float64(run) - t.runs[1].n/n
			fitted := (t.runs[0].sum+t.runs[1].sum)/n + change*offset
			squares += whole.squares - 2*fitted*whole.sum + whole.n*fitted*fitted
			for i, block := range t.blocks[run] {
				pull[run][i] += offset * (block.sum - block.n*fitted)
			}
		}
	}
	byRequest := squares / (requests - float64(len(matched)) - 1) / weight
	return math.Sqrt(max(byRequest, blockVariance(pull[:]...)/(weight*weight), 0))
}
