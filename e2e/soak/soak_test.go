// Package soak puts the built binary through many requests, with clients that
// leave, an engine that resets connections and restarts, and upgrades.
package soak

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/server/testpaths"
	"github.com/tpsproxy/tpsproxy/meter"
)

var (
	requests = flag.Int("requests", 6000, "requests in all")
	clients  = flag.Int("clients", 200, "requests at once")
	upgrades = flag.Int("upgrades", 2, "upgrades of the proxy")
)

const restarts = 4

func TestMain(m *testing.M) { os.Exit(testpaths.Both{M: m}.Run()) }

// A run is a soak in progress.
type run struct {
	t      *testing.T
	proxy  *rig.Proxy
	engine *engine
	client *http.Client
	next   atomic.Int64
	whole  []bool // by plan: the client got all of the reply
}

func TestSoak(t *testing.T) {
	// An upgrade resets the heap and the counters, so one process serves most requests before any.
	warmUp := min(*requests/10, 10_000)
	total := warmUp + *requests
	beforeUpgrades := total - *requests/4
	e := &engine{t: t, addr: rig.FreeAddr(t), received: make([]atomic.Int32, total), barrier: make(chan struct{}), clients: *clients}
	e.start()
	defer func() { _ = e.server.Close() }()
	r := &run{
		t: t, engine: e, whole: make([]bool, total),
		proxy: rig.StartProxy(t, rig.Binary(t), "-upstream", e.addr, "-pprof"),
		client: &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{
			DisableCompression: true, MaxIdleConnsPerHost: *clients,
			IdleConnTimeout: 5 * time.Second, // as in OpenAI's Python SDK
		}},
	}
	idle := r.goroutines()

	// The warm-up loads the tokenizer and makes the series, which then stay.
	warmed := make(chan struct{})
	go func() {
		defer close(warmed)
		r.send(warmUp, 0)
	}()
	rig.Eventually(t, time.Minute, func() error {
		return equal("in flight", r.proxy.Sum(t, "tpsproxy_requests_in_flight"), float64(*clients))
	})
	close(e.barrier)
	<-warmed
	if t.Failed() {
		t.FailNow()
	}
	r.settle(warmUp, idle)
	baseline := min(r.liveHeap(), r.liveHeap())
	errorsInWarmUp := r.proxy.Sum(t, "tpsproxy_meter_errors_total")

	began := time.Now()
	r.send(beforeUpgrades, restarts)
	took := time.Since(began)
	r.settle(beforeUpgrades, idle)
	heap := r.heapFallenTo(baseline + 4<<20)
	t.Logf("heap %.1f MiB before and %.1f after; goroutines %v before and %v after", baseline/(1<<20), heap/(1<<20), idle, r.goroutines())
	r.checkCounters(r.readRecords(beforeUpgrades, warmUp))
	t.Logf("meter errors: %v after the warm-up, and %v now", errorsInWarmUp, r.proxy.Sum(t, "tpsproxy_meter_errors_total"))

	began = time.Now()
	r.sendWithUpgrades(total)
	t.Logf("%d requests, %d at once, with %d upgrades, in %s", *requests, *clients, *upgrades, (took + time.Since(began)).Round(time.Second))
	if err := r.proxy.Stop(); err != nil {
		t.Errorf("the proxy did not exit cleanly: %v", err)
	}
	r.checkRecords(r.readRecords(total, warmUp))
	r.checkLog()
}

// sendWithUpgrades makes the requests up to a number in equal parts, each with one
// upgrade. Every fifth has a restart too, so the others allow no failure but those planned.
func (r *run) sendWithUpgrades(upTo int) {
	from := int(r.next.Load())
	for i := 1; i <= *upgrades; i++ {
		var part sync.WaitGroup
		restarts := 0
		if i%5 == 0 {
			restarts = 1
		}
		start := int(r.next.Load())
		end := from + (upTo-from)*i / *upgrades
		part.Go(func() { r.send(end, restarts) })
		rig.Eventually(r.t, time.Minute, func() error {
			if sent := int(r.next.Load()) - start; sent < (end-start)/3 {
				return fmt.Errorf("only %d requests of the part were sent", sent)
			}
			return nil
		})
		r.proxy.Upgrade(r.t)
		part.Wait()
		r.proxy.AwaitLog(r.t, "drained after the handover", i) // or the next upgrade would wait, and miss its load
	}
}

// send makes the requests up to a number, and restarts the engine so many times among them.
func (r *run) send(upTo, restarts int) {
	var (
		all        sync.WaitGroup
		restarting sync.Mutex
	)
	from := int(r.next.Load())
	for range *clients {
		all.Go(func() {
			for n := int(r.next.Add(1)) - 1; n < upTo; n = int(r.next.Add(1)) - 1 {
				if every := (upTo - from) / (restarts + 1); n > from && (n-from)%every == 0 && (n-from)/every <= restarts {
					restarting.Lock()
					_ = r.engine.server.Close()
					r.engine.start()
					restarting.Unlock()
				}
				if err := r.request(n, restarts > 0); err != nil {
					r.t.Errorf("request %d: %v", n, err)
				}
			}
		})
	}
	all.Wait()
	r.next.Store(int64(upTo))
}

