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
	if in.get(in.admin+"/readyz") != 503 || in.get(in.admin+"/healthz") != 200 || in.metric("requests_in_flight") != 1 {
		t.Error("the admin listener is wrong while draining")
	}
	cue <- true
	if body, err := io.ReadAll(rest); err != nil || wordEvent+string(body) != wholeStream || in.status() != 0 || in.record(1).Outcome != meter.OutcomeOK {
		t.Errorf("got %q, %v", body, err)
	}
}

func TestRequestsAreTakenDuringTheShutdownDelay(t *testing.T) {
	in := launch(t, engine(t, answer), "SHUTDOWN_DELAY=1h")
	in.terminate()
	if status, _ := in.chat(chatBody); status != 200 || in.get(in.admin+"/readyz") != 503 {
		t.Errorf("status %d", status)
	}
	if in.stop() != 1 { // a second signal does not wait out the hour
		t.Error("a second signal is not a failure")
	}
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
	if _, err := io.ReadAll(rest); err == nil || receive(t, waiting) != 503 || in.status() != 0 {
		t.Errorf("the stream ended with %v, and the status is %d", err, in.status())
	}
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
		if name == "full" && (len(in.stderr.lines(t, 1, "no space left")) == 0 || in.metric("records_dropped_total") == 0) {
			t.Error("drops are not counted")
		}
		if in.stop() != 0 || len(in.stderr.lines(t, 0, `"records":20`)) != 1 {
			t.Errorf("%s: the exit does not count 20 dropped records", name)
		}
	}
}
