package sweep

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/textfile"
)

// A Prompt is a JSON array of chat messages.
type Prompt = json.RawMessage

// ReadPrompts reads one prompt from each line: plain text, or a JSON object with
// "prompt" or "messages". A file may also be one JSON array of either.
func ReadPrompts(path string) (prompts []Prompt, err error) {
	file, err := textfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if !utf8.Valid(file) || bytes.IndexByte(file, 0) >= 0 {
		return nil, errors.New("it is not UTF-8 text")
	}
	var elements []json.RawMessage
	unit, isArray := "element", json.Unmarshal(file, &elements) == nil
	if !isArray {
		unit, elements = "line", nil
		for line := range strings.SplitSeq(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(file)), "\n") {
			elements = append(elements, json.RawMessage(strings.TrimSpace(line)))
		}
	}
	for i, element := range elements {
		text := string(element)
		switch {
		case text == "":
		case text[0] == '{':
			prompt, err := parseObject(element)
			if err != nil {
				return nil, fmt.Errorf("%s %d: %w", unit, i+1, err)
			}
			prompts = append(prompts, prompt)
		case isArray && json.Unmarshal(element, &text) != nil:
			return nil, fmt.Errorf("%s %d is neither a string nor an object", unit, i+1)
		default:
			prompts = append(prompts, load.Messages("", text))
		}
	}
	if len(prompts) == 0 {
		return nil, errors.New("it holds no prompt")
	}
	return prompts, nil
}

func parseObject(object []byte) (Prompt, error) {
	var fields struct {
		Prompt   string
		Messages []json.RawMessage
	}
	switch err := json.Unmarshal(object, &fields); {
	case err != nil:
		return nil, err
	case len(fields.Messages) > 0:
		return json.Marshal(fields.Messages)
	case fields.Prompt != "":
		return load.Messages("", fields.Prompt), nil
	}
	return nil, errors.New(`it has no "prompt" or "messages"`)
}
