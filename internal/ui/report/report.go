// Package report presents the analysis of a file of records as text, JSON, CSV or HTML.
//
// [Run] is the whole of "tpsproxy report". A [Report] is the figures with their
// caveats, in the shape of the JSON. For text and HTML it is first put into words
// as a view, which text.go or report.html lays out.
package report

import (
	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/records"
)

// A Report describes a set of records. In it, nil means unknown.
type Report struct {
	// Note is free text, for the hardware and the quantization.
	Note string `json:"note,omitempty"`
	// Problems has a sentence for each upstream that left too many requests unserved.
	Problems []string `json:"problems"`
	// Records is how many there were, and LeftOut how many lay outside the window.
	Records int              `json:"records"`
	LeftOut int              `json:"left_out"`
	Skipped records.Skipped  `json:"skipped"`
	Prices  *analysis.Prices `json:"prices,omitempty"`
	// Groups has the busiest first.
	Groups     []*Group    `json:"groups"`
	Comparison *Comparison `json:"comparison,omitempty"`
	Replicas   *Replicas   `json:"replicas,omitempty"`

	figures []*analysis.Group
	by      []string
}

// A Group is the figures of one model on one upstream, and of one value of each label asked for.
type Group struct {
	*analysis.Group
	// Caveats say where the figures should not be taken at face value.
	Caveats []string `json:"caveats"`

	upstream *service
}

// New analyses a dataset.
func New(data *analysis.Dataset, o analysis.Options) (*Report, error) {
	groups, err := data.Analyze(o)
	if err != nil {
		return nil, err
	}
	upstreams := servicesOf(groups)
	r := &Report{Problems: problems(upstreams), Records: data.Len(), LeftOut: data.Len(), Prices: o.Prices, figures: groups, by: data.By}
	for _, figures := range groups {
		g := &Group{Group: figures, upstream: upstreams[figures.Upstream]}
		g.Caveats = g.caveats()
		r.Groups, r.LeftOut = append(r.Groups, g), r.LeftOut-g.Requests
	}
	return r, nil
}
