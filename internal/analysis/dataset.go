package analysis

import (
	"cmp"
	"sync"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A Dataset holds requests at 80 bytes each, and the ids of the worst. The zero value is empty, and it is
// safe for concurrent use.
type Dataset struct {
	// Expected is the options that Analyze will be given, as far as they are known
	// before the first record. It only decides whose ids are kept.
	Expected Options

	mu      sync.Mutex // guards the rest
	samples []*Sample
	block   []Sample // the latest samples, which are allocated together
	series  []series
	numbers map[series]uint32
	sources sourceTable
	worst   worstIDs
}

type series struct{ instance, upstream, model string }

// Add takes a record, and does not keep it. It suits [meter.Observer].
func (ds *Dataset) Add(r *meter.Record) {
	sample, key := SampleOf(r), series{r.Instance, r.Upstream, cmp.Or(r.Model, meter.UnknownModel)}

	ds.mu.Lock()
	defer ds.mu.Unlock()
	number, known := ds.numbers[key]
	if !known {
		if ds.numbers == nil {
			ds.numbers = map[series]uint32{}
		}
		number = uint32(len(ds.series))
		ds.numbers[key], ds.series = number, append(ds.series, key)
	}
	sample.Series = number
	if r.SlowedBy != nil {
		sample.culpritSource = ds.sources.number(r.SlowedBy)
	}
	if len(ds.block) == cap(ds.block) {
		ds.block = make([]Sample, 0, 4096)
	}
	ds.block = append(ds.block, sample)
	added := &ds.block[len(ds.block)-1]
	ds.samples = append(ds.samples, added)
	if ds.Expected.inWindow(added) {
		ds.worst.offer(series{upstream: key.upstream, model: key.model}, added, ds.Expected.targets(), r)
	}
}

// Len returns the number of records.
func (ds *Dataset) Len() int {
	all, _ := ds.snapshot()
	return len(all)
}

// snapshot returns what has been added so far. Nothing in it changes later.
func (ds *Dataset) snapshot() ([]*Sample, []series) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return ds.samples, ds.series
}

// Level describes one step of a load test, without analysing anything else.
func (ds *Dataset) Level(step Step) Level {
	all, _ := ds.snapshot()
	warm := Where(all, func(s *Sample) bool { return !s.Cold(DefaultColdStart) })
	return StepLevels(warm, []Step{step}, Targets{})[0]
}
