package records

import (
	"math"
	"reflect"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
)

func FuzzTheShortCutsAgreeWithTheScanner(f *testing.F) {
	for _, seed := range []string{
		`{"v":1,"time":"2026-03-01T12:00:00Z","model":"é😀","streamed":true,"output_tokens":100,"output_tps":50}`,
		`{"labels":{"a":"}","b":""},"ttft_s":0.1234567,"v":1}`, `{"ttft_s":1.,"load_s":1e-3}x`, `{"model":{"a":"b"},"msg":null}`,
		`{"ttft_s":99999999.999999}`, `{"ttft_s":1.2.3}`, `{"ttft_s":.5}`, `{"mo\u0064el":"a\"b"}`, `{"a":1,}`, `{"a":"b"`, `{}`,
		`{"id":"a","slow_cause":"prefill","slowed_by":{"id":"b\n","labels":{"a":"}"},"input_tokens":7},"ttft_s":1}`, `{"slowed_by":[{}]}`,
	} {
		f.Add(seed[1:])
	}
	fast, slow := newParser(), newParser()
	f.Fuzz(func(t *testing.T, rest string) {
		text := []byte("{" + rest)
		used, status := fast.begin(text)
		// A byte at a time leaves the scanner no short cut.
		wantUsed, wantStatus := slow.begin(text[:1])
		for i := 1; i < len(text) && wantStatus == jsonscan.Partial; i++ {
			var n int
			n, wantStatus = slow.resume(text[i : i+1])
			wantUsed += n
		}
		for _, p := range []*parser{fast, slow} {
			if math.IsNaN(p.record.DurationSeconds) {
				p.record.DurationSeconds = -1
			}
		}
		if used != wantUsed || status != wantStatus || !reflect.DeepEqual(fast.object, slow.object) ||
			status == jsonscan.Complete && !reflect.DeepEqual(fast.finish(), slow.finish()) {
			t.Errorf("got %d, %v, %+v\nwant %d, %v, %+v", used, status, fast.object, wantUsed, wantStatus, slow.object)
		}
	})
}
