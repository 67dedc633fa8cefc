package analysis

import (
	"cmp"
	"slices"
	"time"
)

// A Build is the requests that came back with one system_fingerprint.
type Build struct {
	Fingerprint string `json:"system_fingerprint"`
	Requests    int    `json:"requests"`
	// First and Last are when the first and the last of them began, if that is known.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

// buildsOf returns the builds in the order in which they appeared.
func buildsOf(samples []*Sample, names []series) []Build {
	builds, places := []Build{}, map[string]int{}
	for _, s := range samples {
		name := names[s.Series].build
		if name == "" {
			continue
		}
		place, known := places[name]
		if !known {
			place, places[name], builds = len(builds), len(builds), append(builds, Build{Fingerprint: name})
		}
		b := &builds[place]
		if b.Requests++; !s.Is(hasStart) {
			continue
		}
		if start := s.Start(); b.First.IsZero() {
			b.First, b.Last = start, start
		} else if start.Before(b.First) {
			b.First = start
		} else if start.After(b.Last) {
			b.Last = start
		}
	}
	slices.SortFunc(builds, func(a, b Build) int {
		return cmp.Or(a.First.Compare(b.First), cmp.Compare(a.Fingerprint, b.Fingerprint))
	})
	return builds
}
