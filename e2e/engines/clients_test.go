package engines

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

// A user talks to an engine through the built binary, with the official clients.
type user struct {
	proxy     *rig.Proxy
	model     string
	openai    openai.Client
	anthropic anthropic.Client
	sent      int
	// mayLackRoutes allows a server to have only chat.
	mayLackRoutes bool
}

func newUser(t *testing.T, upstream, model, key string, flags ...string) *user {
	p := rig.StartProxy(t, rig.Binary(t), append([]string{"-upstream", upstream}, flags...)...)
	return &user{
		proxy: p, model: model,
		openai:    openai.NewClient(option.WithBaseURL(p.URL+"/v1"), option.WithAPIKey(key), option.WithMaxRetries(0)),
		anthropic: anthropic.NewClient(anthropicoption.WithBaseURL(p.URL), anthropicoption.WithAPIKey(key), anthropicoption.WithMaxRetries(0)),
	}
}

// record returns that of the request that has just been made.
func (u *user) record(t *testing.T) meter.Record {
	t.Helper()
	u.sent++
	return u.proxy.Records(t, u.sent)[u.sent-1]
}

// checkCounts compares the next record with what the engine told the client.
func (u *user) checkCounts(t *testing.T, endpoint string, input, output int64) meter.Record {
	t.Helper()
	r := u.record(t)
	if output == 0 {
		t.Fatalf("the engine counted no output; the record is %s", describe(r))
	}
	type counts struct {
		Outcome       meter.Outcome
		Endpoint      string
		Source        meter.TokenSource
		Input, Output int64
	}
	got, want := counts{r.Outcome, r.Endpoint, r.TokenSource, -1, -1}, counts{meter.OutcomeOK, endpoint, meter.TokensFromServer, input, output}
	if r.InputTokens != nil && r.OutputTokens != nil {
		got.Input, got.Output = int64(*r.InputTokens), int64(*r.OutputTokens)
	}
	if got != want {
		t.Fatalf("got %+v, want %+v; the record is %s", got, want, describe(r))
	}
	return r
}

// checkField compares one field of a record, and shows all of it on a failure.
func checkField[T comparable](t *testing.T, r meter.Record, name string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v; the record is %s", name, got, want, describe(r))
	}
}

func checkPresent[T any](t *testing.T, r meter.Record, name string, field *T) {
	t.Helper()
	if field == nil {
		t.Errorf("the record has no %s: %s", name, describe(r))
	}
}

func describe(r meter.Record) string {
	line, _ := json.Marshal(r)
	return string(line)
}

// skipIfMissing skips the test if the server has no route for the request that
// has just been made. Only a server of the user's own may lack one.
func (u *user) skipIfMissing(t *testing.T) {
	t.Helper()
	missing := []int{http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented}
	if r := u.proxy.Records(t, u.sent+1)[u.sent]; u.mayLackRoutes && slices.Contains(missing, r.Status) {
		u.sent++
		t.Skipf("the server answers %d on %s", r.Status, r.Endpoint)
	}
}

func (u *user) params(prompt string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: u.model, MaxTokens: openai.Int(200), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
	}
}

// A chat is a stream as its client saw it.
type chat struct {
	openai.ChatCompletionAccumulator
	raw []string
}

func (u *user) streamChat(t *testing.T, params openai.ChatCompletionNewParams) (c chat, err error) {
	stream := u.openai.Chat.Completions.NewStreaming(t.Context(), params)
	defer stream.Close()
	for stream.Next() {
		c.AddChunk(stream.Current())
		c.raw = append(c.raw, stream.Current().RawJSON())
	}
	return c, stream.Err()
}

func (u *user) countedChat(t *testing.T, params openai.ChatCompletionNewParams) (chat, meter.Record) {
	t.Helper()
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	c, err := u.streamChat(t, params)
	if err != nil {
		t.Fatal(err)
	}
	return c, u.checkCounts(t, "chat", c.Usage.PromptTokens, c.Usage.CompletionTokens)
}

