package analysis

import (
	"hash/maphash"
	"math"
	"slices"
)

// RemoveShared removes the requests that a run has too, between its Since and Until, so that
// the run is not its own baseline. It returns how many there are. If that is every request,
// it removes none. If the run is in the middle of the dataset, the later requests go too, since
// they have whatever changed.
func (ds *Dataset) RemoveShared(run *Dataset, o Options) (shared, later int) {
	seed := maphash.MakeSeed()
	theirs, theirNames := run.snapshot()
	identities := make([]uint64, 0, len(theirs))
	for _, s := range theirs {
		if s.Timed() && o.inWindow(s) {
			identities = append(identities, identity(seed, s, theirNames))
		}
	}
	slices.Sort(identities)

	ds.mu.Lock()
	defer ds.mu.Unlock()
	own := make([]*Sample, 0, len(ds.samples))
	for _, s := range ds.samples {
		if _, found := slices.BinarySearch(identities, identity(seed, s, ds.series)); !found {
			own = append(own, s)
		}
	}
	if shared = len(ds.samples) - len(own); shared > 0 && !o.Until.IsZero() {
		if before := Where(own, func(s *Sample) bool { return s.Start().Before(o.Until) }); len(before) > 0 {
			own, later = before, len(own)-len(before)
		}
	}
	if len(own) > 0 {
		ds.samples = own
	}
	return shared, later
}

// identity tells a request from any other. Numbers are taken by their bits, since NaN equals nothing.
func identity(seed maphash.Seed, s *Sample, names []series) uint64 {
	type facts struct {
		series
		start   int64
		numbers [5]uint32
		outcome uint8
	}
	f := facts{series: names[s.Series], start: s.start, outcome: s.outcome}
	for i, v := range [...]float32{s.Duration, s.TTFT, s.OutputTPS, s.Input, s.Output} {
		f.numbers[i] = math.Float32bits(v)
	}
	return maphash.Comparable(seed, f)
}
