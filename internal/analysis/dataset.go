package analysis

import (
	"cmp"
	"sync"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A Dataset holds requests at 64 bytes each. The zero value is empty, and it is
// safe for concurrent use.
type Dataset struct {
	mu sync.Mutex // guards the rest
	// blocks never move, so growing does not hold two copies.
	blocks  [][]Sample
	count   int
	series  []series
	numbers map[series]uint32
}

type series struct{ instance, upstream, model string }

const blockSize = 4096

// Add takes a record, and does not keep it. It suits [meter.Observer].
func (ds *Dataset) Add(r *meter.Record) {
	sample, key := Of(r), series{r.Instance, r.Upstream, cmp.Or(r.Model, meter.UnknownModel)}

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
	if ds.count%blockSize == 0 {
		ds.blocks = append(ds.blocks, make([]Sample, blockSize))
	}
	ds.blocks[ds.count/blockSize][ds.count%blockSize] = sample
	ds.count++
}

// Len returns the number of records.
func (ds *Dataset) Len() int {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return ds.count
}

// snapshot returns what has been added so far. Nothing in it changes later.
func (ds *Dataset) snapshot() ([]*Sample, []series) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	all := make([]*Sample, ds.count)
	for i := range all {
		all[i] = &ds.blocks[i/blockSize][i%blockSize]
	}
	return all, ds.series
}

// Level describes one step of a load test, without analysing anything else.
func (ds *Dataset) Level(step Step) Level {
	all, _ := ds.snapshot()
	warm := Where(all, func(s *Sample) bool { return !s.Cold(DefaultColdStart) })
	return StepLevels(warm, []Step{step}, Targets{})[0]
}
