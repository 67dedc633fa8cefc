package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A service counts the requests that were made of an upstream or a group, and those not served.
type service struct {
	name                        string
	requests, failed, abandoned int
	failures                    map[meter.Outcome]int
	// nameless counts the unserved requests whose model is unknown.
	nameless int
}

func (s *service) add(g *analysis.Group) {
	s.requests, s.failed, s.abandoned = s.requests+g.Requests, s.failed+g.Failed, s.abandoned+g.Abandoned
	for outcome, n := range g.Outcomes {
		if analysis.IsFailure(outcome) {
			s.failures[outcome] += n
		}
	}
	if g.Model == meter.UnknownModel {
		s.nameless += g.Unserved()
	}
}

func serviceOf(g *analysis.Group) *service {
	s := &service{name: g.Upstream, failures: map[meter.Outcome]int{}}
	s.add(g)
	return s
}

// servicesOf adds up the groups of each upstream, since a request that got no reply may have no model.
func servicesOf(groups []*analysis.Group) map[string]*service {
	services := map[string]*service{}
	for _, g := range groups {
		if s := services[g.Upstream]; s != nil {
			s.add(g)
		} else {
			services[g.Upstream] = serviceOf(g)
		}
	}
	return services
}

func (s *service) unserved() int { return s.failed + s.abandoned }

// matters reports whether so many are over 1% of the requests.
func (s *service) matters(n int) bool { return 100*n > s.requests }

// how divides the unserved requests in a few words.
func (s *service) how() string {
	var parts []string
	if s.failed > 0 {
		parts = append(parts, format.Count(s.failed)+" failed")
	}
	if s.abandoned > 0 {
		parts = append(parts, format.Count(s.abandoned)+" abandoned")
	}
	return strings.Join(parts, ", ")
}

// problems has the upstream with the most unserved requests first.
func problems(services map[string]*service) []string {
	sentences := []string{}
	for _, s := range slices.SortedFunc(maps.Values(services), func(a, b *service) int {
		return cmp.Or(b.unserved()-a.unserved(), cmp.Compare(a.name, b.name))
	}) {
		if s.matters(s.unserved()) {
			sentences = append(sentences, s.problem())
		}
	}
	return sentences
}

func (s *service) problem() string {
	var parts []string
	if s.failed > 0 {
		parts = append(parts, fmt.Sprintf("%s failed (%s)", format.Count(s.failed), listCounts(s.failures)))
	}
	if s.abandoned > 0 {
		parts = append(parts, format.Count(s.abandoned)+" hung or waited until given up")
	}
	who := "The upstream"
	if s.name != "" {
		who += " " + format.Printable(s.name)
	}
	return fmt.Sprintf("%s did not serve %s of %s (%s): %s. The speeds below do not show this.", who, format.Count(s.unserved()),
		format.Counted(s.requests, "request"), format.Percent(float64(s.unserved())/float64(s.requests)), strings.Join(parts, ", and "))
}
