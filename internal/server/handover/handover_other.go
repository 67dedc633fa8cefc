//go:build !unix

// Package handover replaces the running process with a new one on the same listeners,
// which this system cannot do.
package handover

import (
	"net"

	"go.uber.org/zap"
)

// An Upgrader opens plain listeners and never hands over.
type Upgrader struct{}

// New returns nil, which is ready for use.
func New() (*Upgrader, error) { return nil, nil }

// Listen returns a new listener.
func (*Upgrader) Listen(address string) (net.Listener, error) { return net.Listen("tcp", address) }

// Ready returns a channel that is never closed.
func (*Upgrader) Ready(*zap.Logger) <-chan struct{} { return nil }

// Stop does nothing.
func (*Upgrader) Stop() {}
