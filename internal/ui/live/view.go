package live

import (
	"fmt"
	"html/template"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A view is what page.html shows.
type view struct {
	Title string
	// Subject is the model that is selected, if any.
	Subject string
	// Welcome has the proxy's URLs, until there has been a request.
	Welcome []string
	Health  *health
	// Timeline, if set, takes the place of all that follows.
	Timeline *timeline

	Periods, Orders []link
	// All leads back from one model to all of them.
	All     *link
	Summary string
	Cards   []card
	Results template.HTML
	Charts  []template.HTML

	InFlight, Recent requestTable
}

// A cell is a piece of text. Tone is the CSS class that colours it, and Hint explains it.
type cell struct{ Text, Tone, Hint string }

// none stands for a figure that is not known.
const none = "–"

// ownTargets judges each request by the targets in its record.
var ownTargets analysis.Targets

func (p *page) view(c selection) view {
	t, v := p.traffic(c.period.length), view{Subject: c.subject()}
	if slices.ContainsFunc(t.upstreams, func(u *upstreamTraffic) bool { return len(u.entries)+len(u.inFlight) > 0 }) {
		v.Health = t.health(c)
	}
	v.Title = title(c, v.Health)
	switch {
	case c.request != "":
		v.Timeline = t.timeline(c)
	case v.Health == nil:
		for _, u := range p.upstreams {
			v.Welcome = append(v.Welcome, u.URL)
		}
	default:
		p.colours.assign(c.period, t.models)
		v.addOverview(t, c)
	}
	return v
}

// title names the view for a bookmark. Trouble comes first, where a narrow tab shows it.
func title(c selection, h *health) string {
	var parts []string
	if h != nil && h.Lead.level >= degraded {
		parts = append(parts, h.Lead.Word)
	}
	if c.request != "" {
		parts = append(parts, "Request "+c.request)
	} else if c.model != "" {
		parts = append(parts, c.subject())
	}
	if c.request == "" && c.period != periods[defaultPeriod] {
		parts = append(parts, c.period.label)
	}
	return strings.Join(append(parts, "tpsproxy live"), " · ")
}

func (v *view) addOverview(t *traffic, c selection) {
	for _, to := range periods {
		v.Periods = append(v.Periods, c.link(to.label, func(c *selection) { c.period = to }))
	}
	v.Orders = []link{c.link("By time", func(c *selection) { c.slowest = false }), c.link("Slowest", func(c *selection) { c.slowest = true })}
	if c.model != "" {
		v.All = new(c.link("Show all models", func(c *selection) { c.model = "" }))
	}
	shown := where(t.models, c.shows)
	charted := where(shown, func(m *modelTraffic) bool { return m.chartable() && (m.colour != chart.Grey || c.model != "") })
	v.Summary = t.summary(c, shown, len(charted))
	if len(shown) == 0 {
		return
	}
	v.Cards = cards(shown, c)
	period := chart.Period{Window: t.chartWindow(shown), Live: true}
	v.Results, v.Charts = resultsChart(shown, period), t.charts(shown, charted, period)
	v.InFlight, v.Recent = tables(shown, c)
}

func (t *traffic) summary(c selection, shown []*modelTraffic, charted int) string {
	finished := 0
	for _, m := range shown {
		finished += len(m.finished)
	}
	s := format.Counted(finished, "request")
	if c.model != "" {
		s += " to " + c.subject()
	}
	s += " finished in the last " + c.period.label
	for _, u := range t.upstreams {
		if u.lostUntil.After(t.period.From) && (c.model == "" || c.upstream == "" || c.upstream == u.name) {
			s += fmt.Sprintf(". For %s, the page's memory goes back only %s", u.name, format.Seconds(max(t.now.Sub(u.lostUntil).Seconds(), 0)))
		}
	}
	if len(shown) > maxCards || len(where(shown, (*modelTraffic).chartable)) > charted {
		s += fmt.Sprintf(". Of %d models, %d have a card and %d are in the charts", len(shown), min(len(shown), maxCards), charted)
	}
	return s
}
