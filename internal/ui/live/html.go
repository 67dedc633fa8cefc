package live

import (
	"cmp"

	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
)

// frame is the page around a view.
const frame = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>tpsproxy live</title>
<link rel="icon" href="live/icon.svg">
<link rel="stylesheet" href="live/page.css">
<script type="module" src="live/page.js"></script>
</head>
<body>
<header>
  <h1><img src="live/icon.svg" alt="" width="24" height="24">tpsproxy</h1>
  <span id="status" role="status"></span>
  <button id="pause" type="button" hidden>Pause</button>
  <a href="metrics">Metrics</a>
</header>
<main id="view" class="stack">%s</main>
</body>
</html>
`

func (v view) html() chart.HTML {
	if v.Welcome != nil {
		return welcomeHTML(v.Welcome)
	}
	var all chart.HTML
	if v.All != nil {
		all = " · " + v.All.html()
	}
	top := chart.Markup(`<div class="bar"><p class="soft">%s%s</p><nav aria-label="Period">%s</nav></div>`,
		v.Summary, all, chart.Each(v.Periods, link.html))
	if v.Cards == nil {
		return top + `<p class="card nothing">No request in this period. Pick a longer one to see earlier traffic.</p>`
	}
	return top + chart.Markup(`
<div class="models">%s</div>
<div class="charts">%s</div>
<div class="bar">
  <p class="soft">Speed is in tokens/s per request. ≈ marks an estimate, and * the engine's own timing.</p>
  <nav aria-label="Order">%s</nav>
</div>
<div class="listings">
  <section class="card" id="in-flight">%s</section>
  <section class="card" id="recent">%s</section>
</div>`,
		chart.Each(v.Cards, card.html), chart.List("%s", v.Charts), chart.Each(v.Orders, link.html),
		v.InFlight.html("In flight", "Nothing is in flight.", "Speed now", "State", "TTFT", "Tokens", "Age"),
		v.Recent.html("Recent requests", "No request has finished yet.", "Speed", "Outcome", "TTFT", "Tokens in", "Out", "Ago"))
}

func welcomeHTML(urls []string) chart.HTML {
	const curl = `<pre>curl -N %s/v1/chat/completions \
  -H 'Content-Type: application/json' \
  -d '{"model":"MODEL","stream":true,"messages":[{"role":"user","content":"Tell me a story."}]}'</pre>`
	return chart.Markup(`<section class="card welcome">
  <h2>Waiting for the first request</h2>
  <p class="soft">Point a client at the proxy, or try this with the name of one of your models. The page fills in by itself.</p>
  %s
  <p class="soft">For the names: <code>curl %s/v1/models</code></p>
</section>`, chart.List(curl, urls), urls[0])
}

func (l link) html() chart.HTML {
	if l.Current {
		return chart.Markup(`<a href="?%s" aria-current="true">%s</a>`, l.Query, l.Label)
	}
	return chart.Markup(`<a href="?%s">%s</a>`, l.Query, l.Label)
}

func (c card) html() chart.HTML {
	return chart.Markup(`
<section class="card">
  <div class="bar"><h2><i class="swatch c%s"></i>%s <span>on %s</span></h2><small class="soft">%s</small></div>
  <dl class="tiles">%s</dl>
</section>`, c.Colour, c.Name.html(), c.Upstream, c.Requests, chart.Each(c.Tiles, tile.html))
}

func (t tile) html() chart.HTML {
	return chart.Markup(`<div><dt>%s</dt><dd><b class="%s">%s</b><small>%s</small><small>%s</small></dd></div>`,
		t.Label, t.Tone, t.Value, t.Unit, t.Detail)
}

// html takes the headings of the columns after the model's.
func (l requestTable) html(title, empty, speed, state string, columns ...string) chart.HTML {
	var table chart.HTML
	if l.Rows != nil {
		table = chart.Markup(`<div class="scroll"><table>
<thead><tr><th>Model</th><th>%s</th><th class="words">%s</th>%s</tr></thead>
<tbody>%s</tbody></table></div>`, speed, state, chart.List(`<th>%s</th>`, columns), chart.Each(l.Rows, row.html))
	}
	return chart.Markup(`<h3>%s <span>%s</span></h3>%s`, title, l.Caption, cmp.Or(table, chart.Markup(`<p class="nothing">%s</p>`, empty)))
}

func (r row) html() chart.HTML {
	return chart.Markup(`
<tr><td class="name"><i class="swatch c%s"></i>%s</td><td class="speed %s"%s>%s</td><td class="words %s">%s</td>
<td>%s</td>%s<td>%s</td><td>%s</td></tr>`,
		r.Colour, r.Model, r.Speed.Tone, chart.Around(` title="%s"`, r.Speed.Hint), r.Speed.Text, r.State.Tone, r.State.Text,
		r.TTFT, chart.Around(`<td>%s</td>`, r.Input), r.Output, r.Age)
}
