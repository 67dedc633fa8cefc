// Package report presents the analysis of a file of records as text, JSON or HTML.
//
// [Run] is the whole of "tpsproxy report". A [Report] is the figures with their
// caveats, in the shape of the JSON. For the other two formats it is first put
// into words as a view, which text.go or report.html lays out.
package report

import (
	"fmt"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/records"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A Report describes a set of records. In it, nil means unknown.
type Report struct {
	// Note is free text, for the hardware and the quantization.
	Note string `json:"note,omitempty"`
	// Records is how many there were, and LeftOut how many lay outside the window.
	Records int             `json:"records"`
	LeftOut int             `json:"left_out"`
	Skipped records.Skipped `json:"skipped"`
	// Groups has the busiest first.
	Groups     []*Group    `json:"groups"`
	Comparison *Comparison `json:"comparison,omitempty"`
	Replicas   *Replicas   `json:"replicas,omitempty"`

	figures []*analysis.Group
}

// A Group is the figures of one model on one upstream.
type Group struct {
	*analysis.Group
	// Caveats say where the figures should not be taken at face value.
	Caveats []string `json:"caveats"`
}

// New analyses a dataset.
func New(data *analysis.Dataset, o analysis.Options) (*Report, error) {
	groups, err := data.Analyze(o)
	if err != nil {
		return nil, err
	}
	r := &Report{Records: data.Len(), LeftOut: data.Len(), figures: groups}
	for _, g := range groups {
		r.Groups = append(r.Groups, &Group{g, caveats(g)})
		r.LeftOut -= g.Requests
	}
	return r, nil
}

func caveats(g *analysis.Group) []string {
	caveats := []string{}
	add := func(applies bool, sentence string, args ...any) {
		if applies {
			caveats = append(caveats, fmt.Sprintf(sentence, args...))
		}
	}
	requests := func(n int) string { return format.Counted(n, "request") }

	if g.OutputTPS != nil {
		add(g.OutputTPS.Count < 20, "The speed is that of only %s, so P5 and P95 are simply the slowest and the fastest.",
			requests(g.OutputTPS.Count))
	}
	add(g.Estimated > 0, "The server gave no output count for %s, so tokens and speed are estimates there.", requests(g.Estimated))
	add(g.EngineTimed > 0, "The speed of %s is by the engine's own clock, since none could be observed.", requests(g.EngineTimed))
	add(g.Untimed > 0, "Throughput leaves out %s with no time or no duration_s.", requests(g.Untimed))
	add(g.TargetsChanged, "The targets changed along the way. Each request is judged by its own, and the last are shown.")
	add(g.Instances > 1, "Throughput adds up %d instances. Concurrency, the curve and capacity are those of one.", g.Instances)
	add(g.SharedEngine && !g.Stepped, "Other models ran on this upstream at the same time. "+
		"The curve's concurrency and aggregate TPS, and so the capacity, include them.")
	add(g.Curve.Assumed*10 > g.Curve.Requests && !g.Stepped, "The records do not add up to the concurrency of %s, "+
		"as in a filtered file. The curve takes the missing requests to be like these.", requests(g.Curve.Assumed))
	add(g.CeilingShare != nil && *g.CeilingShare > 1, "The speed is over the ceiling, so not every token read the whole model: "+
		"check the two sizes, or look for a mixture of experts or speculative decoding.")
	return caveats
}
