package askusage

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/tpsproxy/tpsproxy/meter"
)

const addedOption = `,"stream_options":{"include_usage":true}`

func streamedBody(size int) string {
	const start, end = `{"stream":true,"prompt":"`, `"}`
	return start + strings.Repeat("x", size-len(start)-len(end)) + end
}

func asked(body string) string { return strings.TrimSuffix(body, "}") + addedOption + "}" }

// A trip is one request on its way through an Asker, with the test as the upstream.
// It needs a synctest bubble.
type trip struct {
	t          *testing.T
	sent       chan *http.Request
	statuses   chan int
	leave      context.CancelFunc
	overBudget int
	err        error
}

// startTrip takes a length of -1 for one that is not known.
func startTrip(t *testing.T, body io.Reader, length int) *trip {
	ctx, leave := context.WithCancel(t.Context())
	x := &trip{t: t, sent: make(chan *http.Request, 1), statuses: make(chan int), leave: leave}
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1/completions", body)
	r.ContentLength = int64(length)
	a := &Asker{OnOverBudget: func() { x.overBudget++ }}
	a.Uncounted(meter.EndpointCompletions)
	go func() { _, _, x.err = a.Edit(r, x) }() //nolint:bodyclose // it is NoBody
	synctest.Wait()
	return x
}

func (x *trip) RoundTrip(r *http.Request) (*http.Response, error) {
	x.sent <- r
	select {
	case status := <-x.statuses:
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func (x *trip) answer(status int) {
	x.statuses <- status
	synctest.Wait()
}

// receive reads the body that the upstream is sent.
func (x *trip) receive() string {
	x.t.Helper()
	r := <-x.sent
	body, err := io.ReadAll(r.Body)
	if err != nil || r.ContentLength >= 0 && r.ContentLength != int64(len(body)) {
		x.t.Fatalf("the upstream got %d bytes of %d: %v", len(body), r.ContentLength, err)
	}
	return string(body)
}

func (x *trip) expect(want string) {
	x.t.Helper()
	if got := x.receive(); got != want {
		x.t.Errorf("the upstream got %d bytes that end in %q, want %d", len(got), got[max(len(got)-60, 0):], len(want))
	}
}

func checkHeld(t *testing.T, when string, want bool) {
	t.Helper()
	synctest.Wait()
	if n := bytesHeld.Load(); n != 0 != want {
		t.Errorf("%d bytes are held %s", n, when)
	}
}

// eachLength runs a test on bodies of known and of unknown length.
func eachLength(t *testing.T, test func(t *testing.T, send func(body string) *trip)) {
	for name, known := range map[string]bool{"known length": true, "unknown length": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				t.Cleanup(func() { checkHeld(t, "after the last request", false) })
				test(t, func(body string) *trip {
					if known {
						return startTrip(t, strings.NewReader(body), len(body))
					}
					return startTrip(t, strings.NewReader(body), -1)
				})
			})
		})
	}
}

func TestLargeBodiesShareABudgetAndLeaveRoomForSmallOnes(t *testing.T) {
	eachLength(t, func(t *testing.T, send func(string) *trip) {
		large, small := streamedBody(3<<20-1), streamedBody(100_000)
		// The 19th would find 10 MiB free. Each trip has an Asker of its own.
		var waiting []*trip
		for range 18 {
			x := send(large)
			x.expect(asked(large))
			waiting = append(waiting, x)
		}
		x := send(large)
		if x.expect(large); x.overBudget != 1 {
			t.Errorf("OnOverBudget was called %d times, want 1", x.overBudget)
		}
		send(small).expect(asked(small))
		waiting[0].answer(http.StatusOK)
		send(large).expect(asked(large))
	})
}

func TestTheLargestBodyThatIsEdited(t *testing.T) {
	eachLength(t, func(t *testing.T, send func(string) *trip) {
		largest := streamedBody(maxBody)
		send(largest).expect(asked(largest))
		for _, size := range []int{maxBody + 1, maxBody + 2, 2 * maxBody} {
			x := send(streamedBody(size))
			if x.expect(streamedBody(size)); x.overBudget != 0 {
				t.Errorf("the budget is blamed for a body of %d bytes", size)
			}
		}
	})
}

func TestABodyIsHeldOnlyWhileItMayBeSent(t *testing.T) {
	body := streamedBody(1 << 20)
	eachLength(t, func(t *testing.T, send func(string) *trip) {
		x := send(body)
		x.expect(asked(body))
		checkHeld(t, "before the reply", true)
		x.answer(http.StatusOK)
		checkHeld(t, "after the reply's headers", false)

		x = send(body)
		x.answer(http.StatusOK)
		checkHeld(t, "after a reply that came before the upload", true)
		x.expect(asked(body))
		checkHeld(t, "after that upload", false)

		x = send(body)
		<-x.sent
		x.answer(http.StatusBadRequest)
		x.expect(body)
		checkHeld(t, "after the repeat was sent", false)

		whole := strings.Replace(body, "true", "false", 1)
		send(whole).expect(whole)
		checkHeld(t, "after an unedited body was sent", false)

		x = send(body)
		x.answer(http.StatusOK)
		x.leave()
		checkHeld(t, "after the client left", false)
		if n, err := io.Copy(io.Discard, (<-x.sent).Body); err == nil {
			t.Errorf("a body that was given up ends cleanly after %d bytes", n)
		}
	})
}

func TestACutBodyIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, length := range []int{1000, -1} {
			x := startTrip(t, io.MultiReader(strings.NewReader(streamedBody(100)), iotest.ErrReader(io.ErrUnexpectedEOF)), length)
			if !errors.Is(x.err, io.ErrUnexpectedEOF) || len(x.sent) > 0 {
				t.Errorf("length %d: the error is %v, and it was sent %d times", length, x.err, len(x.sent))
			}
			checkHeld(t, "after the error", false)
		}
	})
}

func TestABodyIsNotCopiedAndIsFreedWhileItsRequestLives(t *testing.T) {
	const size = 3 << 20
	body := streamedBody(size)
	eachLength(t, func(t *testing.T, send func(string) *trip) {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		x := send(body)
		r := <-x.sent
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			t.Fatal(err)
		}
		x.answer(http.StatusOK)
		runtime.GC()
		runtime.ReadMemStats(&after)
		if n := after.TotalAlloc - before.TotalAlloc; n > size+size/4 {
			t.Errorf("%d bytes were allocated for a body of %d", n, size)
		}
		if after.HeapAlloc > before.HeapAlloc+size/4 {
			t.Errorf("%d bytes are still in use", after.HeapAlloc-before.HeapAlloc)
		}
		runtime.KeepAlive(r)
	})
}
