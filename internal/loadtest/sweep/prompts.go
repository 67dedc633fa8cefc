package sweep

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/textfile"
)

// A Prompt is a JSON array of chat messages.
type Prompt = json.RawMessage

var (
	// jsonLine opens an object, or an array of strings or objects. "[INST] Hello" does not.
	jsonLine = regexp.MustCompile(`(?m)^[ \t]*(\{|\[[ \t]*([{"\]]|$))`)
	// fenceLine opens or closes a block of code in Markdown.
	fenceLine = regexp.MustCompile("(?m)^[ \t]*(```+|~~~+)[ \t]*[\\w+-]*[ \t]*$")
	// lineEnds also drops the byte-order marks that joined files have inside.
	lineEnds = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\n", "\n", "\r", "\n")
)

// ReadPrompts reads a file of plain text, with a prompt on each line, or of JSON: strings,
// objects with "prompt" or "messages", or arrays of either. If one line is JSON, all must
// be, so that a title or a comment is never sent as a prompt.
func ReadPrompts(path string) (prompts []Prompt, err error) {
	file, err := textfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if !utf8.Valid(file) {
		return nil, errors.New("it is not UTF-8 text")
	}
	text := lineEnds.Replace(string(file))
	if at := strings.IndexByte(text, 0); at >= 0 {
		return nil, fmt.Errorf("line %d has a NUL byte: save the file as UTF-8 text", lineAt(text, at))
	}
	if at := fenceLine.FindStringIndex(text); at != nil {
		return nil, fmt.Errorf("line %d is a Markdown fence: remove it, and write a prompt of several lines as JSON", lineAt(text, at[0]))
	}
	if at := jsonLine.FindStringIndex(text); at != nil {
		prompts, err = jsonPrompts(text, at[0])
	} else {
		prompts = textPrompts(text)
	}
	if err == nil && len(prompts) == 0 {
		return nil, errors.New("it holds no prompt")
	}
	return prompts, err
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

func textPrompts(text string) (prompts []Prompt) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			prompts = append(prompts, load.Messages("", line))
		}
	}
	return prompts
}

// jsonPrompts reads a text that is known to have JSON at an offset.
func jsonPrompts(text string, known int) (prompts []Prompt, err error) {
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		rest := strings.TrimLeft(text[decoder.InputOffset():], " \t\n")
		if rest == "" {
			return prompts, nil
		}
		start := len(text) - len(rest)
		if strings.IndexAny(rest, `{["`) != 0 {
			return nil, fmt.Errorf("line %d has text that is not JSON, though line %d is JSON: remove it, or write it as {\"prompt\": \"…\"}",
				lineAt(text, start), lineAt(text, known))
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("line %d: the JSON that starts here is cut short", lineAt(text, start))
		} else if err != nil {
			return nil, fmt.Errorf("line %d: the JSON that starts here is not valid: %w", lineAt(text, start), err)
		}
		if prompts, err = appendPrompts(prompts, value); err != nil {
			return nil, fmt.Errorf("line %d: %w", lineAt(text, start), err)
		}
	}
}

// appendPrompts takes a prompt, or an array of them.
func appendPrompts(prompts []Prompt, value json.RawMessage) ([]Prompt, error) {
	var elements []json.RawMessage
	if value[0] != '[' || json.Unmarshal(value, &elements) != nil {
		prompt, err := parsePrompt(value)
		return append(prompts, prompt), err
	}
	for i, element := range elements {
		prompt, err := parsePrompt(element)
		if err != nil {
			return nil, fmt.Errorf("element %d: %w", i+1, err)
		}
		prompts = append(prompts, prompt)
	}
	return prompts, nil
}

func parsePrompt(value json.RawMessage) (Prompt, error) {
	var fields struct {
		Prompt   string
		Messages []json.RawMessage
	}
	var err error
	switch value[0] {
	case '"':
		err = json.Unmarshal(value, &fields.Prompt)
	case '{':
		err = json.Unmarshal(value, &fields)
	default:
		return nil, errors.New("it is neither a string nor an object")
	}
	switch {
	case err != nil:
		return nil, errors.New(`"prompt" must be a string, and "messages" an array`)
	case len(fields.Messages) > 0:
		return json.Marshal(fields.Messages)
	case fields.Prompt != "":
		return load.Messages("", fields.Prompt), nil
	}
	return nil, errors.New(`it has no "prompt" or "messages", or an empty one`)
}
