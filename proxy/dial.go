package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"sync"
	"syscall"
	"time"

	"github.com/tpsproxy/tpsproxy/proxy/internal/relay"
)

const (
	dialTimeout = 10 * time.Second
	// maxBacklogWait is the longest wait between two tries of a busy Unix socket.
	maxBacklogWait = 50 * time.Millisecond
)

// A dialer makes new connections to the upstream.
type dialer struct {
	network, address string
	dialSocket       func(ctx context.Context, network, address string) (net.Conn, error)
	secure           *tls.Config // nil for an upstream in the clear
	maxSilence       time.Duration
}

func newDialer(upstream *url.URL, secure *tls.Config) *dialer {
	d := &dialer{network: "tcp", address: address(upstream), dialSocket: dialTCP, maxSilence: maxSilence}
	switch upstream.Scheme {
	case "unix":
		d.network, d.address, d.dialSocket = "unix", upstream.Path, dialUnix
	case "https":
		d.secure = cmp.Or(secure.Clone(), new(tls.Config))
		d.secure.NextProtos, d.secure.ServerName = nil, cmp.Or(d.secure.ServerName, upstream.Hostname())
	}
	return d
}

// dial gives c its socket.
func (d *dialer) dial(ctx context.Context, c *conn) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := d.dialSocket(ctx, d.network, d.address)
	if err != nil {
		return err
	}
	if c.acks.init(raw, d); d.secure == nil {
		c.socket = relay.Wrap(raw)
		return nil
	}
	secure := tls.Client(raw, d.secure)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = raw.Close() // the handshake may have closed it
		return err
	}
	c.socket = secure
	return nil
}

// dialTCP fails with a shortage if any of a name's addresses does. Package net
// reports only the first address's error: for localhost, often a refusal by
// [::1], where the engine never listened. So the others are asked again.
func dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	var (
		plain = net.Dialer{KeepAliveConfig: keepAlive}
		mu    sync.Mutex
		tried []string
	)
	noting := plain
	noting.Control = func(_, address string, _ syscall.RawConn) error {
		mu.Lock()
		defer mu.Unlock()
		tried = append(tried, address)
		return nil
	}
	c, err := noting.DialContext(ctx, network, address)
	failure, ok := errors.AsType[*net.OpError](err)
	if !ok || failure.Addr == nil || failure.Timeout() || isShortage(err) {
		return c, err
	}
	mu.Lock()
	addresses := tried
	mu.Unlock()
	for _, other := range addresses {
		if other == failure.Addr.String() {
			continue
		}
		if c, err := plain.DialContext(ctx, network, other); err == nil || isShortage(err) {
			return c, err
		}
	}
	return nil, err
}

// dialUnix waits for room in a full backlog, as TCP does by itself.
func dialUnix(ctx context.Context, network, path string) (net.Conn, error) {
	for wait := time.Millisecond; ; wait = min(2*wait, maxBacklogWait) {
		c, err := new(net.Dialer).DialContext(ctx, network, path)
		if !errors.Is(err, syscall.EAGAIN) || !sleep(ctx, wait) {
			return c, err
		}
	}
}

// sleep returns false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
