package engines

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/genai"

	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	geminiModel = "gemini-scripted"
	geminiKey   = "made-up-key-that-must-not-leak"

	geminiInput, geminiCached, geminiAnswer, geminiThoughts = 21, 16, 12, 40
)

// geminiParts are the reply: a summary of the thoughts, and then the answer.
var geminiParts = []string{
	`{"text":"The reader wants a colour.","thought":true}`,
	`{"text":" Something less plain than blue.","thought":true}`,
	`{"text":"Teal is a colour"}`,
	`{"text":" that takes its name"}`,
	`{"text":" from a duck."}`,
}

func geminiDocument(parts string, final bool) string {
	finish, counts := "", fmt.Sprintf(`"totalTokenCount":%d`, geminiInput)
	if final {
		finish = `,"finishReason":"STOP"`
		counts = fmt.Sprintf(`"cachedContentTokenCount":%d,"candidatesTokenCount":%d,"thoughtsTokenCount":%d,"totalTokenCount":%d`,
			geminiCached, geminiAnswer, geminiThoughts, geminiInput+geminiAnswer+geminiThoughts)
	}
	return fmt.Sprintf(`{"candidates":[{"content":{"parts":[%s],"role":"model"}%s,"index":0}],`+
		`"usageMetadata":{"promptTokenCount":%d,%s},"modelVersion":%q,"responseId":"g1"}`, parts, finish, geminiInput, counts, geminiModel)
}

// A scriptedGemini answers as Google's API does, or fails as the model's name says.
type scriptedGemini struct {
	// received lets a stream go on, once its client has had an event.
	received chan struct{}
}

