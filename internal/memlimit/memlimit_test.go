package memlimit

import (
	"math"
	"testing"
)

func TestTheLimitWithLeastLeftDecides(t *testing.T) {
	for _, c := range []struct {
		limits []limit
		bytes  int64
		name   string
	}{
		{nil, 0, ""},
		{[]limit{{"ulimit", math.MaxUint64, 5}, {"cgroup", math.MaxInt64 - 4095, 5}}, 0, ""},
		{[]limit{{"small", 100, 10}, {"nearly used", 1000, 950}, {"large", 500, 0}}, 50, "nearly used"},
		{[]limit{{"passed", 100, 120}, {"large", 500, 0}}, 1, "passed"},
	} {
		if bytes, name := tightest(c.limits); bytes != c.bytes || name != c.name {
			t.Errorf("%v: got %d by %q, want %d by %q", c.limits, bytes, name, c.bytes, c.name)
		}
	}
}
