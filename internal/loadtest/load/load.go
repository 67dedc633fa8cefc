// Package load sends chat requests, from a number of simulated users or at set times.
// It measures nothing: that is for a meter between it and the engine.
package load

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// pauseAfterFailure keeps a user from hammering an engine that refuses it.
const pauseAfterFailure = 250 * time.Millisecond

// A Request is one chat completion.
type Request struct {
	Model string
	// Messages is a JSON array. See [Messages].
	Messages  json.RawMessage
	MaxTokens int
	// NewLimitName sends MaxTokens as max_completion_tokens, and not as max_tokens.
	NewLimitName bool
	// Unstreamed asks for no stream, and NoUsage for a stream without a count.
	Unstreamed, NoUsage bool
	// IgnoreEOS makes vLLM, SGLang and llama.cpp go on until MaxTokens.
	IgnoreEOS bool
	Header    http.Header
	// Timeout, if set, is how long the user stays.
	Timeout time.Duration
}

// Messages returns a user's prompt, after a system prompt if there is one.
func Messages(system, user string) json.RawMessage {
	type message struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	messages := []message{{"system", system}, {"user", user}}
	if system == "" {
		messages = messages[1:]
	}
	encoded, _ := json.Marshal(messages) // strings always encode
	return encoded
}

func (r *Request) body() ([]byte, error) {
	type streamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	}
	body := struct {
		Model               string          `json:"model"`
		Messages            json.RawMessage `json:"messages"`
		MaxTokens           *int            `json:"max_tokens,omitempty"`
		MaxCompletionTokens *int            `json:"max_completion_tokens,omitempty"`
		Stream              bool            `json:"stream"`
		StreamOptions       streamOptions   `json:"stream_options,omitzero"`
		IgnoreEOS           bool            `json:"ignore_eos,omitempty"`
	}{r.Model, r.Messages, &r.MaxTokens, nil, !r.Unstreamed, streamOptions{!r.Unstreamed && !r.NoUsage}, r.IgnoreEOS}
	if r.NewLimitName {
		body.MaxTokens, body.MaxCompletionTokens = nil, body.MaxTokens
	}
	return json.Marshal(body)
}

// A Driver talks to one OpenAI-compatible server.
type Driver struct {
	baseURL, apiKey string
	client          *http.Client
}

// NewDriver returns a driver for the server whose API is at baseURL + "/v1".
// A nil transport means plain connections, kept open, and no proxy.
func NewDriver(baseURL, apiKey string, transport http.RoundTripper) *Driver {
	if transport == nil {
		transport = &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 4096}
	}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Driver{baseURL, apiKey, &http.Client{Transport: transport, CheckRedirect: noRedirect}}
}

// Close closes idle connections.
func (d *Driver) Close() { d.client.CloseIdleConnections() }

// Send makes one request and reads its reply to the end.
func (d *Driver) Send(ctx context.Context, r Request) error {
	if r.Timeout > 0 {
		var leave context.CancelFunc
		ctx, leave = context.WithTimeout(ctx, r.Timeout)
		defer leave()
	}
	body, err := r.body()
	if err != nil {
		return err
	}
	return d.do(ctx, http.MethodPost, "/v1/chat/completions", body, r.Header, func(reply io.Reader) error {
		_, err := io.Copy(io.Discard, reply)
		return err
	})
}

// Models returns the names of the server's models.
func (d *Driver) Models(ctx context.Context) (names []string, err error) {
	var list struct {
		Data []struct {
			ID string `json:"id"`
		} `json:"data"`
	}
	err = d.do(ctx, http.MethodGet, "/v1/models", nil, nil, func(reply io.Reader) error {
		return json.NewDecoder(io.LimitReader(reply, 8<<20)).Decode(&list)
	})
	for _, model := range list.Data {
		names = append(names, model.ID)
	}
	return names, err
}

func (d *Driver) do(ctx context.Context, method, path string, body []byte, header http.Header, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, method, d.baseURL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if header != nil {
		request.Header = header.Clone()
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if d.apiKey != "" {
		request.Header.Set("Authorization", "Bearer "+d.apiKey)
	}
	reply, err := d.client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return newStatusError(reply)
	}
	return read(reply.Body)
}

// A Workload is a number of users, each of whom sends one request after another.
type Workload struct {
	Users int
	// Next returns a user's next request and the pause before it, or false when
	// the user is done. It is called concurrently for different users.
	Next func(user int) (r Request, pause time.Duration, ok bool)
	// OnError, if set, is told of each failure before the run was over.
	OnError func(error)
	// OnReply, if set, is told of each request whose reply was read to its end.
	OnReply func(Request)
}

// Run returns when every user is done or ctx has ended.
func (d *Driver) Run(ctx context.Context, workload Workload) {
	var users sync.WaitGroup
	for user := range workload.Users {
		users.Go(func() {
			for {
				r, pause, ok := workload.Next(user)
				if !ok || !sleep(ctx, pause) {
					return
				}
				switch err := d.Send(ctx, r); {
				case err == nil && workload.OnReply != nil:
					workload.OnReply(r)
				case err != nil && ctx.Err() == nil:
					if workload.OnError != nil {
						workload.OnError(err)
					}
					sleep(ctx, pauseAfterFailure)
				}
			}
		})
	}
	users.Wait()
}

func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// A StatusError is a reply other than 200.
type StatusError struct {
	Status int
	// Message is the server's own explanation.
	Message string
}

func (e *StatusError) Error() string {
	status := strings.TrimSpace(fmt.Sprintf("%d %s", e.Status, http.StatusText(e.Status)))
	if e.Message == "" {
		return status
	}
	return fmt.Sprintf("%s: %.200q", status, e.Message)
}

func newStatusError(reply *http.Response) *StatusError {
	body, _ := io.ReadAll(io.LimitReader(reply.Body, 4<<10)) // the status is enough
	var nested struct {
		Error struct{ Message string }
	}
	var flat struct{ Error, Message string }
	_, _ = json.Unmarshal(body, &nested), json.Unmarshal(body, &flat) // at most one fits
	return &StatusError{reply.StatusCode, cmp.Or(nested.Error.Message, flat.Error, flat.Message, strings.TrimSpace(string(body)))}
}
