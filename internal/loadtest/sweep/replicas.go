package sweep

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
)

// A count rests on a rate that was run for minRequests, and for minRounds times the length of one.
const minRequests, minRounds = 300, 20

// replicas answers -scale. It gives no count that the steps do not bear out.
func (r *run) replicas(g *analysis.Group, interrupted bool) *report.Replicas {
	f := r.fleet()
	answer := &report.Replicas{
		Scale: r.Scale, Peak: *r.traffic.Peak, Rate: analysis.Round(f.rate), Sizes: r.traffic.Mean,
		TargetTPS: g.TargetTPS, TargetTTFTSeconds: g.TargetTTFTSeconds, TargetGapSeconds: g.TargetGapSeconds, Caveats: r.trafficCaveats(g),
	}
	good, bad := bracket(g.ByConcurrency, analysis.Level.Good)
	switch {
	case interrupted:
		answer.Note = "the sweep was interrupted"
	case r.engineHung():
		answer.Note = "the engine hung"
	case good == nil:
		answer.Note = fmt.Sprintf("even at %s requests/s, %s", format.Plain(bad.Rate), strings.Join(faults(*bad), " and "))
	case r.replies.short():
		answer.Note = "the replies were shorter than those of the records"
	case r.cacheFlatters(g):
		answer.Note = "more of each prompt was cached than in the records"
	case g.InputTokens != nil && g.InputTokens.Mean < r.traffic.Mean.InputTokens/2:
		answer.Note = "the prompts were under half as long as those of the records"
	case good.Requests < minRequests:
		answer.Note = fmt.Sprintf("a count must rest on %d requests or more, and the best rate had %d: raise -duration", minRequests, good.Requests)
	case good.Rate*good.Seconds < minRounds*float64(good.Concurrency):
		answer.Note = fmt.Sprintf("the best rate ran for under %d times the length of a request, so its load may not have settled: raise -duration", minRounds)
	default:
		answer.Count, answer.RatePerReplica = new(f.enough(good.Rate)), new(analysis.Round(good.Rate))
		answer.MissedShare = analysis.Ratio(mostMissed(*good), good.Requests)
		if bad != nil && !slices.ContainsFunc(r.late, func(l lateness) bool { return l.rate == bad.Rate }) {
			answer.MissedRate, answer.TooFew = new(analysis.Round(bad.Rate)), f.tooFew(bad.Rate)
			answer.Note = strings.Join(faults(*bad), " and ")
			answer.Narrowly = !bad.Growing && !bad.Hung && 10*mostMissed(*bad) < bad.Requests
		}
	}
	return answer
}

// trafficCaveats says where the load was unlike the records' peak.
func (r *run) trafficCaveats(g *analysis.Group) []string {
	caveats, all, peak := []string{}, r.traffic.Mean, r.traffic.Peak.Sizes
	apart := func(a, b float64) bool { return math.Abs(a/b-1) > 0.25 }
	if peak.Requests > 0 && (apart(peak.InputTokens, all.InputTokens) || apart(peak.OutputTokens, all.OutputTokens)) {
		caveats = append(caveats, "The peak's own requests were of another size: on average "+report.DescribeSize(peak)+
			". To plan for those, give -like only the records around it.")
	}
	if all.CachedShare > cachedWithin && (g.CachedShare == nil || *g.CachedShare < all.CachedShare-cachedWithin) {
		caveats = append(caveats, "The engine reported less of each prompt as cached than the records have. With its prefix cache on, fewer replicas may do.")
	}
	if r.traffic.Others > 0 {
		caveats = append(caveats, "It leaves out "+format.Counted(r.traffic.Others, "request")+" for other models.")
	}
	return caveats
}
