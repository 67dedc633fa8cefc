package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	maxRequestBytes = 16 << 20
	defaultOutput   = 64
	maxOutput       = 100_000
)

type chatRequest struct {
	Model    string `json:"model"`
	Messages []struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	} `json:"messages"`
	MaxTokens           int  `json:"max_tokens"`
	MaxCompletionTokens int  `json:"max_completion_tokens"`
	Stream              bool `json:"stream"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

// job counts a word as a token, and a system prompt as cached.
func (r *chatRequest) job(m Model) job {
	j := job{model: m, output: min(max(cmp.Or(r.MaxCompletionTokens, r.MaxTokens, defaultOutput), 1), maxOutput)}
	for _, message := range r.Messages {
		for range strings.FieldsSeq(message.Content) {
			if j.input++; message.Role == "system" {
				j.cached++
			}
		}
	}
	return j
}

func (j job) usage() string {
	return fmt.Sprintf(`"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d}}`,
		j.input, j.input+j.output, j.output, j.cached)
}

// Write errors are ignored from here on: a client that left ends the context.

func (e *Engine) chat(w http.ResponseWriter, r *http.Request) {
	truth := Truth{Arrived: time.Now(), ID: fmt.Sprintf("chatcmpl-%016x", e.requests.Add(1))}
	var request chatRequest
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err = cmp.Or(err, json.Unmarshal(body, &request)); err != nil {
		refuse(w, http.StatusBadRequest, "BadRequestError", err.Error())
		return
	}
	i := slices.IndexFunc(e.cfg.Models, func(m Model) bool { return m.Name == request.Model || request.Model == "" })
	if i < 0 {
		refuse(w, http.StatusNotFound, "NotFoundError", "The model `"+request.Model+"` does not exist.")
		return
	}
	j := request.job(e.cfg.Models[i])
	truth.InputTokens, truth.OutputTokens = j.input, j.output

	reply := e.whole
	if request.Stream {
		reply = e.stream
	}
	if reply(w, r, &request, j, &truth) && e.cfg.OnReply != nil {
		e.cfg.OnReply(truth)
	}
}

func head(truth *Truth, object string, m Model) string {
	return fmt.Sprintf(`{"id":%q,"object":%q,"created":%d,"model":%s,`, truth.ID, object, truth.Arrived.Unix(), quote(m.Name))
}

func (e *Engine) stream(w http.ResponseWriter, r *http.Request, request *chatRequest, j job, truth *Truth) bool {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	client, event := http.NewResponseController(w), "data: "+head(truth, "chat.completion.chunk", j.model)
	_ = client.Flush() // vLLM sends its headers before the request is queued

	finished := e.run(r.Context(), j, func(i int, token string) {
		finish := "null"
		if i == j.output-1 {
			finish = `"length"`
		}
		if truth.Last = time.Now(); i == 0 {
			truth.First = truth.Last
			fmt.Fprint(w, event, `"choices":[{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}]}`+"\n\n")
		}
		fmt.Fprint(w, event, `"choices":[{"index":0,"delta":{"content":"`, token, `"},"logprobs":null,"finish_reason":`, finish, `,"token_ids":null}]}`+"\n\n")
		_ = client.Flush()
	})
	if !finished {
		return false
	}
	if request.StreamOptions.IncludeUsage {
		fmt.Fprint(w, event, `"choices":[],`, j.usage(), "}\n\n")
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
	return true
}

func (e *Engine) whole(w http.ResponseWriter, r *http.Request, _ *chatRequest, j job, truth *Truth) bool {
	var text strings.Builder
	if !e.run(r.Context(), j, func(_ int, token string) { text.WriteString(token) }) {
		return false
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, head(truth, "chat.completion", j.model), `"choices":[{"index":0,"message":{"role":"assistant","content":`,
		quote(text.String()), `},"logprobs":null,"finish_reason":"length"}],`, j.usage(), "}")
	return true
}

func (e *Engine) models(w http.ResponseWriter, _ *http.Request) {
	var list []string
	for _, m := range e.cfg.Models {
		list = append(list, `{"id":`+quote(m.Name)+`,"object":"model","owned_by":"simulation"}`)
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"object":"list","data":[`, strings.Join(list, ","), "]}")
}

func refuse(w http.ResponseWriter, status int, kind, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"error":{"message":%s,"type":%q,"param":null,"code":%d}}`, quote(message), kind, status)
}

func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string always encodes
	return string(quoted)
}
