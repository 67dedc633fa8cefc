//go:build amd64 || arm64

package relay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tpsproxy/tpsproxy/internal/common/socket"
)

// A Stream is one reply on its way.
type Stream struct {
	id   uint64
	loop *loop

	mu       sync.Mutex // guards the rest
	running  bool
	upstream int
	// client stays with Go's poller, which only data from the client would wake.
	client syscall.RawConn
	clock  socket.Clock
	chunks chunkReader
	reply  Reply
	// unfinished is the start of a line of the framing. unsent is what the client has yet to take.
	unfinished, unsent []byte
	// piece is the data of the last read, until the observer has been shown it. A workspace holds it.
	piece []byte
	// over is how the body ended, once it has.
	over        error
	source      *socket.Conn // until Start
	stopContext func() bool
}

// Prepare does all that can fail in relaying a reply, whose head has been read from
// upstream. After an error nothing has changed. Otherwise Start or Discard must follow.
func Prepare(upstream net.Conn, client syscall.RawConn) (*Stream, error) {
	fd, err := duplicate(upstream)
	if err != nil {
		return nil, err
	}
	s := &Stream{upstream: fd, client: client, source: upstream.(*socket.Conn)}
	if err := s.join(); err != nil {
		return nil, errors.Join(err, unix.Close(s.upstream))
	}
	if err := cmp.Or(s.control(unix.EPOLL_CTL_ADD, s.upstream, upstreamSide, 0), s.controlClient(unix.EPOLL_CTL_ADD, 0)); err != nil {
		s.Discard()
		return nil, err
	}
	return s, nil
}

// Discard undoes Prepare.
func (s *Stream) Discard() {
	s.unregister()
	_ = unix.Close(s.upstream) // nothing was written to it
	s.leave()
}

// Start closes the upstream's connection, and carries the reply on its socket in the
// background. The caller must not write to the client until the reply's observer has been
// told of the end.
func (s *Stream) Start(reply Reply) {
	space := workspaces.Get().(*workspace)
	defer workspaces.Put(space)
	defer space.showPieces()
	s.mu.Lock()
	defer s.mu.Unlock()
	start := reply.Start
	_, s.clock, s.source = s.source.Close(), s.source.Clock(), nil
	s.running, s.reply, s.reply.Start = true, reply, nil
	s.stopContext = context.AfterFunc(reply.Context, s.cancel)
	if s.clock.Cut() {
		// The time of a read is that of its last packet, so the rest of that packet belongs with it.
		s.read(start, space)
	} else {
		s.forward(start, nil, space)
	}
	s.await()
}

func (s *Stream) cancel() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running {
		s.end(context.Cause(s.reply.Context))
	}
}

func (s *Stream) serve(from side, events uint32, space *workspace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch blocked := len(s.unsent) > 0; {
	case !s.running:
	case from == clientSide && events&^unix.EPOLLOUT != 0:
		s.end(ErrClientGone)
	case from == clientSide && blocked:
		s.resume(space)
	case from == upstreamSide && !blocked:
		s.read(s.unfinished, space)
		// No event would announce the bytes that the read left, or a close behind those that it took.
		if s.clock.Cut() || events != unix.EPOLLIN {
			s.await()
		}
	}
}

// read forwards the upstream's next bytes, after some that were read before.
func (s *Stream) read(earlier []byte, space *workspace) {
	s.showPiece()
	have := copy(space.in[:], earlier)
	n, errno := socket.Receive(s.upstream, space.in[have:], &s.clock)
	var err error
	switch {
	case errno == unix.EAGAIN:
	case errno != 0:
		err = os.NewSyscallError("read", errno)
	case n == 0:
		err = io.ErrUnexpectedEOF
	}
	s.forward(space.in[:have+n], err, space)
}

