package proxy

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
)

// shortageBehind returns what this machine ran out of to make a dial fail, or
// nil if the failure is the upstream's.
func shortageBehind(dialErr error) error {
	if isShortage(dialErr) {
		return dialErr
	}
	// A resolver that has no descriptor says only that the name was not found.
	probe, err := os.Open(os.DevNull)
	if err == nil {
		_ = probe.Close() // nothing was written
	} else if isShortage(err) {
		return fmt.Errorf("%w (%w)", dialErr, err)
	}
	return nil
}

// isShortage reports whether err is a lack of descriptors, ports or memory.
func isShortage(err error) bool {
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM:
		return true
	case syscall.EADDRNOTAVAIL:
		failure, ok := errors.AsType[*net.OpError](err)
		return ok && hasSourceAddress(failure.Addr)
	default:
		return false
	}
}

// hasSourceAddress tells the two meanings of EADDRNOTAVAIL apart: no port is
// free, or no address is, as for [::1] where IPv6 is off. Connecting a UDP
// socket needs the same address and no TCP port, and sends nothing.
func hasSourceAddress(to net.Addr) bool {
	tcp, ok := to.(*net.TCPAddr)
	if !ok {
		return false
	}
	probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(tcp.AddrPort()))
	if err == nil {
		_ = probe.Close() // nothing was written
	}
	return !errors.Is(err, syscall.EADDRNOTAVAIL)
}
