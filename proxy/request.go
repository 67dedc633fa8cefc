package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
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

// outgoing returns the request that the upstream gets.
func (x *exchange) outgoing() *http.Request {
	in, p := x.in, x.proxy
	out := new(*in) // with the same Trailer, which is filled when the body ends
	if out.Close, out.Header = false, in.Header.Clone(); out.Header == nil {
		out.Header = make(http.Header)
	}
	out.URL = &url.URL{
		Scheme: p.base.Scheme, Host: p.base.Host,
		Path:     strings.TrimRight(p.base.Path, "/") + in.URL.Path,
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

	dropHopByHop(out.Header)
	if hasOption(in.Header["Te"], "trailers") {
		out.Header.Set("Te", "trailers")
	}
	if protocol := x.askedProtocol(); protocol != "" {
		out.Header["Connection"], out.Header["Upgrade"] = []string{"Upgrade"}, []string{protocol}
	}
	if _, ok := out.Header["User-Agent"]; !ok {
		out.Header["User-Agent"] = nil // or net/http would give its own
	}
	if client, _, err := net.SplitHostPort(in.RemoteAddr); err == nil {
		out.Header["X-Forwarded-For"] = []string{strings.Join(append(out.Header["X-Forwarded-For"], client), ", ")}
	}

	if out.Body = nil; x.upload.source != nil {
		out.Body = &x.upload
	}
	return out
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