func (s *Stream) forward(in []byte, readErr error, space *workspace) {
	before := len(space.data)
	out, unfinished, err := s.chunks.read(in, &space.data)
	data := space.data[before:]
	if len(data) > 0 {
		s.piece, space.unshown = data, append(space.unshown, s)
	}
	if s.over = cmp.Or(err, readErr); s.over == nil {
		s.unfinished = append(s.unfinished[:0], unfinished...)
	}
	if s.reply.Filter != nil || s.reply.Unchunked {
		out = s.reframe(data, space)
	}
	switch unsent, ok := s.write(out, space); {
	case !ok:
		s.end(ErrClientGone)
	case len(unsent) > 0:
		s.unsent = bytes.Clone(unsent)
		s.showPiece()
		s.reply.Observer.Blocked(s.clock.Advance())
		s.await()
	case s.over != nil:
		s.end(s.over)
	}
}

// showPiece comes before anything else that the observer is told, or that moves the clock.
func (s *Stream) showPiece() {
	if s.piece != nil {
		s.reply.Observer.Piece(s.piece, s.clock.Arrived())
		s.piece = nil
	}
}

// reframe breaks off only this stream if its filter panics, as net/http would.
func (s *Stream) reframe(data []byte, space *workspace) []byte {
	defer func() {
		if v := recover(); v != nil {
			s.over = fmt.Errorf("panic in a filter: %v", v)
		}
	}()
	if filter := s.reply.Filter; filter != nil {
		data = filter(slices.Clip(data), s.over != nil)
	}
	if s.reply.Unchunked {
		return data
	}
	space.out = appendChunk(space.out[:0], data)
	return space.out
}

// write returns what the client's socket had no room for.
func (s *Stream) write(p []byte, space *workspace) (unsent []byte, ok bool) {
	if len(p) == 0 {
		return nil, true
	}
	space.unsent = p
	err := s.client.Control(space.send)
	unsent, space.unsent = space.unsent, nil
	return unsent, err == nil && (space.errno == 0 || space.errno == unix.EAGAIN)
}

func (s *Stream) resume(space *workspace) {
	unsent, ok := s.write(s.unsent, space)
	switch {
	case !ok:
		s.end(ErrClientGone)
	case len(unsent) > 0:
		s.unsent = unsent
	case s.over != nil:
		s.end(s.over)
	default:
		s.unblock()
		s.await()
	}
}

func (s *Stream) unblock() {
	s.unsent = nil
	s.reply.Observer.Unblocked(s.clock.Advance())
}

// await waits for the client while it is blocked, and else for the upstream. It ignores a
// client's socket that the server has closed, since the server ends the context too.
func (s *Stream) await() {
	if !s.running {
		return
	}
	var upstream, client uint32 = unix.EPOLLIN | unix.EPOLLRDHUP, unix.EPOLLRDHUP
	if len(s.unsent) > 0 {
		upstream, client = 0, unix.EPOLLRDHUP|unix.EPOLLOUT
	}
	_ = s.control(unix.EPOLL_CTL_MOD, s.upstream, upstreamSide, upstream)
	_ = s.controlClient(unix.EPOLL_CTL_MOD, client)
}

// unregister cannot be left to a close, since a process that is being started shares the sockets.
func (s *Stream) unregister() {
	_ = s.control(unix.EPOLL_CTL_DEL, s.upstream, upstreamSide, 0)
	_ = s.controlClient(unix.EPOLL_CTL_DEL, 0)
}

func (s *Stream) controlClient(op int, events uint32) error {
	return socket.Control(s.client, func(fd int) error { return s.control(op, fd, clientSide, events) })
}

// end takes [io.EOF] for a whole body.
func (s *Stream) end(err error) {
	s.showPiece()
	if s.running = false; len(s.unsent) > 0 {
		s.unblock()
	}
	result := Result{Err: err, At: s.clock.Advance()}
	if errors.Is(err, io.EOF) {
		result.Err, result.Trailer = nil, s.chunks.trailer
	}
	s.unregister()
	go func() {
		s.stopContext()
		if result.Err != nil || s.chunks.surplus {
			_ = unix.Close(s.upstream) // which is what stops the engine
		} else if f, err := pollable(s.upstream); err == nil {
			result.Upstream = socket.Wrap(fileConn{f})
		}
		s.leave()
		s.reply.Observer.End(result)
	}()
}
