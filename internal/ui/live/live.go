// Package live serves a page that shows the traffic as it happens.
//
// Each finished request costs an entry in a bounded ring, and an event two atomic
// additions. All else is worked out when a browser asks: the server draws the
// page, and a small script asks for it again while it is visible.
package live

import (
	"embed"
	"html/template"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// An Upstream is one engine on the page.
type Upstream struct {
	Meter *meter.Meter
	// URL is where clients reach it through the proxy.
	URL string
	// CapacityTPS is zero if it is unknown.
	CapacityTPS float64
}

type upstream struct {
	Upstream
	name   string
	index  int
	ring   ring
	tokens *tokenCounter
}

type page struct {
	upstreams []*upstream
	now       func() time.Time
	// run tells this process from earlier ones, whose requests had the same serials.
	run     string
	colours colourTables
}

//go:embed page.html page.css page.js icon.svg
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"count": format.Count, "printable": format.Printable,
}).ParseFS(files, "page.html"))

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// New observes the meters, which must not have begun a request, and returns the
// page. Its links are relative, so it may be served under a prefix.
func New(upstreams []Upstream, now func() time.Time) http.Handler {
	began := now()
	p := &page{now: now, run: strconv.FormatInt(began.UnixMilli(), 36)}
	for i, u := range upstreams {
		watched := &upstream{Upstream: u, name: u.Meter.Upstream(), index: i, tokens: newTokenCounter(began)}
		u.Meter.Observe(meter.Observer{Record: watched.ring.add, Flow: watched.tokens.flow})
		p.upstreams = append(p.upstreams, watched)
	}
	return p
}

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	switch name := strings.TrimPrefix(r.URL.Path, "/live/"); name {
	case "/", "view":
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_ = templates.ExecuteTemplate(w, name, p.view(parseSelection(r.URL.Query()))) // it fails when the reader has left
	case "charts.css":
		http.ServeContent(w, r, name, time.Time{}, strings.NewReader(chart.Style))
	case "page.css", "page.js", "icon.svg":
		http.ServeFileFS(w, r, files, name)
	default:
		http.NotFound(w, r)
	}
}
