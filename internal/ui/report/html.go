package report

import (
	_ "embed"

	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
)

//go:embed report.css
var pageStyle string

func (v view) html() chart.HTML {
	return chart.Markup(`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>tpsproxy report</title>
<link rel="icon" href="data:,">
<style>%s</style>
</head>
<body>
<header><h1>tpsproxy <span>report</span></h1>%s<p class="soft">%s</p>%s</header>
%s
<section class="stack"><h2>Formulas</h2><div class="card formulas">%s</div></section>
</body>
</html>
`,
		chart.HTML(chart.Style+pageStyle),
		chart.Around(`<p class="note">%s</p>`, v.Note), v.Summary, chart.List(`<p class="warn">%s</p>`, v.Warnings),
		chart.Each(v.Sections, section.html), factsHTML(v.Formulas))
}

func (s section) html() chart.HTML {
	return chart.Markup(`<section class="stack"><h2>%s</h2>%s</section>`, s.Title,
		chart.Around(`<dl class="card tiles">%s</dl>`, chart.Each(s.Tiles, tile.html))+
			chart.Around(`<ul class="card caveats">%s</ul>`, chart.List(`<li>%s</li>`, s.Caveats))+
			chart.Around(`<div class="charts">%s</div>`, chart.Each(s.Lists, list.html))+
			chart.Around(`<div class="charts">%s</div>`, chart.List("\n%s", s.Charts))+
			chart.Around(`<div class="tables">%s</div>`, chart.Each(s.Tables, table.html)))
}

func (t tile) html() chart.HTML {
	return chart.Markup(`<div><dt>%s</dt><dd><b class="%s">%s</b><small>%s</small></dd></div>`, t.Label, t.Tone, t.Value, t.Unit)
}

func (l list) html() chart.HTML {
	return chart.Markup(`<div class="card"><h3>%s</h3>%s</div>`, l.Title, factsHTML(l.Facts))
}

func factsHTML(facts []fact) chart.HTML {
	return chart.Markup(`<dl class="facts">%s</dl>`, chart.Each(facts, func(f fact) chart.HTML {
		return chart.Markup("\n<dt>%s</dt><dd>%s</dd>", f.Label, f.Value)
	}))
}

func (t table) html() chart.HTML {
	return chart.Markup(`
<div class="card"><h3>%s <span>%s</span></h3>
<div class="scroll"><table><thead><tr>%s</tr></thead><tbody>%s</tbody></table></div></div>`,
		t.Title, t.Subtitle, chart.List(`<th>%s</th>`, t.Head), chart.Each(t.Rows, row.html))
}

func (r row) html() chart.HTML {
	return chart.Markup("\n"+`<tr class="tone-%s">%s</tr>`, r.Tone, chart.List(`<td>%s</td>`, r.Cells))
}
