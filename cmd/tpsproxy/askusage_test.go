package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	askedBody       = `{"model":"m","stream":true,"messages":[{"role":"user","content":"Hello"}],"stream_options":{"include_usage":true}}`
	emptyOptions    = `{"stream":true,"stream_options":{}}`
	uncountedStream = wordEvent + finishEvent + doneEvent
)

// countsIfAsked is vLLM, or with a status a server that refuses to be asked.
func countsIfAsked(bodies chan<- string, refusal int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body := string(must(io.ReadAll(r.Body)))
		bodies <- body
		switch asked := strings.Contains(body, "include_usage"); {
		case strings.Contains(body, "invalid"):
			w.WriteHeader(http.StatusBadRequest)
		case asked && refusal != 0:
			w.WriteHeader(refusal)
		case asked:
			emit(w, wholeStream)
		default:
			emit(w, uncountedStream)
		}
	}
}

// A usageCase is one request of a client, and what must come of it.
type usageCase struct {
	body, reply  string
	upstreamGets []string
	source       meter.TokenSource
	header       []string
}

func checkUsageCases(t *testing.T, in *instance, bodies <-chan string, cases ...usageCase) {
	t.Helper()
	for i, a := range cases {
		_, reply := in.chat(a.body, a.header...)
		if source := in.record(i + 1).TokenSource; reply != a.reply || source != a.source || len(bodies) != len(a.upstreamGets) {
			t.Fatalf("request %d: reply %q, source %q, sent %d times", i, reply, source, len(bodies))
		}
		for _, want := range a.upstreamGets {
			if got := <-bodies; got != want {
				t.Errorf("request %d: the upstream got %.200q", i, got)
			}
		}
	}
}

var unasked = usageCase{chatBody, uncountedStream, []string{chatBody}, meter.TokensEstimated, nil}

func TestAskingForUsage(t *testing.T) {
	bodies := make(chan string, 2)
	large, invalid := chatBody[:len(chatBody)-1]+`,"x":"`+strings.Repeat("x", 4<<20)+`"}`, `{"stream":true,"invalid":1}`
	hidden := usageCase{chatBody, uncountedStream, []string{askedBody}, meter.TokensFromServer, nil}
	checkUsageCases(t, launch(t, engine(t, countsIfAsked(bodies, 0)), "ASK_USAGE=true"), bodies,
		unasked, hidden,
		usageCase{askedBody, wholeStream, []string{askedBody}, meter.TokensFromServer, nil},
		usageCase{large, uncountedStream, []string{large}, meter.TokensEstimated, nil},
		usageCase{chatBody, uncountedStream, []string{chatBody}, meter.TokensEstimated, []string{"Content-Encoding", "zstd"}},
		// A request that is refused either way says nothing of the option.
		usageCase{invalid, "", []string{`{"stream":true,"invalid":1,"stream_options":{"include_usage":true}}`, invalid}, "", nil},
		// Some servers send usage for these options, and it is the client's to keep.
		usageCase{emptyOptions, uncountedStream, []string{emptyOptions}, meter.TokensEstimated, nil},
		hidden,
	)
}

func TestAnUpstreamThatRefusesIsAskedOnce(t *testing.T) {
	for _, status := range []int{400, 422} {
		bodies := make(chan string, 2)
		checkUsageCases(t, launch(t, engine(t, countsIfAsked(bodies, status)), "ASK_USAGE=true"), bodies,
			unasked, usageCase{chatBody, uncountedStream, []string{askedBody, chatBody}, meter.TokensEstimated, nil}, unasked)
	}
}

func TestAnUpstreamThatAlwaysCountsIsNeverAsked(t *testing.T) {
	bodies := make(chan string, 2)
	counted := usageCase{chatBody, wholeStream, []string{chatBody}, meter.TokensFromServer, nil}
	checkUsageCases(t, launch(t, "ASK_USAGE=true", engine(t, func(w http.ResponseWriter, r *http.Request) {
		bodies <- string(must(io.ReadAll(r.Body)))
		emit(w, wholeStream)
	})), bodies, counted, counted)
}

func TestEstimatesGetOneHint(t *testing.T) {
	bodies := make(chan string, 2)
	in := launch(t, engine(t, countsIfAsked(bodies, 0)))
	checkUsageCases(t, in, bodies, unasked, unasked, unasked)
	if in.stop(); len(in.stderr.lines(t, 0, "TPSPROXY_ASK_USAGE")) != 1 {
		t.Error("not exactly one hint")
	}
}
