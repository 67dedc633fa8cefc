package accuracy

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/incident"
	"github.com/tpsproxy/tpsproxy/meter"
)

// promptWordsHeader tells the recorder the length of a request's prompt.
const promptWordsHeader = "X-Prompt-Words"

// A recorder is a transport that notes when each event of a reply reached the client.
type recorder struct {
	http.Transport
	began time.Time

	mu       sync.Mutex
	requests []*incident.Request // by X-Request-Id
}

func (rec *recorder) now() int64 { return time.Since(rec.began).Microseconds() }

func (rec *recorder) RoundTrip(r *http.Request) (*http.Response, error) {
	words, _ := strconv.Atoi(r.Header.Get(promptWordsHeader)) // the test has set it
	request := &incident.Request{Tenant: r.Header.Get(incident.TenantHeader), PromptWords: words, Start: rec.now()}
	r = r.Clone(r.Context())
	rec.mu.Lock()
	r.Header.Set("X-Request-Id", strconv.Itoa(len(rec.requests)))
	rec.requests = append(rec.requests, request)
	rec.mu.Unlock()

	reply, err := rec.Transport.RoundTrip(r)
	if err == nil {
		reply.Body = &recordedBody{ReadCloser: reply.Body, recorder: rec, request: request, last: request.Start}
	}
	return reply, err
}

type recordedBody struct {
	io.ReadCloser
	recorder *recorder
	request  *incident.Request
	last     int64
}

var textDelta = regexp.MustCompile(`"delta":\{"content":"[^"]`)

func (b *recordedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	now := b.recorder.now()
	for range textDelta.FindAllIndex(p[:n], -1) {
		b.request.Gaps, b.last = append(b.request.Gaps, now-b.last), now
	}
	b.request.End = now
	return n, err
}

// save writes a recording with a line for each request. The engine's counts come from the records.
func (rec *recorder) save(b *testing.B, path string, recording incident.Recording, records []meter.Record) {
	for _, r := range records {
		i, err := strconv.Atoi(r.RequestID)
		if err != nil || r.Outcome != meter.OutcomeOK {
			b.Fatalf("the request %q ended as %s", r.RequestID, r.Outcome)
		}
		request := rec.requests[i]
		request.Input, request.Output = *r.InputTokens, *r.OutputTokens
		if r.CachedTokens != nil {
			request.Cached = *r.CachedTokens
		}
		if r.PromptRateSource == meter.PromptRateEngine {
			request.Prefill = int64(1e6 * float64(request.Input-request.Cached) / *r.PromptTPS)
		}
		recording.Requests = append(recording.Requests, *request)
	}
	slices.SortFunc(recording.Requests, func(x, y incident.Request) int { return int(x.Start - y.Start) })
	text, err := json.Marshal(recording)
	if err == nil {
		err = os.WriteFile(path, append(bytes.ReplaceAll(text, []byte(`{"tenant"`), []byte("\n"+`{"tenant"`)), '\n'), 0o644)
	}
	if err != nil {
		b.Fatal(err)
	}
}
