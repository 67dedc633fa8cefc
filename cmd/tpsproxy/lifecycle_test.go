package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

func (in *instance) terminate() {
	in.signals <- syscall.SIGTERM
	in.stderr.lines(in.t, 1, "shutting down")
}

func TestStreamsFinishAtShutdown(t *testing.T) {
	cue := make(chan bool, 1)
	in := launch(t, engine(t, answerOnCue(cue)))
	rest := in.stream()
	in.terminate()
	equal(t, "/readyz while draining", in.get(in.admin+"/readyz"), 503)
	equal(t, "/healthz while draining", in.get(in.admin+"/healthz"), 200)
	equal(t, "in flight", in.metric("requests_in_flight"), 1)
	cue <- true
	equal(t, "the stream", wordEvent+string(must(io.ReadAll(rest))), wholeStream)
	equal(t, "exit status", in.status(), 0)
	equal(t, "outcome", in.record(1).Outcome, meter.OutcomeOK)
}

func TestRequestsAreTakenDuringTheShutdownDelay(t *testing.T) {
	in := launch(t, engine(t, answer), "SHUTDOWN_DELAY=1h")
	in.terminate()
	reply := in.open(http.MethodPost, in.urls[0]+chatPath, strings.NewReader(chatBody))
	defer reply.Body.Close()
	equal(t, "the reply", string(must(io.ReadAll(reply.Body))), wholeStream)
	equal(t, "Connection: close", reply.Close, true)
	equal(t, "/readyz", in.get(in.admin+"/readyz"), 503)
	equal(t, "exit status after a second signal", in.stop(), 1) // it does not wait out the hour
}

func TestWhatOutlastsTheDrainEndsAsShutdown(t *testing.T) {
	arrived := make(chan bool, 2)
	in := launch(t, "DRAIN_TIMEOUT=10ms", engine(t, func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		switch arrived <- true; r.URL.RawQuery {
		case "flood": // for a client that reads nothing
			for r.Context().Err() == nil {
				emit(w, strings.Repeat(wordEvent, 1000))
			}
		case "":
			emit(w, wordEvent)
		}
		<-r.Context().Done()
	}))
	rest := in.stream()
	receive(t, arrived)
	unread := in.open(http.MethodPost, in.urls[0]+chatPath+"?flood", nil)
	defer unread.Body.Close()
	receive(t, arrived)
	waiting := make(chan int)
	go func() {
		status, _ := in.fetch(http.MethodPost, in.urls[0]+chatPath+"?wait", nil)
		waiting <- status
	}()
	receive(t, arrived)

	in.terminate()
	if _, err := io.ReadAll(rest); err == nil {
		t.Error("the cut stream ended as if it were whole")
	}
	equal(t, "status of the waiting request", receive(t, waiting), 503)
	equal(t, "exit status", in.status(), 0)
	if records, _ := in.said(); strings.Count(records, `"outcome":"shutdown"`) != 3 {
		t.Errorf("the records are:\n%s", records)
	}
}

func TestOneLineForEachRequestThroughRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "records.jsonl")
	in := launch(t, engine(t, answer), "RECORDS="+path)
	for i := range 100 {
		if in.chat(chatBody); i == 50 {
			if err := os.Rename(path, path+".1"); err != nil {
				t.Fatal(err)
			}
			in.signals <- syscall.SIGHUP
		}
	}
	in.stop()
	lines := 0
	for line := range strings.Lines(string(must(os.ReadFile(path+".1"))) + string(must(os.ReadFile(path)))) {
		decodeJSON(t, line, new(meter.Record))
		lines++
	}
	if lines != 100 {
		t.Errorf("%d lines", lines)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAnOutputThatFailsHarmsNoRequest(t *testing.T) {
	unread, pipe := io.Pipe()
	defer unread.Close()
	for name, stdout := range map[string]io.Writer{"unread": pipe, "full": fullDisk{}} {
		in := spawn(t, stdout, engine(t, answer)).listening()
		for range 20 {
			if _, body := in.chat(chatBody); body != wholeStream {
				t.Fatalf("%s: got %q", name, body)
			}
		}
		if name == "full" {
			if in.stderr.lines(t, 1, "no space left"); in.metric("records_dropped_total") == 0 {
				t.Error("records_dropped_total is 0 with a full disk")
			}
		}
		equal(t, name+": exit status", in.stop(), 0)
		equal(t, name+": log lines that count 20 dropped records", len(in.stderr.lines(t, 0, `"records":20`)), 1)
	}
}
