package jsonscan

import "bytes"

const maxHead = 256

// plainMembers is the quick way through what most of an event is: short keys and
// scalars with no escapes or spaces. It starts inside a key's quote, and leaves
// all else to the states.
//
// A stream's events tend to open with the same members. Those that need no second
// look are kept as the head, and passed over with one comparison when they recur.
func (s *Scanner[T]) plainMembers(p []byte, i int) int {
	parent := s.open[s.depth-1]
	start, learning := i, s.head != nil && s.depth == 1 && s.state == wantMember
	if learning && len(s.head) > 0 && bytes.HasPrefix(p[i:], s.head) {
		i, learning = i+len(s.head), false
	} else if learning {
		s.head = s.head[:0]
	}
	for {
		// A short string has at least one byte of p after its quote.
		end := shortStringEnd(p, i)
		if end == 0 || p[end+1] != ':' || end+2 == len(p) {
			s.state = inKey
			return i
		}
		n, from := parent.member(p[i:end]), end+2
		v := Value{Kind: Word}
		if p[from] == '"' {
			if i = shortStringEnd(p, from+1) + 1; i > 1 {
				v = Value{Kind: String, Raw: p[from+1 : i-1]}
			}
		} else {
			for i = from; i < len(p) && class[p[i]] == plain; i++ {
				continue
			}
			v.Raw = p[from:i]
		}
		if i <= from || i+1 >= len(p) || i-from > MaxRaw {
			s.state, s.node = wantValue, n
			return from
		}

		if n != nil && n.Text != nil && v.Kind == String {
			if len(v.Raw) > 0 {
				n.Text(s.target, v.Raw)
			}
			v.Raw = nil
		}
		if n != nil && n.Value != nil {
			v.End = s.offset + int64(i)
			n.Value(s.target, v)
		}
		if p[i] != ',' || p[i+1] != '"' {
			s.state = wantComma
			return i
		}
		i += 2
		if learning = learning && (n == nil || n.Once) && i-start <= maxHead; learning {
			s.head = append(s.head, p[start+len(s.head):i]...)
		}
	}
}
