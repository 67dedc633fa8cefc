package pressure

import (
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
	"github.com/tpsproxy/tpsproxy/meter"
)

var pausedSeconds = regexp.MustCompile(`(?m)^tpsproxy_paused_seconds_total (\S+)$`)

func TestAStoppedProxyBlamesNoClient(t *testing.T) {
	const users, each, tokens = 10, 8, 100
	_, engine := rig.StartSimulation(t, sim.Config{Slots: users, PrefillTPS: 10_000, Models: []sim.Model{{Name: "m", Step: 5 * time.Millisecond}}})
	p := rig.StartProxy(t, rig.Binary(t), "-upstream", engine)
	driver := load.NewDriver(p.URL, "", nil)
	defer driver.Close()

	var clients sync.WaitGroup
	for range users {
		clients.Go(func() {
			for range each {
				request := load.Request{Model: "m", Messages: load.Messages("", "Hello"), MaxTokens: tokens, IgnoreEOS: true}
				if err := driver.Send(t.Context(), request); err != nil {
					t.Error(err)
				}
			}
		})
	}
	done := make(chan struct{})
	go func() {
		clients.Wait()
		close(done)
	}()
	stopped := p.StopRepeatedly(t, 50*time.Millisecond, 10*time.Millisecond, done)

	reasons := map[meter.NoRate]int{}
	for _, r := range p.Records(t, users*each) {
		reasons[r.NoRate]++
		if r.Outcome != meter.OutcomeOK || r.OutputTokens == nil || *r.OutputTokens != tokens {
			t.Errorf("got %+v, want ok with %d tokens", r, tokens)
		}
	}
	t.Logf("no_rate of %d requests: %v", users*each, reasons)
	if reasons[meter.NoRateSlowClient] > 0 {
		t.Errorf("the reasons for no rate are %v, want no slow client", reasons)
	}

	found := pausedSeconds.FindStringSubmatch(p.Scrape(t))
	if found == nil {
		t.Fatal("there is no count of paused seconds")
	}
	t.Logf("stopped for %.2f s, and counted %s", stopped.Seconds(), found[1])
	// A busy machine can only add to the count.
	if counted, err := strconv.ParseFloat(found[1], 64); err != nil || counted < stopped.Seconds()/2 {
		t.Errorf("%s s were counted of the %v for which it was stopped", found[1], stopped)
	}
}
