package sweep

import (
	"slices"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
)

func byConcurrency(a, b analysis.Level) int { return a.Concurrency - b.Concurrency }

// Throughput grows with every user, so each limit is just under the first load that misses.
func TestTheSearchFindsBothLimits(t *testing.T) {
	for _, c := range []struct{ lastInTime, lastFast int }{{5, 23}, {1, 3}, {11, 13}, {23, 23}, {300, 700}} {
		var levels []analysis.Level
		for users := search(nil); users > 0; users = search(levels) {
			l := analysis.Level{Concurrency: users, Requests: 100, AggregateTPS: float64(users)}
			l.Speed.Judged, l.Wait.Judged = 100, 100
			if users > c.lastFast {
				l.Speed.Missed = 100
			}
			if users > c.lastInTime {
				l.Wait.Missed = 100
			}
			levels = append(levels, l)
			slices.SortFunc(levels, byConcurrency)
		}
		limits := analysis.LimitsOf(levels)
		if *limits.CapacityTPS < .97*float64(c.lastFast) || *limits.GoodputCapacityTPS < .97*float64(c.lastInTime) {
			t.Errorf("%+v: found %v and %v in %d steps", c, *limits.GoodputCapacityTPS, *limits.CapacityTPS, len(levels))
		}
	}
}
