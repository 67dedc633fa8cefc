package listener

import (
	"container/list"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/socket"
)

const (
	// minIdle is how long a connection must have been idle to lose its place to a new
	// one. The client of a busier one would often be sending into the close.
	minIdle = time.Second
	// excessTime is how long a connection over the limit has for its request, when
	// others are waiting to be refused.
	excessTime = 100 * time.Millisecond
	// placeWait is how long a request over the limit waits for a place. Its client may
	// just have closed another connection, which keeps its own until the close is read.
	placeWait = 20 * time.Millisecond
)

// An acceptor is the socket as net/http sees it.
type acceptor struct {
	net.Listener
	server *Server
}

// Accept takes connections past the limit too, so that they are refused at once. In
// the kernel's queue they would wait for minutes, and learn nothing.
func (a acceptor) Accept() (net.Conn, error) {
	s := a.server
	s.makeRoomForExcess()
	accepted, onSpare, err := s.accept()
	if err != nil {
		return nil, err
	}
	plain := socket.Wrap(accepted)
	c := &conn{Conn: plain, socket: plain, server: s, since: time.Now(), onSpare: onSpare}
	if s.cfg.TLS != nil {
		c.Conn = tls.Server(plain, s.cfg.TLS)
	}
	s.mu.Lock()
	s.conns[c], c.excess = struct{}{}, s.excess.PushBack(c)
	s.mu.Unlock()
	if !onSpare {
		s.admit(c)
	}
	return c, nil
}

// accept goes on when descriptors run out in spite of the limit, as when the process's
// own is lowered. It then frees one for each connection that is waiting.
func (s *Server) accept() (accepted net.Conn, onSpare bool, err error) {
	for {
		accepted, err = s.socket.Accept()
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			return accepted, onSpare, err
		}
		// Linux gives that error even when no connection is waiting.
		if !awaitConnection(s.socket, excessTime) || s.dropIdle() {
			continue
		}
		if onSpare = s.spares.release(); !onSpare && !s.dropExcess() {
			time.Sleep(excessTime / 10)
		}
	}
}

// admit moves a connection from the excess into the limit, if there is room or an
// idle one can make it.
func (s *Server) admit(c *conn) bool {
	for {
		s.mu.Lock()
		_, open := s.conns[c]
		if open && c.excess != nil && len(s.conns)-s.excess.Len() < s.cfg.MaxConnections {
			s.excess.Remove(c.excess)
			c.excess = nil
			c.setIdle(c.phase.Load() == unused)
		}
		admitted := c.excess == nil
		s.mu.Unlock()
		if admitted || !open || !s.dropIdle() {
			return admitted
		}
	}
}

func (s *Server) admitSoon(c *conn) bool {
	for deadline := time.Now().Add(placeWait); !s.admit(c); time.Sleep(placeWait / 10) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (s *Server) makeRoomForExcess() {
	for {
		s.mu.Lock()
		full := s.excess.Len() >= s.cfg.MaxExcess
		s.mu.Unlock()
		if !full {
			return
		}
		if !s.dropExcess() {
			time.Sleep(time.Millisecond)
		}
	}
}

// dropIdle and dropExcess report whether they found a connection old enough to close.
func (s *Server) dropIdle() bool {
	c := s.first(&s.idle, minIdle)
	if c != nil {
		c.drop()
	}
	return c != nil
}

func (s *Server) dropExcess() bool {
	c := s.first(&s.excess, excessTime)
	if c == nil {
		return false
	}
	if !c.asked.Load() {
		s.refused(http.StatusServiceUnavailable, "a connection over the limit was closed before its request came")
	}
	c.drop()
	return true
}

// first returns the first connection of a list, if it is old enough.
func (s *Server) first(conns *list.List, minAge time.Duration) *conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first := conns.Front(); first != nil && time.Since(first.Value.(*conn).since) >= minAge {
		return first.Value.(*conn)
	}
	return nil
}

// forget is called when a connection has been closed, perhaps more than once.
func (s *Server) forget(c *conn) {
	s.spares.refill()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	c.setIdle(false)
	if c.excess != nil {
		s.excess.Remove(c.excess) // it stays marked, so that a request on it is not served
	}
}
