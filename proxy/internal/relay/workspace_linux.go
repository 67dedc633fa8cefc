//go:build amd64 || arm64

package relay

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tpsproxy/tpsproxy/internal/common/socket"
)

// maxRead is large, so that an event is not split.
const maxRead = 64 << 10

// A workspace has the buffers that all streams of a loop share.
type workspace struct {
	in  [maxRead]byte
	out []byte

	// Pieces are shown to their observers together, once their clients have them. That keeps
	// measuring from delaying any event, and finds its code in the processor's caches.
	// data holds the pieces of the streams in unshown.
	data    []byte
	unshown []*Stream

	// The write in progress, and the function that makes it, which is allocated once.
	unsent []byte
	errno  unix.Errno
	send   func(fd uintptr)
}

var workspaces = sync.Pool{New: func() any {
	w := new(workspace)
	w.send = func(fd uintptr) {
		var n int
		n, w.errno = socket.Send(int(fd), w.unsent, 0)
		w.unsent = w.unsent[n:]
	}
	return w
}}

// showPieces must be called with no stream locked.
func (w *workspace) showPieces() {
	for _, s := range w.unshown {
		s.mu.Lock()
		s.showPiece()
		s.mu.Unlock()
	}
	clear(w.unshown)
	w.data, w.unshown = w.data[:0], w.unshown[:0]
}
