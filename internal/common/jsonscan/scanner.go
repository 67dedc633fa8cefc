package jsonscan

// Status says how far a document has come.
type Status uint8

// The states of a document.
const (
	Empty   Status = iota // nothing but white space yet
	Partial               // begun and not ended
	Complete
	Malformed
)

type state uint8

const (
	wantValue state = iota
	wantElement
	wantMember
	wantKey
	wantColon
	wantComma
	inKey
	inString
	inWord
	inSkipped
	inSkippedString
	complete
	malformed
)

// A Scanner reads one document, an object or an array, at a time.
type Scanner[T any] struct {
	schema *Schema[T]
	target *T

	state   state
	escaped bool // the last piece ended in a string, on an open backslash
	depth   int
	arrays  uint16 // a bit for each open container that is an array
	open    [maxDepth]*node[T]
	node    *node[T] // of the value being read; nil if it is not wanted
	skipped int64    // containers open inside a skipped value
	offset  int64    // of the piece being read
	head    []byte   // see plainMembers; nil until a document has been read
	partial []byte   // a key or scalar that began in an earlier piece
}

// Init prepares s to pass the schema's values to target.
func (s *Scanner[T]) Init(schema *Schema[T], target *T) {
	*s = Scanner[T]{schema: schema, target: target}
	s.Reset()
}

// Reset forgets the current document.
func (s *Scanner[T]) Reset() {
	if s.state == complete && s.head == nil {
		s.head = []byte{}
	}
	s.state, s.escaped, s.depth, s.offset = wantValue, false, 0, 0
	s.node, s.partial = &s.schema.root, s.partial[:0]
}

// Status returns the state of the current document.
func (s *Scanner[T]) Status() Status {
	switch {
	case s.state == complete:
		return Complete
	case s.state == malformed:
		return Malformed
	case s.state == wantValue && s.depth == 0:
		return Empty
	}
	return Partial
}

// Unclosed reports whether a container has been opened and not closed. That tells
// a broken document from text that never was one.
func (s *Scanner[T]) Unclosed() bool { return s.depth > 0 }

// Scan reads p and returns how much it used: all of it, unless the document
// ended or proved malformed.
func (s *Scanner[T]) Scan(p []byte) int {
	i := 0
	for i < len(p) && s.state < complete {
		switch s.state {
		case inKey:
			i = s.key(p, i)
		case inString:
			i = s.string(p, i)
		case inWord:
			i = s.word(p, i)
		case inSkipped, inSkippedString:
			i = s.skip(p, i)
		default:
			i = s.structure(p, i)
		}
	}
	s.offset += int64(i)
	return i
}

// structure reads on for as long as it is between keys and values.
func (s *Scanner[T]) structure(p []byte, i int) int {
	for i < len(p) && s.state < inKey {
		c := p[i]
		i++
		switch st := s.state; {
		case c <= ' ' && class[c] == space:
		case st == wantColon && c == ':':
			s.state = wantValue
		case st == wantComma:
			s.afterValue(c)
		case (st == wantKey || st == wantMember) && c == '"':
			i = s.plainMembers(p, i)
		case st == wantMember && c == '}', st == wantElement && c == ']':
			s.close()
		case st <= wantElement:
			i = s.value(p, i-1)
		default:
			s.state = malformed
		}
	}
	return i
}

func (s *Scanner[T]) afterValue(c byte) {
	inArray := s.arrays>>(s.depth-1)&1 == 1
	switch {
	case c == ',' && inArray:
		s.state, s.node = wantValue, s.open[s.depth-1].element
	case c == ',':
		s.state = wantKey
	case c == ']' && inArray, c == '}' && !inArray:
		s.close()
	default:
		s.state = malformed
	}
}

func (s *Scanner[T]) value(p []byte, i int) int {
	switch c := p[i]; {
	case c == '{':
		return s.container(Object, p, i)
	case c == '[':
		return s.container(Array, p, i)
	case s.depth > 0 && c == '"':
		s.state = inString
		return s.string(p, i+1)
	case s.depth > 0 && class[c] == plain:
		s.state = inWord
		return s.word(p, i)
	}
	s.state = malformed
	return i + 1
}

