package report

import (
	"fmt"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

func (g *Group) caveats() []string {
	caveats := []string{}
	add := func(applies bool, sentence string, args ...any) {
		if applies {
			caveats = append(caveats, fmt.Sprintf(sentence, args...))
		}
	}
	requests := func(n int) string { return format.Counted(n, "request") }

	if len(g.Builds) > 1 {
		caveats = append(caveats, describeBuilds(g.Builds))
	}
	add(g.Model != meter.UnknownModel && g.upstream.matters(g.upstream.nameless), "These figures leave out %s that this upstream "+
		"did not serve, whose model is unknown. The capacity may read high.", requests(g.upstream.nameless))
	if g.OutputTPS != nil {
		add(g.OutputTPS.Count < 20, "The speed is that of only %s, so P5 and P95 are simply the slowest and the fastest.",
			requests(g.OutputTPS.Count))
	}
	add(g.Estimated > 0, "The server gave no output count for %s, so tokens and speed are estimates there.", requests(g.Estimated))
	add(g.EngineTimed > 0, "The speed of %s is by the engine's own clock, since none could be observed.", requests(g.EngineTimed))
	add(g.Untimed > 0, "Throughput leaves out %s with no time or no duration_s.", requests(g.Untimed))
	add(g.TargetsChanged, "The targets changed along the way. Each request is judged by its own, and the last are shown.")
	add(g.Instances > 1, "Throughput adds up %d instances. Concurrency, the curve and capacity are those of one.", g.Instances)
	others := "Other models"
	if g.Labels != nil {
		others = "Other groups"
	}
	add(g.SharedEngine && !g.Stepped, "%s ran on this upstream at the same time. "+
		"The curve's concurrency and aggregate TPS, and so the capacity, include them.", others)
	add(g.Curve.Assumed*10 > g.Curve.Requests && !g.Stepped, "The records do not add up to the concurrency of %s, "+
		"as in a filtered file. The curve takes the missing requests to be like these.", requests(g.Curve.Assumed))
	add(g.CeilingShare != nil && *g.CeilingShare > 1, "The speed is over the ceiling, so not every token read the whole model: "+
		"check the two sizes, or look for a mixture of experts or speculative decoding.")
	return caveats
}

// describeBuilds tells of the last of several builds, and how to compare it with those before.
func describeBuilds(builds []analysis.Build) string {
	was, is := builds[len(builds)-2], builds[len(builds)-1]
	text := fmt.Sprintf("The system_fingerprint changed from %s to %s", format.Printable(was.Fingerprint), format.Printable(is.Fingerprint))
	if is.First.IsZero() {
		return text + ", and these figures mix the builds."
	}
	split := is.First
	if second := split.Truncate(time.Second); second.After(was.Last) {
		split = second
	}
	text += fmt.Sprintf(" at %s UTC, and these figures mix %s.", is.First.Format(time.DateTime), format.Counted(len(builds), "build"))
	if !was.Last.Before(is.First) {
		text += fmt.Sprintf(" Both answered until %s.", was.Last.Format(time.DateTime))
	}
	return text + " To compare them, add -split-at " + split.Format(time.RFC3339Nano)
}
