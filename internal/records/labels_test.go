package records

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func TestLabelsAreReadOrCounted(t *testing.T) {
	for source, c := range map[string]struct {
		want       map[string]string
		unreadable int
	}{
		`{"tenant":"a \"b\" \u00e9","app":""}`:   {want: map[string]string{"tenant": `a "b" é`, "app": ""}},
		`{"tenant":42,"app":null,"k8s":{"a":1}}`: {want: map[string]string{"tenant": "42", "k8s": `{"a":1}`}},
		`null`:                                   {},
		`{}`:                                     {},
		`"tenant=a"`:                             {unreadable: 1},
		`["a"]`:                                  {unreadable: 1},
		`{tenant:a}`:                             {unreadable: 1},
		`{"tenant":"` + strings.Repeat("x", maxLabelBytes) + `"}`: {unreadable: 1},
	} {
		var got []meter.Record
		reader := Reader{OnRecord: func(r *meter.Record) { got = append(got, *r) }}
		text := `{"labels":` + source + `,"system_fingerprint":"b1","duration_s":1}` + "\n" + `{"duration_s":2}`
		if err := reader.Read("file", strings.NewReader(text)); err != nil || len(got) != 2 {
			t.Fatalf("%.40s: %d records, %v", source, len(got), err)
		}
		if !maps.Equal(got[0].Labels, c.want) || reader.Skipped != (Skipped{UnreadableLabels: c.unreadable}) || got[0].SystemFingerprint != "b1" {
			t.Errorf("%.40s: got %v, %q and %+v", source, got[0].Labels, got[0].SystemFingerprint, reader.Skipped)
		}
		if got[1].Labels != nil || got[1].SystemFingerprint != "" {
			t.Errorf("%.40s: the next record has %v and %q", source, got[1].Labels, got[1].SystemFingerprint)
		}
	}
}

func TestManyTenantsAreReadInBoundedMemory(t *testing.T) {
	var cache labelCache
	for i := range 30_000 {
		if got, ok := cache.decode(fmt.Appendf(nil, `{"tenant":"%d"}`, i)); !ok || got.values["tenant"] != fmt.Sprint(i) {
			t.Fatalf("tenant %d: got %v", i, got)
		}
	}
	if held := len(cache.decoded) * labelMapBytes; held > labelCacheBytes {
		t.Errorf("the cache holds %d bytes", held)
	}
}
