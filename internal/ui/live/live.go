// Package live serves a page that shows the traffic as it happens.
//
// Each finished request costs a copy into a bounded ring, and a token costs
// nothing. All else is worked out when a browser asks: the server draws the
// page, and a small script asks for it again while it is visible.
package live

import (
	"embed"
	"html/template"
	"io"
	"net/http"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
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
	ring ring
}

type page struct {
	upstreams []*upstream
	now       func() time.Time
}

//go:embed page.html page.css page.js icon.svg
var files embed.FS

var templates = template.Must(template.ParseFS(files, "page.html"))

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// New observes the meters, which must not have begun a request, and returns the
// page. Its links are relative, so it may be served under a prefix.
func New(upstreams []Upstream, now func() time.Time) http.Handler {
	p := &page{now: now}
	for _, u := range upstreams {
		watched := &upstream{Upstream: u}
		u.Meter.Observe(meter.Observer{Record: watched.ring.add})
		p.upstreams = append(p.upstreams, watched)
	}
	return p
}

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	switch r.URL.Path {
	case "/":
		p.render(w, r, "page")
	case "/live/view":
		p.render(w, r, "view")
	case "/live/page.css":
		serveFile(w, "text/css; charset=utf-8", chart.Style, "page.css")
	case "/live/page.js":
		serveFile(w, "text/javascript; charset=utf-8", "", "page.js")
	case "/live/icon.svg":
		serveFile(w, "image/svg+xml", "", "icon.svg")
	default:
		http.NotFound(w, r)
	}
}

func (p *page) render(w http.ResponseWriter, r *http.Request, name string) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = templates.ExecuteTemplate(w, name, p.view(parseSelection(r.URL.Query()))) // it fails when the reader has left
}

func serveFile(w http.ResponseWriter, contentType, lead, name string) {
	content, _ := files.ReadFile(name) // it is embedded
	w.Header().Set("Content-Type", contentType)
	_, _ = io.WriteString(w, lead+string(content))
}
