package cause

import "time"

// maxStalls bounds the long steps that are remembered, at 64 bytes each.
const maxStalls = 4096

// A stall is a long step, or a part of one.
type stall struct {
	from, to time.Duration
	losses
}

// losses divides the time by which steps were longer than usual.
type losses struct {
	// charged is put down to prompts, most of all the culprit's. A prompt may have taken
	// doubted, and none can have taken unexplained.
	charged, doubted, unexplained time.Duration
	// unseen passed with no stream flowing, while unstreamed requests may have been.
	unseen  time.Duration
	culprit *Request
}

// doubtRereading allows for the streams that resumed between two marks. An engine reads a
// preempted request's prompt again.
func (l *losses) doubtRereading(from, to mark) {
	rereading := min(l.unexplained, to.resumed-from.resumed)
	l.unexplained, l.doubted = l.unexplained-rereading, l.doubted+rereading
}

// A stallLog holds the latest stalls. It takes memory only as they come.
type stallLog struct {
	ring   []stall
	oldest int
	// knownFrom is the time before which stalls have been lost.
	knownFrom time.Duration
}

func (l *stallLog) add(s stall) {
	if len(l.ring) < maxStalls {
		l.ring = append(l.ring, s)
		return
	}
	l.knownFrom = max(l.knownFrom, l.ring[l.oldest].to)
	l.ring[l.oldest], l.oldest = s, (l.oldest+1)%maxStalls
}

// between adds up a span's losses. A part of it that is no longer known is doubted. The
// culprit is any request but self.
func (l *stallLog) between(from, to time.Duration, self *Request) (sum losses) {
	sum.doubted = max(min(l.knownFrom, to)-max(from, 0), 0)
	l.each(from, to, func(s *stall, _ float64) {
		if s.culprit != nil {
			s.culprit.share = 0
		}
	})
	l.each(from, to, func(s *stall, part float64) {
		sum.charged += scale(s.charged, part)
		sum.doubted += scale(s.doubted, part)
		sum.unexplained += scale(s.unexplained, part)
		sum.unseen += scale(s.unseen, part)
		if r := s.culprit; r != nil && r != self {
			if r.share += scale(s.charged, part); sum.culprit == nil || r.share > sum.culprit.share {
				sum.culprit = r
			}
		}
	})
	return sum
}

// each visits the stalls that overlap a span, the latest first, with the part of each that does.
func (l *stallLog) each(from, to time.Duration, visit func(s *stall, part float64)) {
	for i := len(l.ring) - 1; i >= 0; i-- {
		s := &l.ring[(l.oldest+i)%maxStalls]
		if s.to <= from {
			return
		}
		if s.from < to {
			visit(s, float64(min(s.to, to)-max(s.from, from))/float64(s.to-s.from))
		}
	}
}