func (s *Scanner[T]) container(kind Kind, p []byte, i int) int {
	n := s.node
	s.emit(kind, nil, i+1)
	switch {
	case n != nil && kind == Object && (n.members != nil || n.Close != nil):
		s.arrays &^= 1 << s.depth
		s.state = wantMember
	case n != nil && kind == Array && n.element != nil:
		s.arrays |= 1 << s.depth
		s.state, s.node = wantElement, n.element
	default:
		s.state, s.skipped = inSkipped, 0
		return s.skip(p, i)
	}
	s.open[s.depth] = n
	s.depth++
	return i + 1
}

func (s *Scanner[T]) close() {
	s.depth--
	if n := s.open[s.depth]; n.Close != nil && s.arrays>>s.depth&1 == 0 {
		n.Close(s.target)
	}
	s.endValue()
}

func (s *Scanner[T]) endValue() {
	s.state = wantComma
	if s.depth == 0 {
		s.state = complete
	}
}

func (s *Scanner[T]) key(p []byte, i int) int {
	end := s.closingQuote(p, i)
	if end == len(p) {
		s.hold(p[i:])
		return end
	}
	key, parent := s.joined(p[i:end]), s.open[s.depth-1]
	if s.node = parent.member(key); s.node == parent.otherMembers && hasEscape(key) {
		var buf [64]byte
		s.node = parent.member(Unescape(buf[:0], key))
	}
	s.state = wantColon
	return end + 1
}

func (s *Scanner[T]) string(p []byte, i int) int {
	end := s.closingQuote(p, i)
	switch n := s.node; {
	case n == nil:
	case n.Text != nil:
		if end > i {
			n.Text(s.target, p[i:end])
		}
		if end < len(p) {
			s.emit(String, nil, end+1)
		}
	case end == len(p):
		s.hold(p[i:])
	default:
		s.emit(String, s.joined(p[i:end]), end+1)
	}
	if end == len(p) {
		return end
	}
	s.state = wantComma
	return end + 1
}

func (s *Scanner[T]) word(p []byte, i int) int {
	end := i
	for end < len(p) && class[p[end]] == plain {
		end++
	}
	if end == len(p) {
		s.hold(p[i:])
		return end
	}
	s.emit(Word, s.joined(p[i:end]), end)
	s.state = wantComma
	return end
}

// skip passes over a container that holds nothing of interest.
func (s *Scanner[T]) skip(p []byte, i int) int {
	from := i
	for i < len(p) && (s.state == inSkipped || s.state == inSkippedString) {
		if s.state == inSkippedString {
			if i = s.closingQuote(p, i); i < len(p) {
				s.state = inSkipped
				i++
			}
			continue
		}
		for i < len(p)-1 && class[p[i]] < quote {
			i++
		}
		switch class[p[i]] {
		case quote:
			s.state = inSkippedString
		case opener:
			s.skipped++
		case closer:
			if s.skipped--; s.skipped == 0 {
				s.endValue()
			}
		}
		i++
	}
	if n := s.node; n != nil && n.Source {
		n.Text(s.target, p[from:i])
	}
	return i
}

func (s *Scanner[T]) emit(kind Kind, raw []byte, end int) {
	if n := s.node; n != nil && n.Value != nil {
		n.Value(s.target, Value{Kind: kind, Raw: raw, End: s.offset + int64(end)})
	}
}

func (s *Scanner[T]) hold(p []byte) {
	s.partial = append(s.partial, p[:min(len(p), MaxRaw-len(s.partial))]...)
}

// joined returns the whole of the key or scalar that ends with p.
func (s *Scanner[T]) joined(p []byte) []byte {
	if len(s.partial) == 0 {
		return p[:min(len(p), MaxRaw)]
	}
	s.hold(p)
	p, s.partial = s.partial, s.partial[:0]
	return p
}

// Classes of byte. Those from quote on matter inside a skipped value.
const (
	plain = iota
	space
	separator
	quote
	opener
	closer
)

var class = [256]uint8{
	' ': space, '\t': space, '\n': space, '\r': space,
	',': separator, ':': separator,
	'"': quote,
	'{': opener, '[': opener,
	'}': closer, ']': closer,
}
