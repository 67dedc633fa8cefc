package rig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"
)

// The ports lie under those that the system picks from, for port 0 and for outgoing
// connections. One of those could be taken before the program binds it.
const firstPort, portCount = 20000, 10000

var portsTried atomic.Int64

// NextAddr returns a loopback address that nothing listens on, and that it has not
// returned before. Each process starts at a place of its own.
func NextAddr() (string, error) {
	for n := portsTried.Add(1); n <= portCount; n = portsTried.Add(1) {
		addr := fmt.Sprint("127.0.0.1:", firstPort+(int64(os.Getpid())*100+n)%portCount)
		if l, err := net.Listen("tcp", addr); err == nil {
			return addr, l.Close()
		}
	}
	return "", errors.New("no loopback port is left")
}

// FreeAddr is [NextAddr] for a test.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addr, err := NextAddr()
	if err != nil {
		t.Fatal(err)
	}
	return addr
}
