package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/linewriter"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// upstreamTimeout is how long [Check] gives the upstreams, which it tries together.
const upstreamTimeout = 5 * time.Second

// A finding is one line of what [Check] found.
type finding struct {
	problem bool
	text    string
}

// Check prints the settings and what is wrong with them. It binds nothing and changes
// no file, so it can run beside a live proxy. What would stop start-up is a
// [config.UsageError], and any other problem is a plain error.
func Check(cfg *config.Settings, out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SETTING\tFROM\tVALUE")
	for _, s := range cfg.InForce() {
		fmt.Fprintln(table, strings.TrimSpace(fmt.Sprintf("%s\t%s\t%s", s.Name, s.Source, format.Printable(s.Value))))
	}
	fmt.Fprintln(table)
	if err := table.Flush(); err != nil {
		return err
	}

	findings, err := examine(cfg)
	problems := 0
	for _, f := range findings {
		verdict := "ok"
		if f.problem {
			verdict, problems = "problem", problems+1
		}
		fmt.Fprintf(out, "%-7s  %s\n", verdict, format.Printable(f.text))
	}
	if err == nil && problems > 0 {
		return fmt.Errorf("problems found: %d", problems)
	}
	return err
}

// examine returns the findings so far along with a bad setting.
func examine(cfg *config.Settings) (findings []finding, err error) {
	for _, u := range cfg.Unknown() {
		findings = append(findings, finding{true, fmt.Sprintf("%s in the %s is unknown; the nearest name is %s", u.Variable, u.Source, u.Nearest)})
	}
	p, err := validate(cfg)
	if err != nil {
		return findings, err
	}
	if !recordsOff(cfg) && cfg.Records != "-" {
		if err := linewriter.CanOpen(cfg.Records); err != nil {
			return findings, cfg.Invalid("RECORDS", err)
		}
		findings = append(findings, finding{false, "records can be written to " + cfg.Records})
	}
	if err := checkAddresses(cfg); err != nil {
		return findings, err
	}
	if p.certificate != nil {
		findings = append(findings, examineCertificate(p.certificate.inUse.Load(), time.Now()))
	}

	ctx, cancel := context.WithTimeout(context.Background(), upstreamTimeout)
	defer cancel()
	tried := make([]finding, len(cfg.Upstream))
	var tries sync.WaitGroup
	for i, u := range cfg.Upstream {
		tries.Go(func() { tried[i] = tryUpstream(ctx, u, p.toUpstreams) })
	}
	tries.Wait()
	return append(findings, tried...), nil
}

// checkAddresses finds what binding would, but for an address that is in use or forbidden.
func checkAddresses(cfg *config.Settings) error {
	var earlier []netip.AddrPort
	for i, text := range append(slices.Clone(cfg.Listen), cfg.AdminListen) {
		setting := "LISTEN"
		if i == len(cfg.Listen) {
			setting = "ADMIN_LISTEN"
		}
		resolved, err := net.ResolveTCPAddr("tcp", string(text))
		if err != nil {
			return cfg.Invalid(setting, err)
		}
		ip := resolved.AddrPort().Addr().Unmap()
		if !ip.IsValid() {
			ip = netip.IPv6Unspecified()
		}
		address := netip.AddrPortFrom(ip, uint16(resolved.Port))
		overlaps := func(other netip.AddrPort) bool {
			return other.Port() == address.Port() && (other.Addr() == ip || other.Addr().IsUnspecified() || ip.IsUnspecified())
		}
		switch {
		case !ip.IsUnspecified() && !isLocal(ip.WithZone("")):
			return cfg.Invalid(setting, fmt.Errorf("%s is not an address of this machine", ip))
		case address.Port() != 0 && slices.ContainsFunc(earlier, overlaps):
			return cfg.Invalid(setting, fmt.Errorf("two listeners have the port %d", address.Port()))
		}
		if err := checkNotUpstream(cfg, address); err != nil {
			return err
		}
		earlier = append(earlier, address)
	}
	return nil
}

func examineCertificate(pair *keyPair, now time.Time) finding {
	if err := pair.flaw(now); err != nil {
		return finding{true, "clients may refuse the certificate: " + err.Error()}
	}
	return finding{false, "the certificate expires at " + pair.Leaf.NotAfter.Format(time.RFC3339)}
}

// tryUpstream asks for the list of models, which costs an engine nothing. It sends no
// key and follows no redirect, since any answer shows that the engine is there.
func tryUpstream(ctx context.Context, u config.Upstream, secure *tls.Config) finding {
	const path = "/v1/models"
	subject := fmt.Sprintf("upstream %s at %s", u.Name, u.URL)
	transport, baseURL := u.Transport(secure)
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, baseURL+path, nil)
	if err != nil {
		return finding{true, subject + ": " + err.Error()}
	}
	reply, err := transport.RoundTrip(request)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return finding{true, fmt.Sprintf("%s gave no answer in %s", subject, upstreamTimeout)}
	case errors.Is(err, io.EOF):
		return finding{true, subject + " closed the connection without an answer"}
	case err != nil:
		return finding{true, subject + " cannot be reached: " + err.Error()}
	}
	defer reply.Body.Close()
	status := strings.TrimSpace(fmt.Sprint(reply.StatusCode, " ", http.StatusText(reply.StatusCode)))
	return finding{reply.StatusCode >= http.StatusInternalServerError, fmt.Sprintf("%s answered %s to GET %s", subject, status, path)}
}
