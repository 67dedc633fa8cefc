// Package report turns records into an account of an engine's speed that a
// reader can check.
//
// [Records] collects them, from files or one by one. [Records.Report] works out
// a [Report], which is written as text, JSON or HTML, and may be compared with
// an earlier one. docs/report.md has the methods.
package report

import (
	"cmp"
	"sync"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Records holds requests at 64 bytes each. The zero value is empty, and it is
// safe for concurrent use.
type Records struct {
	mu sync.Mutex // guards the rest
	// blocks never move, so growing does not hold two copies.
	blocks  [][]analysis.Sample
	count   int
	series  []series
	numbers map[series]uint32
	skipped Skipped
}

type series struct{ instance, upstream, model string }

const blockSize = 4096

// Add takes a record, and does not keep it. It suits [meter.Observer].
func (rs *Records) Add(r *meter.Record) {
	sample, key := analysis.Of(r), series{r.Instance, r.Upstream, cmp.Or(r.Model, meter.UnknownModel)}

	rs.mu.Lock()
	defer rs.mu.Unlock()
	number, known := rs.numbers[key]
	if !known {
		if rs.numbers == nil {
			rs.numbers = map[series]uint32{}
		}
		number = uint32(len(rs.series))
		rs.numbers[key], rs.series = number, append(rs.series, key)
	}
	sample.Series = number
	if rs.count%blockSize == 0 {
		rs.blocks = append(rs.blocks, make([]analysis.Sample, blockSize))
	}
	rs.blocks[rs.count/blockSize][rs.count%blockSize] = sample
	rs.count++
}

// Len returns the number of records.
func (rs *Records) Len() int {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.count
}

// snapshot returns what has been added so far. Nothing in it changes later.
func (rs *Records) snapshot() ([]*analysis.Sample, []series, Skipped) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	all := make([]*analysis.Sample, rs.count)
	for i := range all {
		all[i] = &rs.blocks[i/blockSize][i%blockSize]
	}
	return all, rs.series, rs.skipped
}
