package chart

import (
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// The charts of this file are as wide as their container and of a fixed height. They
// give positions in percent, so that their text keeps its size on any screen.

// A Kind is the requests that ended in one way.
type Kind struct {
	// Class is the CSS class that colours them.
	Name, Class string
	Ends        []time.Time
}

// Results draws how many requests of each kind ended in each slice of time. The first
// kind is at the bottom of a bar.
func Results(title string, kinds []Kind, period Period) template.HTML {
	const slots, barHeight, minHeight = 60, 44.0, 3.0
	counts, totals, highest := make([][slots]int, len(kinds)), [slots]int{}, 1
	for k, kind := range kinds {
		for _, end := range kind.Ends {
			if share := shareOf(period.Window, end); share >= 0 && share <= 1 {
				i := min(int(share*slots), slots-1)
				counts[k][i]++
				totals[i]++
				highest = max(highest, totals[i])
			}
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, `<figure class="card strip"><figcaption><b>%s</b><ul class="legend">`, text(title))
	for _, kind := range kinds {
		if len(kind.Ends) > 0 {
			fmt.Fprintf(&b, `<li><i class="swatch %s"></i>%s %s</li>`, kind.Class, format.Count(len(kind.Ends)), text(kind.Name))
		}
	}
	fmt.Fprintf(&b, `</ul></figcaption><svg height="%.0f" role="img" aria-label="%s">`, barHeight, text(title))
	// Every kind gets a least height, so that one failure among thousands still shows.
	unit := (barHeight - minHeight*float64(len(kinds))) / float64(highest)
	for i := range slots {
		y := barHeight
		for k, kind := range kinds {
			if n := counts[k][i]; n > 0 {
				h := minHeight + float64(n)*unit
				y -= h
				fmt.Fprintf(&b, `<rect class="%s" x="%.2f%%" width="%.2f%%" y="%.1f" height="%.1f"><title>%s %s</title></rect>`,
					kind.Class, 100*float64(i)/slots, 85.0/slots, y, h, format.Count(n), text(kind.Name))
			}
		}
	}
	fmt.Fprintf(&b, `</svg>%s</figure>`, ruler(period.axis()))
	return template.HTML(b.String())
}

// A Phase is a part of a request's life.
type Phase struct {
	analysis.Window
	// Class is the CSS class that colours it.
	Name, Class string
}

// Phases draws one request as a bar across a window. Later phases cover earlier ones.
func Phases(phases []Phase, w analysis.Window) template.HTML {
	const minWidth = 0.004 // so that a brief phase still shows
	var rects strings.Builder
	var names []string
	for _, p := range phases {
		from, to := max(shareOf(w, p.From), 0), min(shareOf(w, p.To), 1)
		if to < from {
			continue
		}
		name := text(p.Name + " for " + format.Seconds(p.Seconds()))
		names = append(names, name)
		fmt.Fprintf(&rects, `<rect class="%s" x="%.2f%%" width="%.2f%%" height="14"><title>%s</title></rect>`,
			p.Class, 100*min(from, 1-minWidth), 100*max(to-from, minWidth), name)
	}
	return template.HTML(fmt.Sprintf(`<svg class="phases" height="14" role="img" aria-label="%s">%s</svg>`, strings.Join(names, ", "), &rects))
}

// Ruler draws the time axis for [Phases], counted from zero.
func Ruler(w analysis.Window, zero time.Time) template.HTML {
	return ruler(axis{scale: elapsed, low: w.From.Sub(zero).Seconds(), high: w.To.Sub(zero).Seconds()})
}

func ruler(a axis) template.HTML {
	a.fit(a.low, a.high)
	var b strings.Builder
	b.WriteString(`<svg class="ruler" height="20" aria-hidden="true"><line x2="100%"/>`)
	for _, t := range a.ticks {
		x, anchor := 100*a.fraction(t.at), "middle"
		if x < 5 {
			anchor = "start"
		} else if x > 95 {
			anchor = "end"
		}
		fmt.Fprintf(&b, `<line x1="%.2f%%" x2="%.2[1]f%%" y2="4"/><text x="%.2[1]f%%" y="16" text-anchor="%s">%s</text>`, x, anchor, t.label)
	}
	return template.HTML(b.String() + `</svg>`)
}

func shareOf(w analysis.Window, t time.Time) float64 {
	return t.Sub(w.From).Seconds() / max(w.Seconds(), 1e-6)
}
