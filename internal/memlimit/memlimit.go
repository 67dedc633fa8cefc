// Package memlimit finds how much more memory this process may take, so that a command
// can refuse an input that would otherwise kill it.
package memlimit

// A limit is one bound on the process's memory, and how much of it is used.
type limit struct {
	name        string
	bytes, used uint64
}

// Available returns the bytes left under the tightest limit, and that limit in words
// that fit before "leaves". It returns 0 only if no limit is known, as on any system but Linux.
//
// Go reserves address space 64 MiB at a time, and its heap holds garbage too, so live
// data must stay well under the result.
func Available() (bytes int64, limitedBy string) { return tightest(limits()) }

// unlimited is under each of the numbers that the kernel gives for no limit.
const unlimited = 1 << 62

func tightest(all []limit) (bytes int64, limitedBy string) {
	for _, l := range all {
		if l.bytes == 0 || l.bytes >= unlimited {
			continue
		}
		if left := max(int64(l.bytes)-int64(l.used), 1); bytes == 0 || left < bytes {
			bytes, limitedBy = left, l.name
		}
	}
	return bytes, limitedBy
}
