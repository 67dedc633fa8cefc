package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/overload"
)

// maxHops is more proxies than any real request has passed.
const maxHops = 64

// checkRequest refuses the requests that must not be forwarded.
func (x *exchange) checkRequest() error {
	switch r := x.in; {
	case r.Context().Err() != nil && errors.Is(context.Cause(r.Context()), overload.Err):
		return context.Cause(r.Context()) // the server is past a limit of its own
	case r.Method == http.MethodConnect:
		return errConnect
	case r.URL.Opaque != "":
		return errTarget
	case strings.Count(r.Header.Get("X-Forwarded-For"), ",") >= maxHops:
		return errLoop
	}
	return nil
}

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	in, out, p := r.In, r.Out, x.proxy
	out.URL = &url.URL{
		Scheme: p.base.Scheme, Host: p.base.Host,
		Path: strings.TrimRight(p.base.Path, "/") + in.URL.Path,
		// ReverseProxy has dropped the parameters that it cannot parse.
		RawQuery: in.URL.RawQuery, ForceQuery: in.URL.ForceQuery,
	}
	// RawPath is set whenever the client's spelling is not net/url's. Only
	// Opaque is sent as it is, but there "//" would start a host name.
	if in.URL.RawPath != "" {
		if out.URL.RawPath = p.prefix + in.URL.RawPath; !strings.HasPrefix(out.URL.RawPath, "//") {
			out.URL.Opaque = out.URL.RawPath
		}
	}
	if !p.cfg.PreserveHost {
		out.Host = ""
	}
	if !x.interim.allowed { // the client could not be sent the 101
		delete(out.Header, "Connection")
		delete(out.Header, "Upgrade")
	}

	for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := in.Header[name]; ok && !connectionNames(in.Header, name) {
			out.Header[name] = values
		}
	}
	if client, _, err := net.SplitHostPort(in.RemoteAddr); err == nil {
		hops := append(slices.Clip(out.Header["X-Forwarded-For"]), client)
		out.Header["X-Forwarded-For"] = []string{strings.Join(hops, ", ")}
	}

	if out.Body != nil {
		out.Body = &x.upload
		out.Trailer = in.Trailer // the map that is filled when the body ends
	}
}

// upload is the client's body as the upstream's connection reads it.
type upload struct {
	source io.Reader // nil if there is no body
	tap    *guardedTap

	begun, done, failed atomic.Bool
	// mu is held over each read, so that the handler can detach the body
	// from the upstream's connection and read the rest itself.
	mu       sync.Mutex
	detached bool
}

var errReplyOver = errors.New("the reply ended before the request did")

func (u *upload) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.detached {
		return 0, errReplyOver
	}
	return u.read(p)
}

// read must be called with mu held.
func (u *upload) read(p []byte) (int, error) {
	if u.done.Load() {
		return 0, io.EOF
	}
	u.begun.Store(true)
	asked := time.Now()
	n, err := u.source.Read(p)
	u.tap.call(func(t Tap) { t.RequestBody(p[:n], time.Since(asked)) })
	if errors.Is(err, io.EOF) {
		u.done.Store(true)
	} else if err != nil {
		u.failed.Store(true)
	}
	return n, err
}

// Close leaves the client's body to its server.
func (*upload) Close() error { return nil }

func (u *upload) pending() bool { return u.source != nil && !u.done.Load() }
