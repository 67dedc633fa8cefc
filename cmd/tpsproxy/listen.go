package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/quickconn"
)

// bind opens every listener, and makes sure that no upstream is one of them.
func (s *server) bind() (err error) {
	for i, l := range s.upstreams {
		if l.listener, err = net.Listen("tcp", string(s.cfg.Listen[i])); err != nil {
			return s.cfg.invalid("LISTEN", err)
		}
		l.listener = quickconn.Listener(l.listener)
	}
	if s.admin.listener, err = net.Listen("tcp", string(s.cfg.AdminListen)); err != nil {
		return s.cfg.invalid("ADMIN_LISTEN", err)
	}
	for _, l := range s.upstreams {
		for _, own := range s.endpoints() {
			if reaches(hostPort(l.upstream.url), own.listener.Addr().(*net.TCPAddr).AddrPort()) {
				return s.cfg.invalid("UPSTREAM", errors.New("that is this proxy itself, not the engine"))
			}
		}
	}
	return nil
}

func (s *server) endpoints() (all []*endpoint) {
	for _, l := range s.upstreams {
		all = append(all, &l.endpoint)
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

// url returns how a program on this machine reaches the endpoint.
func (e *endpoint) url() string {
	scheme := "http://"
	if e.secure {
		scheme = "https://"
	}
	return scheme + localAddress(e.listener.Addr().String())
}
