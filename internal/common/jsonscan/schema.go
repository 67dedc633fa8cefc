// Package jsonscan picks values out of JSON that arrives in pieces, in one
// pass, without allocating and in memory that does not depend on the input.
//
// A [Schema] names the paths of interest. Everything else is skipped by
// counting brackets, so a skipped part may be of any size or depth. On valid
// JSON a scanner sees what encoding/json sees. It is not a validator: it
// accepts bare words such as NaN, and does not check what it skips.
package jsonscan

import (
	"fmt"
	"strings"
)

// maxDepth bounds the paths of a schema, not the input.
const maxDepth = 12

// A Field says what to do with the value at one path. Every function is
// optional, and none may keep the bytes that it is given.
type Field[T any] struct {
	// Value is called with each scalar, and at the opening of a container.
	Value func(*T, Value)
	// Text takes a string of any length, in pieces and still escaped. Value
	// then sees that string's end, without its bytes.
	Text func(*T, []byte)
	// Source passes a container's source to Text as well.
	Source bool
	// Once lets the scanner skip a value that an earlier document also had.
	Once bool
	// Close is called at the end of an object.
	Close func(*T)
}

// Fields maps paths to their handling. "" is the document, "a.b" is a member
// of a member, and "a[]" is each element of an array. "a.*" is each member of a
// that no other path names.
type Fields[T any] map[string]Field[T]

// A Schema is a compiled set of paths. It is safe to share.
type Schema[T any] struct{ root node[T] }

const memberSlots = 16

type node[T any] struct {
	Field[T]
	key     string
	element *node[T]
	// members is by the length of their keys, chained through next. It is nil
	// if there are none.
	members *[memberSlots]*node[T]
	next    *node[T]
	// otherMembers takes the members that are not in members.
	otherMembers *node[T]
}

// Compile merges sets of fields. It panics if two paths lead to the same place,
// since the order of a map would then decide between them.
func Compile[T any](sets ...Fields[T]) *Schema[T] {
	s, taken := new(Schema[T]), map[*node[T]]string{}
	for _, set := range sets {
		for path, field := range set {
			n := s.root.descend(path)
			if other, ok := taken[n]; ok {
				panic(fmt.Sprintf("jsonscan: paths %q and %q are the same", path, other))
			}
			n.Field, taken[n] = field, path
		}
	}
	return s
}

func (n *node[T]) descend(path string) *node[T] {
	steps := strings.FieldsFunc(strings.ReplaceAll(path, "[]", ".[]"), func(r rune) bool { return r == '.' })
	if len(steps) >= maxDepth {
		panic(fmt.Sprintf("jsonscan: path %q is too deep", path))
	}
	for _, step := range steps {
		next := n.element
		if step != "[]" {
			next = n.namedMember([]byte(step))
		}
		if next == nil {
			next = &node[T]{key: step}
			if step == "[]" {
				n.element = next
			} else {
				n.addMember(next)
			}
		}
		n = next
	}
	return n
}

func (n *node[T]) addMember(m *node[T]) {
	if n.members == nil {
		n.members = new([memberSlots]*node[T])
	}
	slot := &n.members[len(m.key)%memberSlots]
	if m.next, *slot = *slot, m; m.key == "*" {
		n.otherMembers = m
	}
}

func (n *node[T]) member(key []byte) *node[T] {
	if m := n.namedMember(key); m != nil {
		return m
	}
	return n.otherMembers
}

func (n *node[T]) namedMember(key []byte) *node[T] {
	if n.members == nil {
		return nil
	}
	m := n.members[len(key)%memberSlots]
	for m != nil && (len(m.key) != len(key) || m.key[0] != key[0] || m.key != string(key)) {
		m = m.next
	}
	return m
}