// tryAnyModel holds for every OpenAI-compatible server.
func (u *user) tryAnyModel(t *testing.T) {
	t.Run("text", func(t *testing.T) {
		c, r := u.countedChat(t, u.params("Tell me a story."))
		if c.Choices[0].Message.Content == "" && r.TimeToAnswerSeconds != nil {
			t.Errorf("the reply has no content, yet a time_to_answer_s: %s", describe(r))
		}
		checkField(t, r, "rate_source", r.RateSource, meter.RateObserved)
		checkPresent(t, r, "ttft_s", r.TTFTSeconds)
		checkField(t, r, "id", r.ID, c.ID)
	})
	t.Run("whole", func(t *testing.T) {
		reply, err := u.openai.Chat.Completions.New(t.Context(), u.params("Say hello."))
		if err != nil {
			t.Fatal(err)
		}
		r := u.checkCounts(t, "chat", reply.Usage.PromptTokens, reply.Usage.CompletionTokens)
		checkField(t, r, "no_rate", r.NoRate, meter.NoRateNotStreamed)
	})
	t.Run("completions", func(t *testing.T) {
		stream := u.openai.Completions.NewStreaming(t.Context(), openai.CompletionNewParams{
			Model: openai.CompletionNewParamsModel(u.model), MaxTokens: openai.Int(30),
			Prompt:        openai.CompletionNewParamsPromptUnion{OfString: openai.String("Once upon a time")},
			StreamOptions: openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
		})
		defer stream.Close()
		var usage openai.CompletionUsage
		for stream.Next() {
			usage = stream.Current().Usage
		}
		u.skipIfMissing(t)
		u.checkCounts(t, "completions", usage.PromptTokens, usage.CompletionTokens)
	})
	t.Run("responses", func(t *testing.T) {
		stream := u.openai.Responses.NewStreaming(t.Context(), responses.ResponseNewParams{
			Model: u.model, MaxOutputTokens: openai.Int(100), Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("Say hello.")},
		})
		defer stream.Close()
		var usage responses.ResponseUsage
		for stream.Next() {
			usage = stream.Current().Response.Usage
		}
		u.skipIfMissing(t)
		u.checkCounts(t, "responses", usage.InputTokens, usage.OutputTokens)
	})
	t.Run("messages", func(t *testing.T) {
		stream := u.anthropic.Messages.NewStreaming(t.Context(), anthropic.MessageNewParams{
			Model: u.model, MaxTokens: 100, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Say hello."))},
		})
		defer stream.Close()
		var message anthropic.Message
		for stream.Next() {
			if err := message.Accumulate(stream.Current()); err != nil {
				t.Fatal(err)
			}
		}
		usage := message.Usage
		u.skipIfMissing(t)
		u.checkCounts(t, "messages", usage.InputTokens+usage.CacheReadInputTokens+usage.CacheCreationInputTokens, usage.OutputTokens)
	})
}

// tryTinyModel relies on the replies that e2e/tinymodel recites.
func (u *user) tryTinyModel(t *testing.T) {
	t.Run("reasoning", func(t *testing.T) {
		c, r := u.countedChat(t, u.params("Please think first."))
		if content := c.Choices[0].Message.Content; !strings.Contains(content, "forty-two") {
			t.Errorf("the answer is %q, want forty-two in it", content)
		}
		if raw := strings.Join(c.raw, ""); !strings.Contains(raw, "ponder") {
			t.Errorf("the stream lacks the reasoning's word ponder: %s", raw)
		}
		if *r.TimeToAnswerSeconds < *r.TTFTSeconds {
			t.Errorf("time_to_answer_s is %v, under the ttft_s of %v", *r.TimeToAnswerSeconds, *r.TTFTSeconds)
		}
	})
	t.Run("tool call", func(t *testing.T) {
		params := u.params("Weather in Rio?")
		params.Tools = []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name: "get_weather", Parameters: openai.FunctionParameters{
				"type": "object", "properties": json.RawMessage(`{"city":{"type":"string"}}`), "required": []string{"city"},
			},
		})}
		c, r := u.countedChat(t, params)
		if calls := c.Choices[0].Message.ToolCalls; len(calls) != 1 || !strings.Contains(calls[0].Function.Arguments, "Rio de Janeiro") {
			t.Errorf("the calls are %+v, want one for Rio de Janeiro", calls)
		}
		checkField(t, r, "finish_reason", r.FinishReason, "tool_calls")
	})
}

// post returns the reply to a request that no SDK can make.
func (u *user) post(t *testing.T, path, body string) string {
	t.Helper()
	reply, err := http.Post(u.proxy.URL+path, "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return string(text)
}

// native posts to an engine's own route, and reads the reply's last document.
func native[T any](t *testing.T, u *user, path, body string) T {
	t.Helper()
	return last(documents[T](t, u.post(t, path, body)))
}
