package sim

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// The clock is simulated, so the times are exact and the test does not wait.
func TestAPromptHoldsUpOtherStreamsOnlyIfPrefillBlocks(t *testing.T) {
	for name, c := range map[string]struct {
		blocks       bool
		leaveAfter   time.Duration
		stream, long []int64 // the milliseconds at which their tokens come
	}{
		"by default":         {false, time.Hour, []int64{10, 110, 210, 310}, []int64{2150, 2250}},
		"if it blocks":       {true, time.Hour, []int64{110, 210, 2250, 2350}, []int64{2250, 2350}},
		"if its user leaves": {true, time.Second, []int64{110, 210, 1150, 1250}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				model := Model{Step: 100 * time.Millisecond}
				e := New(Config{Models: []Model{model}, Slots: 2, PrefillTPS: 1000, PrefillBlocks: c.blocks})
				began := time.Now()
				tokenTimes := func(ctx context.Context, j job) (times []int64) {
					e.run(ctx, j, func(int, string) { times = append(times, time.Since(began).Milliseconds()) })
					return times
				}
				var stream []int64
				var streaming sync.WaitGroup
				streaming.Go(func() { stream = tokenTimes(t.Context(), job{model: model, input: 10, output: 4}) })
				<-time.After(150 * time.Millisecond)
				ctx, cancel := context.WithTimeout(t.Context(), c.leaveAfter)
				defer cancel()
				long := tokenTimes(ctx, job{model: model, input: 2500, cached: 500, output: 2})
				if streaming.Wait(); !slices.Equal(stream, c.stream) || !slices.Equal(long, c.long) {
					t.Errorf("got %v and %v, want %v and %v", stream, long, c.stream, c.long)
				}
			})
		})
	}
}
