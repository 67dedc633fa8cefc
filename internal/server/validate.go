package server

import (
	"crypto/tls"
	"errors"
	"net/netip"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/meter/prom"
	"github.com/tpsproxy/tpsproxy/tokenize"
)

// parts are what can be made of the settings without binding or writing anything.
type parts struct {
	tokenizer   *tokenize.Counter
	metrics     *prom.Collector
	certificate *certificate // nil if clients are served in the clear
	toUpstreams *tls.Config  // nil if the system's roots are enough
}

// validate is the part of start-up that [Check] does too.
func validate(cfg *config.Settings) (p parts, err error) {
	if err := cfg.CheckUpstreams(); err != nil {
		return p, err
	}
	if p.tokenizer, err = tokenize.New(strings.ToLower(cfg.Tokenizer)); err != nil {
		return p, cfg.Invalid("TOKENIZER", err)
	}
	p.metrics, err = prom.New(prom.Config{
		MaxModels: int(cfg.MaxModels), Labels: cfg.LabelHeaders.Names, CapacityTPS: cfg.Capacities(),
	})
	if err != nil {
		return p, cfg.Invalid("LABEL_HEADERS", err)
	}
	if p.certificate, err = loadCertificate(cfg); err != nil {
		return p, err
	}
	p.toUpstreams, err = cfg.UpstreamTLS()
	return p, err
}

// checkNotUpstream makes sure that no upstream is one of the proxy's own listeners.
func checkNotUpstream(cfg *config.Settings, listener netip.AddrPort) error {
	for _, u := range cfg.Upstream {
		if !u.IsSocket() && reaches(config.HostPort(u.URL), listener) {
			return cfg.Invalid("UPSTREAM", errors.New("that is this proxy itself, not the engine"))
		}
	}
	return nil
}

// recordsOff reports whether RECORDS says to write none.
func recordsOff(cfg *config.Settings) bool {
	switch strings.ToLower(cfg.Records) {
	case "off", "false", "none":
		return true
	}
	return false
}