func (g scriptedGemini) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // the reply does not depend on it
	fail := func(code int, status string) {
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"error":{"code":%d,"message":"As scripted.","status":%q}}`, code, status)
	}
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	switch model, method, _ := strings.Cut(path.Base(r.URL.Path), ":"); {
	case cmp.Or(r.Header.Get("X-Goog-Api-Key"), r.URL.Query().Get("key")) != geminiKey:
		fail(http.StatusForbidden, "PERMISSION_DENIED")
	case model == "busy":
		fail(http.StatusTooManyRequests, "RESOURCE_EXHAUSTED")
	case model == "broken":
		fail(http.StatusInternalServerError, "INTERNAL")
	case model == "silent":
		panic(http.ErrAbortHandler)
	case method == "generateContent":
		fmt.Fprint(w, geminiDocument(strings.Join(geminiParts, ","), true))
	default:
		g.stream(w, r)
	}
}

func (g scriptedGemini) stream(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for i, part := range geminiParts {
		time.Sleep(10 * time.Millisecond) // generating takes time, or the reply is a burst
		fmt.Fprintf(w, "data: %s\r\n\r\n", geminiDocument(part, i == len(geminiParts)-1))
		w.(http.Flusher).Flush()
		select {
		case <-g.received:
		case <-r.Context().Done():
			return
		}
	}
}

// ask returns what Google's client makes of the reply from a server.
func (g scriptedGemini) ask(t *testing.T, url, model string, stream bool) (replies []*genai.GenerateContentResponse, err error) {
	t.Helper()
	client, err := genai.NewClient(t.Context(), &genai.ClientConfig{
		Backend: genai.BackendGeminiAPI, APIKey: geminiKey, HTTPOptions: genai.HTTPOptions{BaseURL: url, Timeout: new(time.Minute)},
	})
	if err != nil {
		t.Fatal(err)
	}
	prompt := genai.Text("Name a colour.")
	if !stream {
		reply, err := client.Models.GenerateContent(t.Context(), model, prompt, nil)
		if err != nil {
			return nil, err
		}
		reply.SDKHTTPResponse = nil // it has the date
		return append(replies, reply), nil
	}
	for reply, err := range client.Models.GenerateContentStream(t.Context(), model, prompt, nil) {
		if err != nil {
			return replies, err
		}
		reply.SDKHTTPResponse = nil
		replies = append(replies, reply)
		g.received <- struct{}{}
	}
	return replies, nil
}

func TestGemini(t *testing.T) {
	gemini := scriptedGemini{received: make(chan struct{}, len(geminiParts))}
	upstream := httptest.NewServer(gemini)
	t.Cleanup(upstream.Close)
	u := newUser(t, upstream.URL, geminiModel, geminiKey, "-log-level", "debug")

	for form, stream := range map[string]bool{"streamed": true, "whole": false} {
		t.Run(form, func(t *testing.T) {
			direct, directErr := gemini.ask(t, upstream.URL, geminiModel, stream)
			proxied, err := gemini.ask(t, u.proxy.URL, geminiModel, stream)
			if err := errors.Join(directErr, err); err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(direct, proxied) {
				t.Errorf("directly: %+v\nthrough the proxy: %+v", direct, proxied)
			}
			var answer string
			for _, reply := range proxied {
				answer += reply.Text()
			}
			if want := "Teal is a colour that takes its name from a duck."; answer != want {
				t.Fatalf("the answer is %q, want %q", answer, want)
			}

			own := last(proxied).UsageMetadata
			r := u.checkCounts(t, "gemini", int64(own.PromptTokenCount), int64(own.CandidatesTokenCount+own.ThoughtsTokenCount))
			checkCount(t, r, "reasoning_tokens", r.ReasoningTokens, geminiThoughts)
			checkCount(t, r, "cached_tokens", r.CachedTokens, geminiCached)
			checkField(t, r, "model", r.Model, geminiModel)
			checkField(t, r, "id", r.ID, "g1")
			if checkTiming(t, r, stream); stream {
				checkAnswerIsLater(t, r)
			}
		})

		for model, want := range map[string]struct {
			status  int
			outcome meter.Outcome
		}{
			"busy":   {http.StatusTooManyRequests, meter.OutcomeClientError},
			"broken": {http.StatusInternalServerError, meter.OutcomeUpstreamError},
		} {
			t.Run(form+"/"+model, func(t *testing.T) {
				_, direct := gemini.ask(t, upstream.URL, model, stream)
				_, proxied := gemini.ask(t, u.proxy.URL, model, stream)
				if failure, _ := errors.AsType[genai.APIError](proxied); failure.Code != want.status || !reflect.DeepEqual(direct, proxied) {
					t.Errorf("directly: %v\nthrough the proxy: %v\nwant the same, with the code %d", direct, proxied, want.status)
				}
				r := u.record(t)
				checkResult(t, r, "gemini", want.status, want.outcome)
				checkAbsent(t, r, "output_tps", r.OutputTPS)
			})
		}
	}

	// The error of a request that gets no reply could quote its URL.
	t.Run("the key in the query", func(t *testing.T) {
		u.post(t, "/v1beta/models/"+geminiModel+":generateContent?key="+geminiKey, `{}`)
		checkResult(t, u.record(t), "gemini", http.StatusOK, meter.OutcomeOK)
		u.post(t, "/v1beta/models/silent:generateContent?key="+geminiKey, `{}`)
		checkResult(t, u.record(t), "gemini", http.StatusBadGateway, meter.OutcomeUpstreamError)
	})

	t.Run("the key is kept nowhere", func(t *testing.T) {
		scrape := u.proxy.Scrape(t)
		if err := cmp.Or(u.proxy.Signal(syscall.SIGINT), u.proxy.Wait()); err != nil {
			t.Fatal(err)
		}
		records, err := os.ReadFile(u.proxy.RecordsFile)
		if err != nil {
			t.Fatal(err)
		}
		for name, text := range map[string]string{"metrics": scrape, "records": string(records), "log": u.proxy.Output()} {
			if text == "" || strings.Contains(text, geminiKey) {
				t.Errorf("want the %s to be there, without the key; got %q", name, text)
			}
		}
	})
}
