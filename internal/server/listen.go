package server

import (
	"context"
	"log"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/server/listener"
)

// An httpListener is a listener and the HTTP server on it.
type httpListener struct {
	socket net.Listener
	server *listener.Server
	secure bool
}

// newListener adds what every listener has in common to cfg.
func (s *Server) newListener(socket net.Listener, cfg listener.Config) *listener.Server {
	cfg.HeaderTimeout, cfg.ErrorLog = time.Duration(s.cfg.HeaderTimeout), log.New(httpErrors{s.limitedLog}, "", 0)
	return listener.New(socket, cfg)
}

// close frees whatever has been made of the listener.
func (l *httpListener) close() {
	if l.server != nil {
		l.server.Close()
	} else if l.socket != nil {
		_ = l.socket.Close() // it has served nothing
	}
}

// bind opens or inherits every listener, and makes sure that no upstream is one of them.
func (s *Server) bind() (err error) {
	for i, u := range s.upstreams {
		if u.socket, err = s.process.Upgrader.Listen(string(s.cfg.Listen[i])); err != nil {
			return s.cfg.Invalid("LISTEN", err)
		}
	}
	if s.admin.socket, err = s.process.Upgrader.Listen(string(s.cfg.AdminListen)); err != nil {
		return s.cfg.Invalid("ADMIN_LISTEN", err)
	}
	for _, own := range s.listeners() {
		if err := checkNotUpstream(s.cfg, own.socket.Addr().(*net.TCPAddr).AddrPort()); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) listeners() (all []*httpListener) {
	for _, u := range s.upstreams {
		all = append(all, &u.httpListener)
	}
	return append(all, &s.admin)
}

// reaches reports whether a connection to target would arrive at the listener.
// A name that does not resolve yet is no reason to refuse to start.
func reaches(target string, listener netip.AddrPort) bool {
	host, port, _ := net.SplitHostPort(target)
	if port != strconv.Itoa(int(listener.Port())) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	bound := listener.Addr().Unmap()
	return slices.ContainsFunc(found, func(ip netip.Addr) bool {
		if ip = ip.Unmap(); ip.IsUnspecified() {
			return bound.IsLoopback() || bound.IsUnspecified()
		}
		return ip == bound || bound.IsUnspecified() && isLocal(ip)
	})
}

func isLocal(ip netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // without them, loopback is still known
	return ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == ip
	})
}

// localAddress returns how a program on this machine reaches a listener.
func localAddress(listener string) string {
	host, port, _ := net.SplitHostPort(listener)
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

// url returns how a program on this machine reaches the listener.
func (l *httpListener) url() string {
	scheme := "http://"
	if l.secure {
		scheme = "https://"
	}
	return scheme + localAddress(l.socket.Addr().String())
}

// URL returns where a client on this machine reaches the first upstream's proxy.
func (s *Server) URL() string { return s.upstreams[0].url() }

// AdminURL returns where a client on this machine reaches the admin routes.
func (s *Server) AdminURL() string { return s.admin.url() }