func (r *run) request(n int, mayFail bool) error {
	p := planFor(n)
	mayFail = mayFail || p.ending == engineResets
	request, _ := http.NewRequest(http.MethodPost, r.proxy.URL+"/v1/chat/completions", strings.NewReader(p.request))
	request.Header.Set("X-Plan", strconv.Itoa(n))
	headRead := make(chan struct{})
	r.engine.headsRead.Store(n, headRead)
	reply, err := r.client.Do(request)
	r.engine.headsRead.Delete(n)
	close(headRead)
	if err != nil {
		return err // the proxy always answers
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusBadGateway && mayFail {
		_, err = io.Copy(io.Discard, reply.Body)
		return err
	}
	want, body := strings.Join(p.pieces, ""), io.Reader(reply.Body)
	if p.ending == clientLeaves {
		want = strings.Join(p.pieces[:p.cutAt+1], "")
		body = io.LimitReader(body, int64(len(want)))
	}
	got, err := io.ReadAll(body)
	switch {
	case !strings.HasPrefix(want, string(got)):
		return fmt.Errorf("%s: the bytes differ: got %q, want %q", reply.Status, got, want)
	case err == nil && len(got) < len(want):
		return fmt.Errorf("a reply cut at %d bytes of %d ended cleanly", len(got), len(want))
	case err != nil && !mayFail:
		return err
	}
	r.whole[n] = err == nil && p.ending == completes
	return nil
}

// settle waits for every record, and for the goroutines to return to their idle number.
func (r *run) settle(records int, idleGoroutines int) {
	r.client.CloseIdleConnections()
	r.proxy.AwaitRecords(r.t, records)
	rig.Eventually(r.t, time.Minute, func() error {
		if now := r.goroutines(); now > idleGoroutines {
			return fmt.Errorf("%v goroutines, from %v", now, idleGoroutines)
		}
		return nil
	})
}

// heapFallenTo returns the live heap, once it is within a limit. A leak is memory that stays,
// whereas a timer can hold what a closed connection used until it is due.
func (r *run) heapFallenTo(limit float64) float64 {
	heap := r.liveHeap()
	for deadline := time.Now().Add(time.Minute); heap > limit; heap = r.liveHeap() {
		if time.Now().After(deadline) {
			profile, _ := rig.Get(r.proxy.Admin + "/debug/pprof/heap?debug=1") // the largest come first
			r.t.Errorf("the heap stayed at %.1f MiB, want at most %.1f:\n%.12000s", heap/(1<<20), limit/(1<<20), profile)
			break
		}
		time.Sleep(time.Second)
	}
	return heap
}

func (r *run) liveHeap() float64 {
	for range 2 { // pools are emptied by the second collection
		if _, err := rig.Get(r.proxy.Admin + "/debug/pprof/heap?gc=1"); err != nil {
			r.t.Fatal(err)
		}
	}
	return r.proxy.Sum(r.t, "go_memstats_heap_alloc_bytes")
}

// goroutines returns the fewest of three looks, since a look has some of its own.
func (r *run) goroutines() int {
	var counts [3]int
	for i := range counts {
		profile, err := rig.Get(r.proxy.Admin + "/debug/pprof/goroutine?debug=1")
		if _, scanErr := fmt.Sscanf(profile, "goroutine profile: total %d", &counts[i]); scanErr != nil {
			r.t.Fatal(err, scanErr)
		}
	}
	return slices.Min(counts[:])
}

// totals are what the records add up to.
type totals struct {
	records, input, output float64
	outcomes               map[meter.Outcome]int // after the warm-up
	ok                     []bool                // by plan
}

func (r *run) readRecords(n, warmUp int) totals {
	sum := totals{outcomes: map[meter.Outcome]int{}, ok: make([]bool, len(r.whole))}
	for record := range r.proxy.EachRecord(r.t, n) {
		if sum.records++; sum.records > float64(warmUp) {
			sum.outcomes[record.Outcome]++
		}
		if plan, err := strconv.Atoi(strings.TrimPrefix(record.ID, "r")); err == nil {
			sum.ok[plan] = record.Outcome == meter.OutcomeOK
		}
		if record.NoRate == meter.NoRateUnmeasured {
			r.t.Errorf("reply %q was not measured", record.ID)
		}
		if record.InputTokens != nil {
			sum.input += float64(*record.InputTokens)
		}
		if record.OutputTokens != nil {
			sum.output += float64(*record.OutputTokens)
		}
	}
	return sum
}

func (r *run) checkCounters(sum totals) {
	for name, want := range map[string]float64{
		"requests_total": sum.records, "input_tokens_total": sum.input, "output_tokens_total": sum.output,
		"requests_in_flight": 0, "records_dropped_total": 0,
	} {
		if err := equal(name, r.proxy.Sum(r.t, "tpsproxy_"+name), want); err != nil {
			r.t.Error(err)
		}
	}
}

// checkLog allows the tokenizer to fall behind, as it may when every core is busy.
func (r *run) checkLog() {
	for line := range strings.Lines(r.proxy.Output()) {
		lost := strings.Contains(line, "a measurement was lost") && !strings.Contains(line, "the tokenizer is too far behind")
		if lost || strings.Contains(line, "panic") {
			r.t.Fatalf("the proxy logged: %.500s", line)
		}
	}
}

func (r *run) checkRecords(sum totals) {
	r.t.Logf("outcomes: %v", sum.outcomes)
	var notOK []int
	for n, whole := range r.whole {
		if whole && !sum.ok[n] {
			notOK = append(notOK, n)
		}
	}
	if len(notOK) > 0 {
		r.t.Errorf("%d requests were served whole and have no ok record. The first, %d, had the reply %q",
			len(notOK), notOK[0], planFor(notOK[0]).pieces)
	}
	if o := sum.outcomes; o[meter.OutcomeOK] < *requests/2 || o[meter.OutcomeClientAbort] == 0 || o[meter.OutcomeTruncated] == 0 {
		r.t.Errorf("the outcomes are %v, want at least %d ok, and some client_abort and truncated", o, *requests/2)
	}
	if err := equal("the number of records", sum.records, float64(len(r.whole))); err != nil {
		r.t.Error(err)
	}
}

func equal(what string, got, want float64) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}
