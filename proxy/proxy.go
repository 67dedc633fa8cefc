// Package proxy forwards HTTP to one upstream, unchanged and unbuffered, and
// shows the bytes to a [Tap].
//
// Every method and path goes to the upstream. Each piece of a reply is flushed
// as it arrives, a request's body is streamed, and no request has a deadline.
// Only Host, X-Forwarded-For, hop-by-hop headers and a Location that names the
// upstream differ between the two sides, and a stream to an HTTP/1.0 client gains
// X-Accel-Buffering. Unless an [Editor] does so, a request is never sent twice.
//
// The package knows nothing of what the bytes mean, and it does not balance,
// route, cache or authenticate.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Config describes a [Proxy]. Only Upstream is required.
type Config struct {
	// Upstream is an http or https URL. Its path goes before each request's.
	//
	// With the scheme unix, the path is that of a socket, which is spoken to as
	// http://localhost.
	Upstream *url.URL
	// PreserveHost sends the client's Host in place of the upstream's.
	PreserveHost bool
	// TLS is used for an https upstream. Nil trusts the system's roots.
	TLS *tls.Config
	// Tap is called when a request's headers have arrived, and may return nil.
	// It must not keep or change the request.
	Tap func(r *http.Request, at time.Time) Tap
	// Edit, if set, stands between the proxy and the upstream.
	Edit Editor
	// OnUpstreamError is told why the upstream gave no reply, or broke one off.
	OnUpstreamError func(error)
	// OnTapPanic is told of a panic in a tap. The request goes on.
	OnTapPanic func(error)
	// MaxConnections limits the connections to the upstream, with idle ones and
	// tunnels. A request that finds all in use is refused. Zero is no limit.
	MaxConnections int
	// OnOverload is told why a request was refused with a 503: MaxConnections, or
	// a lack of descriptors, ports or memory. OnUpstreamError is not told of those.
	OnOverload func(error)
}

// An Editor sends a request by way of upstream, and may change it first. If it
// returns a filter, the client gets the reply's body through it. The tap sees
// the client's request and the upstream's reply.
type Editor func(r *http.Request, upstream http.RoundTripper) (*http.Response, Filter, error)

// A Filter returns what the client should get of the next piece of a reply.
// On the last call it must return whatever it has held back.
type Filter func(piece []byte, last bool) []byte

// A Proxy is an [http.Handler] for one upstream.
type Proxy struct {
	cfg    Config
	base   *url.URL // where requests are addressed
	prefix string   // its path, escaped
	name   string   // the upstream, in errors
	conns  *pool
}

// New returns a proxy. It does not contact the upstream.
func New(cfg Config) (*Proxy, error) {
	p := &Proxy{cfg: cfg}
	switch u := cfg.Upstream; {
	case cfg.MaxConnections < 0:
		return nil, errors.New("proxy: MaxConnections must not be negative")
	case u != nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https"):
		p.base, p.prefix, p.name = u, strings.TrimRight(u.EscapedPath(), "/"), u.Host
	case u != nil && u.Host == "" && u.Scheme == "unix" && u.Path != "":
		p.base, p.name = &url.URL{Scheme: "http", Host: "localhost"}, u.Path
	default:
		return nil, errors.New("proxy: the upstream must be an http or https URL, or a unix one with only a path")
	}
	p.conns = newPool(cfg.Upstream, cfg.TLS, cfg.MaxConnections)
	return p, nil
}

// Close closes the idle connections to the upstream, and keeps no more.
func (p *Proxy) Close() { p.conns.close() }

// ServeHTTP forwards one request. Like [net/http/httputil.ReverseProxy], it panics with
// [http.ErrAbortHandler] to break the transfer when the upstream does.
//
// To cut requests short at shutdown, cancel their context with the cause
// [http.ErrServerClosed].
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange{proxy: p, client: w, in: r, tap: new(guardedTap)}
	x.tap.open(&p.cfg, r, time.Now())
	defer func() { x.tap.end(errHandlerPanicked, time.Now()) }()

	reply, err := x.send()
	switch {
	case err != nil:
	case reply.StatusCode != http.StatusSwitchingProtocols:
		x.forward(reply)
	default:
		if err = x.runTunnel(reply); err == nil {
			x.tap.end(nil, time.Now())
		}
	}
	if err != nil {
		x.sendError(err)
	}
}

var errHandlerPanicked = errors.New("the handler panicked")

// An exchange is one request and its reply.
type exchange struct {
	proxy  *Proxy
	client http.ResponseWriter
	in     *http.Request
	tap    *guardedTap
	upload upload
	filter Filter
}

// send returns the upstream's final reply.
func (x *exchange) send() (reply *http.Response, err error) {
	if x.in.ContentLength != 0 {
		x.upload.source, x.upload.tap = x.in.Body, x.tap
	}
	if err := x.checkRequest(); err != nil {
		return nil, err
	}
	// Otherwise net/http discards the rest of an upload once the reply starts.
	// HTTP/2 is always full duplex and says so with an error.
	_ = http.NewResponseController(x.client).EnableFullDuplex()

	if edit := x.proxy.cfg.Edit; edit != nil {
		reply, x.filter, err = edit(x.outgoing(), x)
		return reply, err
	}
	return x.RoundTrip(x.outgoing())
}

// RoundTrip is the upstream as an [Editor] sees it.
func (x *exchange) RoundTrip(out *http.Request) (*http.Response, error) {
	return x.proxy.conns.roundTrip(out, x.forwardInterim)
}

// classifyError says what caused an error on the upstream's side: a shutdown, the
// client, or the upstream itself.
func (x *exchange) classifyError(err error) error {
	if x.in.Context().Err() != nil || x.upload.failed.Load() {
		return cutShort(x.in.Context())
	}
	return x.proxy.blameUpstream(err)
}

// cutShort returns the cause for a request that a shutdown or its client has ended.
func cutShort(request context.Context) error {
	if errors.Is(context.Cause(request), http.ErrServerClosed) {
		return http.ErrServerClosed
	}
	return context.Canceled
}

// blameUpstream reports err, and returns it as a cause.
func (p *Proxy) blameUpstream(err error) error {
	// Not wrapped: a tap must not mistake it for a cause of cutShort's.
	err = fmt.Errorf("upstream %s: %s", p.name, err.Error())
	if report := p.cfg.OnUpstreamError; report != nil {
		report(err)
	}
	return err
}
