// Package chart draws the charts of the live page and the report as inline SVG,
// and holds the style sheet that makes the two look alike.
//
// A chart has no script and no style attribute, so it needs no exception from a
// content security policy. It escapes all text.
package chart

import (
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// Style is the style sheet that charts need, with a page's basic layout.
//
//go:embed style.css
var Style string

// Colours is how many sets a chart can tell apart.
const Colours = 6

// Grey is one more colour, for a set that has none of its own.
const Grey = Colours

func colourClass(colour int) string { return fmt.Sprint("c", colour%(Grey+1)) }

// The geometry of every chart, in units that are about a pixel on a phone.
const (
	width, height = 400, 236
	left, right   = 50, 386
	top, bottom   = 10, 194
)

type shape string

const (
	line   shape = "line"
	dashed shape = "line dashed"
	area   shape = "area"
	dots   shape = "dots"
	bars   shape = "bars" // of a histogram: each point is a bar's left edge
)

type point struct{ x, y float64 }

type series struct {
	shape  shape
	colour int
	points []point
	marked bool // a line shows its points
}

// A referenceLine is a line across the plot at a value of y or, if vertical, of x.
type referenceLine struct {
	label    string
	at       float64
	vertical bool
	floor    bool // the data should lie above it, so its label goes below
}

type legendEntry struct {
	label, class string
}

type plot struct {
	title, subtitle string
	x, y            axis
	series          []series
	references      []referenceLine
	legend          []legendEntry
	// tail is the percentile that the dashed lines show, if there are any.
	tail int
	// empty is shown if there are no points.
	empty string
}

func (p *plot) render() template.HTML {
	var b strings.Builder
	fmt.Fprintf(&b, `<figure class="card chart"><figcaption><b>%s</b><span>%s</span></figcaption>`, text(p.title), text(p.subtitle))
	if p.fit() {
		fmt.Fprintf(&b, `<svg viewBox="0 0 %d %d" role="img" aria-label="%s: %s against %s">`,
			width, height, text(p.title), text(p.y.label), text(p.x.label))
		p.drawAxes(&b)
		for _, s := range p.series {
			p.drawSeries(&b, s)
		}
		for _, r := range p.references {
			p.drawReference(&b, r)
		}
		b.WriteString(`</svg><ul class="legend">`)
		if p.tail > 0 {
			p.legend = append(p.legend, legendEntry{"P50", "stroke"}, legendEntry{fmt.Sprint("P", p.tail), "stroke dashed"})
		}
		for _, k := range p.legend {
			fmt.Fprintf(&b, `<li><i class="%s"></i>%s</li>`, k.class, text(k.label))
		}
		b.WriteString(`</ul>`)
	} else {
		fmt.Fprintf(&b, `<p class="nothing">%s</p>`, text(p.empty))
	}
	b.WriteString(`</figure>`)
	return template.HTML(b.String())
}

func text(s string) string { return template.HTMLEscapeString(format.Printable(s)) }

// fit sets the axes, and reports whether there is anything to draw.
func (p *plot) fit() bool {
	least, most, highest := math.Inf(1), math.Inf(-1), 0.0
	for _, s := range p.series {
		for _, pt := range s.points {
			least, most, highest = min(least, pt.x), max(most, pt.x), max(highest, pt.y)
		}
	}
	if least > most {
		return false
	}
	for _, r := range p.references {
		if r.vertical {
			most = max(most, r.at)
		} else {
			highest = max(highest, r.at*1.05)
		}
	}
	p.x.fit(least, most)
	p.y.fit(0, highest)
	return true
}

func (p *plot) pixelX(x float64) float64 { return left + min(max(p.x.fraction(x), 0), 1)*(right-left) }
func (p *plot) pixelY(y float64) float64 { return bottom - p.y.fraction(y)*(bottom-top) }

func (p *plot) drawAxes(b *strings.Builder) {
	for _, t := range p.y.ticks {
		fmt.Fprintf(b, `<path class="grid" d="M%d %.1fH%d"/><text class="end" x="%d" y="%.1f">%s</text>`,
			left, p.pixelY(t.at), right, left-7, p.pixelY(t.at)+4, t.label)
	}
	for _, t := range p.x.ticks {
		fmt.Fprintf(b, `<path class="axis" d="M%.1f %dv4"/><text x="%.1f" y="%d">%s</text>`,
			p.pixelX(t.at), bottom, min(p.pixelX(t.at), width-3.3*float64(len(t.label))), bottom+18, t.label)
	}
	fmt.Fprintf(b, `<path class="axis" d="M%d %dH%d"/><text x="%d" y="%d">%s</text>`,
		left, bottom, right, (left+right)/2, height-5, text(p.x.label))
	fmt.Fprintf(b, `<text transform="translate(11 %d) rotate(-90)">%s</text>`, (top+bottom)/2, text(p.y.label))
}

func (p *plot) drawSeries(b *strings.Builder, s series) {
	if len(s.points) == 0 {
		return
	}
	// trace writes each point in a format that takes its two coordinates.
	trace := func(layout string) string {
		var d strings.Builder
		for _, pt := range s.points {
			fmt.Fprintf(&d, layout, p.pixelX(pt.x), p.pixelY(pt.y))
		}
		return d.String()
	}
	path := func(class shape, d string) {
		fmt.Fprintf(b, `<path class="%s %s" d="%s"/>`, class, colourClass(s.colour), d)
	}
	const dot, corner = "M%.1f %.1fh0", "L%.1f %.1f"
	first, last := p.pixelX(s.points[0].x), p.pixelX(s.points[len(s.points)-1].x)
	switch s.shape {
	case dots:
		path(dots, trace(dot))
	case bars:
		path(bars, fmt.Sprintf("M%.1f %d%sV%d", first, bottom, trace("H%.1fV%.1f"), bottom))
	case area:
		path(area, fmt.Sprintf("M%.1f %d%sL%.1f %dZ", first, bottom, trace(corner), last, bottom))
		path(line, "M"+trace(corner)[1:])
	default:
		path(s.shape, "M"+trace(corner)[1:])
	}
	if s.marked || len(s.points) == 1 && s.shape != dots {
		path("marks", trace(dot))
	}
}

func (p *plot) drawReference(b *strings.Builder, r referenceLine) {
	if !r.vertical {
		y, label := p.pixelY(r.at), p.pixelY(r.at)-5
		if r.floor && y+16 < bottom {
			label = y + 13
		}
		fmt.Fprintf(b, `<path class="rule" d="M%d %.1fH%d"/><text class="note start" x="%d" y="%.1f">%s</text>`,
			left, y, right, left+4, label, text(r.label))
		return
	}
	x, side, gap := p.pixelX(r.at), "start", 5.0
	if x > (left+right)/2 {
		side, gap = "end", -5
	}
	fmt.Fprintf(b, `<path class="rule" d="M%.1f %dV%d"/><text class="note %s" x="%.1f" y="%d">%s</text>`,
		x, top, bottom, side, x+gap, top+12, text(r.label))
}
