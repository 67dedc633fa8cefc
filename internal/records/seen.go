package records

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"

	"github.com/tpsproxy/tpsproxy/meter"
)

// seenRecords remembers records by a 64-bit hash of their facts, so that a copy is known
// however it was wrapped or spelled. Among ten million records, the odds that any two
// are mistaken for each other are 1 in 370,000. The zero value is empty.
type seenRecords struct {
	// Small tables grow one at a time, so the set is never held twice.
	tables [256]hashTable
	facts  []byte // scratch space
}

var seed = maphash.MakeSeed()

// repeats remembers a record, and reports whether it was seen before. Two requests can well look
// alike unless they have a time finer than seconds, or an id beside a time or a duration. Any other
// record therefore never repeats.
func (s *seenRecords) repeats(r *meter.Record, labelsHash uint64) bool {
	hasID, timed := r.ID != "" || r.RequestID != "", !r.Time.IsZero() || !math.IsNaN(r.DurationSeconds)
	if r.Time.Nanosecond() == 0 && (!hasID || !timed) {
		return false
	}
	hash := s.identity(r, labelsHash)
	return !s.tables[uint8(hash)].add(max(hash, 1))
}

func (s *seenRecords) identity(r *meter.Record, labelsHash uint64) uint64 {
	facts := s.facts[:0]
	for _, text := range [...]string{r.ID, r.RequestID, r.Instance, r.Upstream, r.Model, r.Endpoint, string(r.Outcome)} {
		facts = append(binary.AppendUvarint(facts, uint64(len(text))), text...)
	}
	for _, number := range [...]uint64{
		uint64(r.Time.Unix()), uint64(r.Time.Nanosecond()), uint64(r.Status), labelsHash, bitsOf(&r.DurationSeconds),
		bitsOf(r.TTFTSeconds), bitsOf(r.OutputTPS), bitsOf(r.InputTokens), bitsOf(r.CachedTokens), bitsOf(r.OutputTokens), bitsOf(r.Retry),
	} {
		facts = binary.LittleEndian.AppendUint64(facts, number)
	}
	s.facts = facts
	return maphash.Bytes(seed, facts)
}

func bitsOf[T int | float64](number *T) uint64 {
	if number == nil {
		return math.MaxUint64
	}
	return math.Float64bits(float64(*number))
}

// A hashTable is a set of hashes that are not zero. It takes 9 to 14 bytes for each, which is
// under half of what a map does.
type hashTable struct {
	slots []uint64
	used  int
}

// add reports whether the hash is new.
func (t *hashTable) add(hash uint64) bool {
	if 8*t.used >= 7*len(t.slots) {
		old := t.slots
		t.slots = make([]uint64, len(old)*3/2+8)
		for _, h := range old {
			if h != 0 {
				*t.slot(h) = h
			}
		}
	}
	slot := t.slot(hash)
	if *slot == hash {
		return false
	}
	*slot, t.used = hash, t.used+1
	return true
}

// slot returns where a hash is, or else where it belongs.
func (t *hashTable) slot(hash uint64) *uint64 {
	i, _ := bits.Mul64(hash, uint64(len(t.slots)))
	for t.slots[i] != 0 && t.slots[i] != hash {
		if i++; i == uint64(len(t.slots)) {
			i = 0
		}
	}
	return &t.slots[i]
}
