package meter_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tpsproxy/tpsproxy/meter"
)

// These tests run on synctest's clock, which moves only when every goroutine waits.

// uncountedChinese is a reply of 540 bytes with no usage: 135 tokens by its length.
var uncountedChinese = closing(repeat(10, 1, 2, text("看守人数着船只，记下船头出现的时间。")), finish)

func (b *bench) endWithoutWaiting(s script) {
	x := b.begin(s)
	feed(x, s.reads...)
	x.End(nil, at(2))
}

func (b *bench) published() (n int) {
	b.locked(func() { n = len(b.records) })
	return n
}

func TestTheBacklogIsDoneWithinSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(meter.Config{CountTokens: func(string) (int, error) {
			time.Sleep(15 * time.Millisecond) // for the prompt, and again for the reply
			return 160, nil
		}})
		const replies, inTime = 3000, 67
		start := time.Now()
		for range replies {
			b.endWithoutWaiting(script{reads: uncountedChinese})
		}
		b.Wait()
		if took, want := time.Since(start), inTime*30*time.Millisecond; took != want {
			t.Errorf("the backlog took %v, want %v", took, want)
		}
		if len(b.records) != replies || len(b.errors) != replies-inTime || b.tokens != inTime*160+(replies-inTime)*135 {
			t.Errorf("got %d records of %d tokens, and %d errors", len(b.records), b.tokens, len(b.errors))
		}
		expect(t, b.records[inTime-1], "output_tokens=160 token_source=estimate")
		expect(t, b.records[inTime], "output_tokens=135 token_source=estimate input_token_source=estimate")
		expect(t, b.play(script{reads: uncountedChinese}), "output_tokens=160")
	})
}

func TestNoRequestJoinsABacklogThatIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		b := newBench(meter.Config{CommonTokenizer: true, CountTokens: func(string) (int, error) {
			<-release
			return 160, nil
		}})
		for range 2 {
			b.endWithoutWaiting(script{reads: uncountedChinese})
		}
		time.Sleep(3 * time.Second)
		b.endWithoutWaiting(script{reads: uncountedChinese})
		if n := b.published(); n != 1 {
			t.Errorf("%d records were published while the tokenizer hung, want the last one", n)
		}
		close(release)
		b.Wait()
		expect(t, b.records[0], "output_tokens=135 common_tokens=-")
		expect(t, b.records[1], "output_tokens=160 common_tokens=160")
		expect(t, b.records[2], "output_tokens=135 common_tokens=-")
	})
}

func TestTheBacklogTakesBoundedMemory(t *testing.T) {
	long := strings.Repeat("看守人数着船只。", 1400)
	var manyChoices []string
	for i := range 600 {
		manyChoices = append(manyChoices, fmt.Sprintf(`{"index":%d,"delta":{"content":"a b"},"finish_reason":"stop"}`, i))
	}
	for name, s := range map[string]script{
		"short texts":  {reads: once(1, text("a b"), finish)},
		"long texts":   {body: `{"model":"` + long[:300] + `","messages":[{"content":"` + long[:3000] + `"}]}`, reads: once(1, text(long), finish)},
		"many choices": {body: `{"n":600}`, reads: once(1, chunk(`"choices":[`+strings.Join(manyChoices, ",")+"]"))},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan struct{})
				b := newBench(meter.Config{CommonTokenizer: true, CountTokens: func(string) (int, error) {
					<-release
					return 1, nil
				}})
				before, ended := liveHeap(), 0
				for ; b.published() == 0 && ended < 10_000; ended++ {
					b.endWithoutWaiting(s)
				}
				if held := liveHeap() - before; held < 12<<20 || held > 32<<20 || len(b.errors) != 1 {
					t.Errorf("%d requests hold %d MiB, with %d errors; want 12 to 32 MiB and one", ended, held>>20, len(b.errors))
				} else {
					t.Logf("%d requests hold %d MiB", ended, held>>20)
				}
				close(release)
				if b.Wait(); len(b.records) != ended {
					t.Errorf("got %d records, want %d", len(b.records), ended)
				}
			})
		})
	}
}
