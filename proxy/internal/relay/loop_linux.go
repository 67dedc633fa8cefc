//go:build amd64 || arm64

package relay

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tpsproxy/tpsproxy/internal/common/socket"
)

const (
	// Streams that share a loop share its wake-ups, so another starts only when each has
	// fullLoop of them. That many keep a core busy at about 1,000 events a second each.
	fullLoop = 64
	// maxLoops bounds their descriptors. There are never more than GOMAXPROCS either.
	maxLoops = 32
	// maxBatch is how many events a loop takes at once.
	maxBatch = 128
)

// A loop waits for the sockets of many streams, and serves them in one goroutine.
type loop struct {
	epoll int
	file  *os.File // the epoll, for Go's poller to wait for

	mu      sync.Mutex
	streams map[uint64]*Stream // by id
}

// loops are those of the whole process. Its lock comes before any loop's.
var loops struct {
	sync.Mutex
	all    []*loop
	lastID uint64
}

// join gives s an id and a loop.
func (s *Stream) join() error {
	loops.Lock()
	defer loops.Unlock()
	var l *loop
	if len(loops.all) > 0 {
		// A loop's streams change only under both locks.
		l = slices.MinFunc(loops.all, func(a, b *loop) int {
			return cmp.Compare(max(len(a.streams), fullLoop-1), max(len(b.streams), fullLoop-1))
		})
	}
	if l == nil || len(l.streams) >= fullLoop && len(loops.all) < min(runtime.GOMAXPROCS(0), maxLoops) {
		var err error
		if l, err = startLoop(); err != nil {
			return err
		}
		loops.all = append(loops.all, l)
	}
	loops.lastID++
	s.id, s.loop = loops.lastID, l
	l.mu.Lock()
	defer l.mu.Unlock()
	l.streams[s.id] = s
	return nil
}

// leave ends the loop if s was its last stream. It must not be called from the loop, since
// closing the epoll waits for that.
func (s *Stream) leave() {
	l := s.loop
	loops.Lock()
	l.mu.Lock()
	delete(l.streams, s.id)
	last := len(l.streams) == 0
	l.mu.Unlock()
	if last {
		loops.all = slices.DeleteFunc(loops.all, func(other *loop) bool { return other == l })
	}
	loops.Unlock()
	if last {
		_ = l.file.Close() // nothing was written
	}
}

func startLoop() (*loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(epoll, true) // or pollable fails
	file, err := pollable(epoll)
	if err != nil {
		return nil, err
	}
	l := &loop{epoll: epoll, file: file, streams: map[uint64]*Stream{}}
	go l.run()
	return l, nil
}

// run waits in Go's poller, and so holds no thread.
func (l *loop) run() {
	space := workspaces.Get().(*workspace)
	defer workspaces.Put(space)
	raw, _ := l.file.SyscallConn() // it fails only for a nil file
	events := make([]unix.EpollEvent, maxBatch)
	_ = raw.Read(func(uintptr) (done bool) { // until the file is closed
		for {
			ready := readyEvents(l.epoll, events)
			for _, event := range ready {
				if l.serve(event, space); len(space.data) >= maxRead {
					space.showPieces()
				}
			}
			if space.showPieces(); len(ready) < maxBatch {
				return false // any event that has come since has woken Go's poller
			}
			socket.WakeMonitor()
			runtime.Gosched()
		}
	})
}

// readyEvents does not wait, so like package socket it makes the call directly.
func readyEvents(epoll int, into []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), 0, 0, 0)
	if errno != 0 { // only if it is not an open epoll
		return nil
	}
	return into[:n]
}

func (l *loop) serve(event unix.EpollEvent, space *workspace) {
	key := uint64(uint32(event.Fd)) | uint64(uint32(event.Pad))<<32
	l.mu.Lock()
	s := l.streams[key/2]
	l.mu.Unlock()
	if s != nil {
		s.serve(side(key%2), event.Events, space)
	}
}

// A side is one of a stream's two sockets.
type side uint64

const (
	upstreamSide side = iota
	clientSide
)

// control has the epoll report each event once, and at once any that holds now. It names
// a socket by its stream's id, since an event may outlive a descriptor. Only adding
// a socket can fail while that is open.
func (s *Stream) control(op, fd int, of side, events uint32) error {
	key := 2*s.id + uint64(of)
	return unix.EpollCtl(s.loop.epoll, op, fd, &unix.EpollEvent{Events: events | unix.EPOLLET, Fd: int32(key), Pad: int32(key >> 32)})
}
