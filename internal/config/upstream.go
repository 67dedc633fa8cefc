package config

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// An Upstream is one engine.
type Upstream struct {
	Name string
	URL  *url.URL
}

type upstreams []Upstream

func (all upstreams) String() string {
	var items []string
	for _, u := range all {
		items = append(items, u.Name+"="+u.URL.String())
	}
	return strings.Join(items, ",")
}

func (all *upstreams) UnmarshalText(text []byte) error {
	for _, item := range splitList(text) {
		name, location, named := strings.Cut(item, "=")
		if !named || strings.ContainsAny(name, "/?") {
			name, location = "", item
		}
		u, err := parseUpstreamURL(strings.TrimSpace(location))
		if err != nil {
			return err
		}
		name = cmp.Or(strings.TrimSpace(name), Upstream{URL: u}.defaultName())
		if slices.ContainsFunc(*all, func(u Upstream) bool { return u.Name == name }) {
			return fmt.Errorf("two upstreams are named %q: write name=URL,name=URL", name)
		}
		*all = append(*all, Upstream{name, u})
	}
	return nil
}

// parseUpstreamURL takes a URL as people mean it. Clients send their own /v1.
func parseUpstreamURL(text string) (*url.URL, error) {
	if socketScheme.MatchString(text) {
		return parseSocketURL(text)
	}
	if strings.HasPrefix(text, ":") {
		text = "127.0.0.1" + text
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	text = strings.TrimSuffix(strings.TrimRight(text, "/"), "/chat/completions")
	u, err := url.Parse(text)
	switch {
	case err != nil, u.Hostname() == "", strings.HasSuffix(u.Host, ":"), strings.Trim(u.Host, "0123456789") == "":
		return nil, errors.New("it is not a URL with a host")
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the scheme must be http or https, or unix for a socket")
	case u.User != nil, u.RawQuery != "", u.Fragment != "":
		return nil, errors.New("it may have no user, password or query: clients send their own")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16); err != nil || port == 0 {
		return nil, errors.New("the port must be from 1 to 65535")
	}
	u.Path, u.RawPath = strings.TrimSuffix(u.Path, "/v1"), strings.TrimSuffix(u.RawPath, "/v1")
	return u, nil
}

// HostPort returns a URL's host and port, with the scheme's port if it has none.
func HostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}

// maxSocketPath leaves room for the zero byte that ends the path.
const maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// socketScheme does not match a host named unix with a port.
var socketScheme = regexp.MustCompile(`(?i)^unix:($|\D)`)

// parseSocketURL takes the path as it is written, with no escapes.
func parseSocketURL(text string) (*url.URL, error) {
	path := strings.TrimPrefix(text[len("unix:"):], "//")
	switch {
	case !strings.HasPrefix(path, "/"):
		return nil, errors.New("a socket's path must be absolute, as in unix:///run/engine.sock")
	case strings.Contains(path, "?"):
		return nil, errors.New("it may have no query: clients send their own")
	case len(path) > maxSocketPath:
		return nil, fmt.Errorf("a socket's path may have %d bytes, and this has %d", maxSocketPath, len(path))
	}
	return &url.URL{Scheme: "unix", Path: path}, nil
}

// IsSocket reports whether the engine is on a Unix socket.
func (u Upstream) IsSocket() bool { return u.URL.Scheme == "unix" }

func (u Upstream) defaultName() string {
	if u.IsSocket() {
		return u.URL.Path
	}
	return HostPort(u.URL)
}

// Transport is for a command that sends an engine requests of its own, to paths under
// baseURL. It makes a connection for each request, and ignores HTTP_PROXY.
func (u Upstream) Transport(secure *tls.Config) (transport *http.Transport, baseURL string) {
	dialer := net.Dialer{Timeout: 10 * time.Second}
	transport = &http.Transport{DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: secure, DialContext: dialer.DialContext}
	if !u.IsSocket() {
		return transport, u.URL.String()
	}
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dialer.DialContext(ctx, "unix", u.URL.Path)
	}
	return transport, "http://localhost"
}
