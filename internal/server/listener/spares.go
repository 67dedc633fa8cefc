package listener

import (
	"os"
	"sync"
)

const spareDescriptors = 2

// spares are descriptors that are held only to be given up when there are no others.
type spares struct {
	mu     sync.Mutex
	files  []*os.File
	closed bool
}

// refill takes as many as are missing and can be had.
func (s *spares) refill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed && len(s.files) < spareDescriptors {
		f, err := os.Open(os.DevNull)
		if err != nil {
			return
		}
		s.files = append(s.files, f)
	}
}

// release frees one, if there is one.
func (s *spares) release() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.files) == 0 {
		return false
	}
	_ = s.files[0].Close() // nothing was written
	s.files = s.files[1:]
	return true
}

func (s *spares) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for s.release() {
		continue
	}
}
