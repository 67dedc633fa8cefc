package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// An account is the usage of some groups together.
type account struct {
	groups   []*Group
	requests int
	analysis.Usage
}

func (a *account) add(g *Group, prices *analysis.Prices) {
	a.groups, a.requests, a.Usage = append(a.groups, g), a.requests+g.Requests, a.Plus(&g.Usage, prices)
}

// size orders accounts by cost, or without prices by tokens.
func size(u *analysis.Usage) float64 {
	if u.Cost != nil {
		return *u.Cost
	}
	return float64(u.InputTotal + u.OutputTotal)
}

// accounts returns one for each value of the labels, the largest first, and their total.
func (r *Report) accounts() (each []*account, total account) {
	byLabels := map[string]*account{}
	for _, g := range r.Groups {
		key := fmt.Sprintf("%q", r.labelValues(g.Labels))
		if byLabels[key] == nil {
			byLabels[key] = new(account)
		}
		byLabels[key].add(g, r.Prices)
		total.add(g, r.Prices)
	}
	for _, key := range slices.Sorted(maps.Keys(byLabels)) {
		a := byLabels[key]
		slices.SortStableFunc(a.groups, func(g, h *Group) int { return cmp.Compare(size(&h.Usage), size(&g.Usage)) })
		each = append(each, a)
	}
	slices.SortStableFunc(each, func(a, b *account) int { return cmp.Compare(size(&b.Usage), size(&a.Usage)) })
	return each, total
}

func (r *Report) labelValues(labels map[string]string) (values []string) {
	for _, name := range r.by {
		values = append(values, labels[name])
	}
	return values
}

func (r *Report) usageSection() section {
	each, total := r.accounts()
	t := table{Title: "Tokens", Subtitle: "input includes cached", Names: len(r.by) + 1}
	for _, name := range r.by {
		t.Head = append(t.Head, format.Printable(name))
	}
	t.Head = append(t.Head, "Model", "Requests", "Input", "Cached", "Output", "Estimated")
	if p := r.Prices; p != nil {
		t.Head, t.Title = append(t.Head, "Cost"), "Tokens and cost"
		t.Subtitle += fmt.Sprintf("; a million cost %s in, %s cached, %s out", exact(p.Input), exact(p.Cached), exact(p.Output))
	}
	add := func(labels []string, model string, requests int, u *analysis.Usage, tone string) {
		t.Rows = append(t.Rows, row{slices.Concat(labels, []string{model, format.Count(requests)}, usageCells(u, total.Cost)), tone})
	}
	for _, a := range each {
		labels := r.labelValues(a.groups[0].Labels)
		for i, value := range labels {
			labels[i] = cmp.Or(format.Printable(value), "(none)")
		}
		for _, g := range a.groups {
			add(labels, title(g.Model, g.Upstream, nil), g.Requests, &g.Usage, "")
		}
		if len(a.groups) > 1 && len(each) > 1 {
			add(labels, "all models", a.requests, &a.Usage, "total")
		}
	}
	if len(r.Groups) > 1 {
		names := make([]string, len(r.by)+1)
		names[0] = "Total"
		add(names[:len(r.by)], names[len(r.by)], total.requests, &total.Usage, "total")
	}
	s := section{Title: "Usage", Tables: []table{t}, Caveats: usageCaveats(&total.Usage)}
	if r.Comparison != nil {
		s.Title += ", without the baseline"
	}
	return s
}

// usageCells gives the estimated share of the cost if there is one, and else that of the tokens.
func usageCells(u *analysis.Usage, totalCost *float64) []string {
	cells := []string{format.Count(int(u.InputTotal)), format.Count(int(u.CachedTotal)), format.Count(int(u.OutputTotal))}
	if u.Cost == nil {
		return append(cells, formatOrNone(u.EstimatedShare, format.Percent))
	}
	return append(cells, formatOrNone(u.EstimatedCostShare, format.Percent), money(*u.Cost, *totalCost))
}

// money writes an amount with two decimals, or with enough to give the total four digits.
func money(amount, total float64) string {
	decimals := 2
	if total > 0 {
		decimals = min(max(3-int(math.Floor(math.Log10(total))), 2), 9)
	}
	text := strconv.FormatFloat(amount, 'f', decimals, 64)
	if amount > 0 && strings.Trim(text, "0.") == "" {
		return "<" + text[:len(text)-1] + "1"
	}
	return text
}

func exact(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

func usageCaveats(u *analysis.Usage) (caveats []string) {
	share, of := u.EstimatedShare, "tokens"
	if u.Cost != nil {
		share, of = u.EstimatedCostShare, "cost"
	}
	if share != nil && *share > 0 {
		caveats = append(caveats, fmt.Sprintf("Estimated counts make up %s of the %s. TPSPROXY_ASK_USAGE=true gets the engine's own.",
			format.Percent(*share), of))
	}
	if u.Uncounted > 0 {
		caveats = append(caveats, fmt.Sprintf("The totals are too low, since a count is missing from %s.", format.Counted(u.Uncounted, "served request")))
	}
	return caveats
}
