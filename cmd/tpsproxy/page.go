package main

import (
	"net/http"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/ui/live"
)

// page returns the handler for / on the admin listener. It is called once the
// lanes are bound, and before they serve.
func (s *server) page() http.Handler {
	capacities := s.cfg.capacities()
	upstreams := make([]live.Upstream, len(s.upstreams))
	for i, l := range s.upstreams {
		upstreams[i] = live.Upstream{Meter: l.meter, URL: l.url(), CapacityTPS: capacities[l.upstream.name]}
	}
	return live.New(upstreams, time.Now)
}
