package meter_test

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/pkoukk/tiktoken-go"
	loader "github.com/pkoukk/tiktoken-go-loader"
)

var textKinds = []string{"english", "code", "chinese", "russian", "hindi", "digits"}

func passages(t *testing.T, kind string) []string {
	t.Helper()
	text, err := os.ReadFile("testdata/texts/" + kind + ".txt")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), "\r\n", "\n")), "\n\n")
}

var cl100k = sync.OnceValues(func() (*tiktoken.Tiktoken, error) {
	tiktoken.SetBpeLoader(loader.NewOfflineLoader())
	return tiktoken.GetEncoding("cl100k_base")
})

// qwenTokens splits text as Qwen's models nearly do: by cl100k_base, with a token
// for each digit. The meter's own tokenizer is another.
func qwenTokens(t *testing.T, text string) (tokens []string) {
	t.Helper()
	vocabulary, err := cl100k()
	if err != nil {
		t.Fatal(err)
	}
	for _, id := range vocabulary.EncodeOrdinary(text) {
		if token := vocabulary.Decode([]int{id}); strings.Trim(token, "0123456789") == "" {
			tokens = append(tokens, strings.Split(token, "")...)
		} else {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// An engine streams given tokens as vLLM's chat API does, the first at 1 s.
type engine struct {
	// step is the seconds between steps, and stepTokens the most that one yields.
	step       float64
	stepTokens int
	// stop is a stop string, for which text is kept back.
	stop string
	// silent leaves out the event of a step that has no text to show.
	silent bool
	// roleAt is when the role is sent. A negative time is never.
	roleAt float64
}

// generate returns the exchange with no usage, and the engine's true speed.
func (e engine) generate(random *rand.Rand, tokens []string) (s script, tps float64) {
	request, _ := json.Marshal(struct {
		Stream bool     `json:"stream"`
		Stop   []string `json:"stop"`
	}{true, []string{e.stop}})
	if s.body = string(request); e.roleAt >= 0 {
		s.reads = []read{{at: e.roleAt, data: role}}
	}
	var unsent string
	now, total := 1.0, len(tokens)
	for n := 1; ; n, now = min(1+random.IntN(2*e.stepTokens), e.stepTokens, len(tokens)), now+e.step {
		unsent, tokens = unsent+strings.Join(tokens[:n], ""), tokens[n:]
		shown := unsent
		for keep := len(e.stop) - 1; len(tokens) > 0 && shown != "" && (keep > 0 || !utf8.ValidString(shown)); keep-- {
			_, size := utf8.DecodeLastRuneInString(shown)
			shown = shown[:len(shown)-size]
		}
		unsent = unsent[len(shown):]
		content, _ := json.Marshal(shown)
		if len(tokens) == 0 {
			s.reads = append(s.reads, read{at: now, data: chunk(choice(0, `"content":`+string(content), `"length"`))})
			return s, float64(total-1) / (now - 1)
		}
		if shown != "" || !e.silent {
			s.reads = append(s.reads, read{at: now, data: delta(`"content":` + string(content))})
		}
	}
}

// counted adds the server's usage to a stream.
func (s script) counted(input, output int, more ...string) script {
	s.reads = append(s.reads[:len(s.reads):len(s.reads)], read{at: s.reads[len(s.reads)-1].at, data: usage(input, output, more...) + done})
	return s
}
