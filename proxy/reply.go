package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// copyBuffers lends a buffer for one read and one write, so a stream that is waiting
// holds none. They are large, so that an event is not split.
var copyBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// forward gives the upstream's reply to the client.
func (x *exchange) forward(reply *http.Response) {
	defer reply.Body.Close()
	dropHopByHop(reply.Header)
	x.tap.call(func(t Tap) { t.ReplyHeader(reply.StatusCode, reply.Header, time.Now()) })
	announced := x.writeHeader(reply)
	if stream := x.prepareFastPath(reply); stream != nil {
		x.takeFastPath(stream, reply)
		return
	}

	cause := x.copyBody(reply)
	x.tap.end(cause, time.Now())
	if cause != nil {
		x.abortReply()
	}
	for name, values := range reply.Trailer {
		if !slices.Contains(announced, name) {
			name = http.TrailerPrefix + name
		}
		x.client.Header()[name] = values
	}
	switch {
	case !x.upload.pending() || x.in.ProtoMajor != 1:
	case reply.ContentLength >= 0 || x.in.Method == http.MethodHead:
		x.drainUpload(lingerFor)
	default:
		x.endReplyAndDrain(reply.Trailer)
	}
}

// writeHeader returns the names of the trailers that it announced.
func (x *exchange) writeHeader(reply *http.Response) (trailers []string) {
	h := x.client.Header()
	maps.Copy(h, reply.Header)
	for _, name := range [...]string{"Content-Type", "Date"} {
		if _, ok := h[name]; !ok {
			h[name] = nil // or net/http would invent it
		}
	}
	if location := h.Get("Location"); location != "" {
		h.Set("Location", x.rewriteLocation(location))
	}
	if len(reply.Trailer) > 0 {
		trailers = slices.Sorted(maps.Keys(reply.Trailer))
		h.Set("Trailer", strings.Join(trailers, ", "))
	}
	if x.filter != nil {
		h.Del("Content-Length")
	}
	// nginx speaks HTTP/1.0 to its upstream by default. It passes each chunk on as
	// it comes, but holds a reply without chunks until a buffer is full.
	if !x.in.ProtoAtLeast(1, 1) && (isStream(reply) || x.filter != nil) && h["X-Accel-Buffering"] == nil {
		h.Set("X-Accel-Buffering", "no")
	}
	x.closeIfUploading()
	x.client.WriteHeader(reply.StatusCode)
	return trailers
}

// closeIfUploading gives up the client's connection when a reply starts before
// the request has ended, since the rest of the request may never be read.
func (x *exchange) closeIfUploading() {
	if x.upload.pending() && x.in.ProtoMajor == 1 {
		x.client.Header().Set("Connection", "close")
	}
}

// copyBody returns the cause for [Tap.End].
func (x *exchange) copyBody(reply *http.Response) error {
	client := http.NewResponseController(x.client)
	t, unedited := reply.Body.(*trip)
	// The headers of a body that is here need no write of their own.
	if arrived := unedited && reply.ContentLength > 0 && t.bodyHasArrived(); !arrived && !flushed(client) {
		return cutShort(x.in.Context())
	}
	for {
		if unedited {
			t.awaitChunk()
		}
		buf := copyBuffers.Get().(*[64 << 10]byte)
		n, err := reply.Body.Read(buf[:])
		delivered := x.deliver(client, buf[:n], err != nil)
		copyBuffers.Put(buf)
		switch {
		case !delivered:
			return cutShort(x.in.Context())
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return x.classifyError(err)
		}
	}
}

func (x *exchange) deliver(client *http.ResponseController, piece []byte, last bool) bool {
	tapped := len(piece) > 0
	if tapped {
		x.tap.call(func(t Tap) { t.ReplyBody(piece, time.Now()) })
	}
	if x.filter != nil {
		piece = x.filter(piece, last)
	}
	ok := true
	if len(piece) > 0 {
		_, err := x.client.Write(piece)
		ok = err == nil && flushed(client)
	}
	if tapped {
		x.tap.call(func(t Tap) { t.Delivered(time.Now()) })
	}
	return ok
}

func flushed(client *http.ResponseController) bool {
	err := client.Flush()
	return err == nil || errors.Is(err, http.ErrNotSupported)
}

// abortReply ends the reply so that the client cannot take it for whole.
func (x *exchange) abortReply() {
	if !x.in.ProtoAtLeast(1, 1) {
		if conn, _, err := http.NewResponseController(x.client).Hijack(); err == nil {
			reset(conn)
		}
	}
	panic(http.ErrAbortHandler)
}

// reset breaks off a reply that has no chunks, for which a close is a clean end.
func reset(conn net.Conn) {
	if tcp, ok := unwrap[tcpConn](conn); ok {
		_ = tcp.SetLinger(0) // failing that, a close is all there is
		_ = tcp.Close()      // first, or TLS would announce a clean end
	}
	_ = conn.Close()
}

const lastChunk = "0\r\n"

// endOfChunks returns what ends a chunked body.
func endOfChunks(trailer http.Header) []byte {
	end := bytes.NewBufferString(lastChunk)
	_ = trailer.Write(end) // a buffer takes it all
	return append(end.Bytes(), "\r\n"...)
}

type tcpConn interface {
	io.Closer
	SetLinger(seconds int) error
}

// unwrap returns the outermost T among conn and the connections that it wraps.
func unwrap[T any](conn net.Conn) (T, bool) {
	for {
		found, ok := conn.(T)
		wrapper, wraps := conn.(interface{ NetConn() net.Conn })
		if ok || !wraps {
			return found, ok
		}
		conn = wrapper.NetConn()
	}
}

// rewriteLocation turns a location on the upstream into the same one on the proxy.
func (x *exchange) rewriteLocation(location string) string {
	to, err := url.Parse(location)
	if err != nil || to.Opaque != "" {
		return location
	}
	upstream := x.proxy.base
	rest := location
	if to.Host != "" {
		if to.Scheme == "" {
			to.Scheme = upstream.Scheme
		}
		if !strings.EqualFold(address(to), address(upstream)) || x.in.Host == "" {
			return location
		}
		_, rest, _ = strings.Cut(location, "//")
		rest = rest[strings.IndexAny(rest+"/", "/?#"):]
	}
	if inside, ok := strings.CutPrefix(rest, x.proxy.prefix+"/"); ok && !strings.HasPrefix(inside, "/") {
		rest = "/" + inside
	}
	switch {
	case to.Host == "":
		return rest
	case x.in.TLS != nil || x.in.Header.Get("X-Forwarded-Proto") == "https":
		return "https://" + x.in.Host + rest
	}
	return "http://" + x.in.Host + rest
}

// address returns a URL's host and port, with the scheme's port if it has none.
func address(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}
