// Package soak puts the built binary through many requests, with clients that
// leave and an engine that resets connections and restarts.
package soak

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

var (
	requests = flag.Int("requests", 6000, "requests in all")
	clients  = flag.Int("clients", 200, "requests at once")
)

const restarts = 4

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
	warmUp := *requests / 10
	total := warmUp + *requests
	e := &engine{t: t, addr: rig.FreeAddr(t), received: make([]atomic.Int32, total), barrier: make(chan struct{}), clients: *clients}
	e.start()
	defer func() { _ = e.server.Close() }()
	r := &run{
		t: t, engine: e, whole: make([]bool, total),
		proxy:  rig.StartProxy(t, rig.Binary(t), "-upstream", e.addr, "-pprof"),
		client: &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: *clients}},
	}
	idle := r.goroutines()

	// The warm-up loads the tokenizer and makes the series, which then stay.
	warmed := make(chan struct{})
	go func() {
		defer close(warmed)
		r.send(warmUp)
	}()
	rig.Eventually(t, time.Minute, func() error { return equal("in flight", r.sum("tpsproxy_requests_in_flight"), float64(*clients)) })
	close(e.barrier)
	<-warmed
	if t.Failed() {
		t.FailNow()
	}
	baseline := r.settledHeap(warmUp, idle)

	began := time.Now()
	r.send(total)
	took := time.Since(began)
	if heap := r.settledHeap(total, idle); heap > baseline+4<<20 {
		t.Errorf("the heap went from %.1f MiB to %.1f, want at most 4 more", baseline/(1<<20), heap/(1<<20))
	} else {
		t.Logf("%d requests, %d at once, in %s; heap %.1f MiB before and %.1f after; goroutines %v before and %v after",
			*requests, *clients, took.Round(time.Second), baseline/(1<<20), heap/(1<<20), idle, r.goroutines())
	}
	r.checkTotals(total, warmUp)
	if err := errors.Join(r.proxy.Signal(syscall.SIGTERM), r.proxy.Wait()); err != nil {
		t.Errorf("the proxy did not exit cleanly: %v", err)
	}
	if _, rest, found := strings.Cut(r.proxy.Output(), "panic"); found {
		t.Errorf("the proxy logged: panic%.500s", rest)
	}
}

// send makes the requests up to a number. Only the main run has restarts.
func (r *run) send(upTo int) {
	var (
		all        sync.WaitGroup
		restarting sync.Mutex
	)
	from := int(r.next.Load())
	for range *clients {
		all.Go(func() {
			for n := int(r.next.Add(1)) - 1; n < upTo; n = int(r.next.Add(1)) - 1 {
				if every := (upTo - from) / (restarts + 1); from > 0 && n > from && (n-from)%every == 0 {
					restarting.Lock()
					_ = r.engine.server.Close()
					r.engine.start()
					restarting.Unlock()
				}
				if err := r.request(n, from > 0); err != nil {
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
	reply, err := r.client.Do(request)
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

// settledHeap waits for every record and for the goroutines to return to their
// idle number, and returns the live heap.
func (r *run) settledHeap(records int, idleGoroutines int) float64 {
	r.client.CloseIdleConnections()
	r.proxy.Records(r.t, records)
	rig.Eventually(r.t, time.Minute, func() error {
		if now := r.goroutines(); now > idleGoroutines {
			return fmt.Errorf("%v goroutines, from %v", now, idleGoroutines)
		}
		return nil
	})
	for range 2 { // pools are emptied by the second collection
		if _, err := rig.Get(r.proxy.Admin + "/debug/pprof/heap?gc=1"); err != nil {
			r.t.Fatal(err)
		}
	}
	return r.sum("go_memstats_heap_alloc_bytes")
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

func (r *run) checkTotals(total, warmUp int) {
	records := r.proxy.Records(r.t, total)
	outcomes, ok := map[meter.Outcome]int{}, map[string]bool{}
	var input, output float64
	for i, record := range records {
		if ok[record.ID] = record.Outcome == meter.OutcomeOK; i >= warmUp {
			outcomes[record.Outcome]++
		}
		if record.InputTokens != nil {
			input += float64(*record.InputTokens)
		}
		if record.OutputTokens != nil {
			output += float64(*record.OutputTokens)
		}
	}
	r.t.Logf("outcomes: %v", outcomes)
	var notOK []int
	for n, whole := range r.whole {
		if whole && !ok[fmt.Sprint("r", n)] {
			notOK = append(notOK, n)
		}
	}
	if len(notOK) > 0 {
		r.t.Errorf("%d requests were served whole and have no ok record. The first, %d, had the reply %q",
			len(notOK), notOK[0], planFor(notOK[0]).pieces)
	}
	if outcomes[meter.OutcomeOK] < *requests/2 || outcomes[meter.OutcomeClientAbort] == 0 || outcomes[meter.OutcomeTruncated] == 0 {
		r.t.Errorf("the outcomes are %v, want at least %d ok, and some client_abort and truncated", outcomes, *requests/2)
	}
	if err := errors.Join(
		equal("records", float64(len(records)), float64(total)),
		equal("requests_total", r.sum("tpsproxy_requests_total"), float64(total)),
		equal("input_tokens_total", r.sum("tpsproxy_input_tokens_total"), input),
		equal("output_tokens_total", r.sum("tpsproxy_output_tokens_total"), output),
		equal("requests_in_flight", r.sum("tpsproxy_requests_in_flight"), 0),
		equal("meter_errors_total", r.sum("tpsproxy_meter_errors_total"), 0),
		equal("records_dropped_total", r.sum("tpsproxy_records_dropped_total"), 0),
	); err != nil {
		r.t.Error(err)
	}
}

func equal(what string, got, want float64) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}

// sum adds up a metric's samples.
func (r *run) sum(name string) (sum float64) {
	found := false
	for line := range strings.Lines(r.proxy.Scrape(r.t)) {
		if strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			v, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum, found = sum+v, true
		}
	}
	if !found {
		r.t.Fatalf("no %s in the scrape", name)
	}
	return sum
}
